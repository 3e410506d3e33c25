"""A detector with one box, one objectness logit and class logits at each patch.

B: images, S: patches of the padded grid.
"""

from collections import defaultdict

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor, nn
from torchvision.ops import box_iou

from ovd_model.architectures.dense_vit.config import PATCH_SIZE, DenseVitConfig
from ovd_model.architectures.dense_vit.encoder import EncodedImage, ImageEncoder
from ovd_model.architectures.dense_vit.features import PatchFeatures
from ovd_model.core.detector import ClassifierFactory, Detector
from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.core.structures import (
    Detections,
    ImageBatch,
    ObjectnessOutput,
    ParameterGroup,
    PreNmsProposals,
    RegionProposals,
    SampledRegions,
    Targets,
)
from ovd_model.layers.box_matching import match_reference_boxes
from ovd_model.layers.criteria.aligned import compute_aligned_losses, pad_objects
from ovd_model.layers.criteria.mask import compute_mask_loss
from ovd_model.layers.criteria.matched import compute_matched_loss
from ovd_model.layers.criteria.sampled import compute_sampled_loss, sample_proposals
from ovd_model.layers.mask_head import MaskHead
from ovd_model.layers.nms import select_detections

OBJECT_IOU = 0.5  # at which a patch's box counts as an object
INITIAL_OBJECTNESS_LOGIT = -2.0


class LogitCalibration(nn.Module):
    """OWL-ViT's logits: z_c = (cos_c + shift(x)) · (ELU(scale(x)) + 1)."""

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.shift = nn.Linear(in_features, 1)
        self.scale = nn.Linear(in_features, 1)

    def forward(self, x: Tensor, cosines: Tensor) -> Tensor:
        """Return [R, C + 1] logits from [R, in_features] region features `x` and their [R, C + 1] text `cosines`."""
        return (cosines + self.shift(x)) * (F.elu(self.scale(x)) + 1)


class DenseVit(Detector[PatchFeatures]):
    """Implements `SupportsProposals`: its proposals are the patches' boxes, ranked by objectness and not suppressed.

    It also implements `SupportsDenseFeatures`. Its encoder is frozen until `configure_finetuning` is called.
    """

    mask_head: MaskHead | None
    supports_parallel_batches = True

    def __init__(self, config: DenseVitConfig, create_classifier: ClassifierFactory) -> None:
        super().__init__()
        self.config = config
        self.eval_proposal_limits = config.rpn_test
        self.encoder_learning_rate_scale = 0.0
        self.layer_decay = 1.0
        # The order of construction decides the random weights at a given seed.
        self.encoder = ImageEncoder(config)
        self.classifier = create_classifier(in_features=config.width)
        self.classifier.calibration = LogitCalibration(config.width)
        if config.mask_channels:
            self.mask_head = MaskHead(in_channels=config.width, channels=config.mask_channels, strides=(PATCH_SIZE,))
            self.mask_head.to(memory_format=torch.channels_last)
        self.objectness_head = nn.Linear(config.width, 1)
        nn.init.zeros_(self.objectness_head.weight)
        nn.init.constant_(self.objectness_head.bias, INITIAL_OBJECTNESS_LOGIT)

    def configure_finetuning(self, *, encoder_learning_rate_scale: float, layer_decay: float) -> None:
        self.encoder_learning_rate_scale = encoder_learning_rate_scale
        self.layer_decay = layer_decay

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """The patch and position embeddings are always frozen. The box head is trained only with the encoder."""
        trainable = [(name, parameter) for name, parameter in self.named_parameters() if parameter.requires_grad]
        groups = [ParameterGroup([parameter for name, parameter in trainable if not name.startswith("encoder.")])]
        scale = self.encoder_learning_rate_scale
        if scale:
            groups.append(ParameterGroup(list(self.encoder.box_head.parameters())))
            groups.append(ParameterGroup(list(self.encoder.norms[1:].parameters()), scale))
            for distance, block in enumerate(reversed(self.encoder.blocks)):
                groups.append(ParameterGroup(list(block.parameters()), scale * self.layer_decay**distance))
        return groups

    def extract_features(self, images: ImageBatch) -> PatchFeatures:
        """Return the padded patch features and boxes of `images`, each [3, H, W] RGB uint8.

        Images of one size are encoded together. None is padded before encoding, so none affects another.
        """
        indices_by_shape = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_shape[image.shape].append(index)
        encoded: dict[int, EncodedImage] = {}
        for indices in indices_by_shape.values():
            encoded.update(zip(indices, self.encoder([images[index] for index in indices]), strict=True))
        return PatchFeatures([encoded[index] for index in range(len(images))])

    def extract_region_features(self, features: PatchFeatures, boxes: list[Tensor]) -> Tensor:
        """Give each external box, such as a teacher's, the features of the patch whose box has the highest IoU.

        Args:
            features: The batch's patches.
            boxes: For each image, [n, 4] (x1, y1, x2, y2) boxes in the pixels of the input image.

        Returns:
            [N, config.width] features, where N is the number of boxes in the batch.
        """
        pairs = zip(boxes, features.boxes.detach(), strict=True)
        return features.gather_tokens([box_iou(*pair).nan_to_num_(0).argmax(dim=1) for pair in pairs])

    def get_dense_features(self, features: PatchFeatures) -> list[Tensor]:
        """Return the [rows · columns, config.width] features of each image's patches in `features`."""
        return [grid.flatten(0, 1).float() for grid in features.unpadded_features]

    def predict(
        self, features: PatchFeatures, *, score_threshold: ScoreThreshold, max_detections: int
    ) -> list[Detections]:
        patch_indices = self._select_patches(features)
        scores = self.classifier(features.gather_classifier_inputs(patch_indices))[:, :-1].sigmoid()
        images = zip(
            self._gather_boxes(features, patch_indices),
            scores.split(list(map(len, patch_indices))),
            features.image_sizes,
            strict=True,
        )
        detections = [
            select_detections(
                *image,
                score_threshold=score_threshold,
                max_detections=max_detections,
                box_voting=self.config.box_voting,
            )
            for image in images
        ]
        return self.mask_head.add_masks(features, detections) if self.mask_head else detections

    def compute_losses(self, features: PatchFeatures, targets: Targets) -> dict[str, Tensor]:
        """Return the scalar losses of `features` against `targets`: `rpn_cls`, `cls` and any mask loss.

        The criterion `aligned` adds `box` if the encoder is fine-tuned. On frozen features, regression makes OWL-ViT's
        boxes worse.
        """
        losses = {"rpn_cls": targets.loss_config.objectness_weight * self._compute_objectness_loss(features, targets)}
        if targets.loss_config.criterion == "aligned":
            logits = self.classifier(features.tokens)[..., :-1]
            logits = logits.take_along_dim(features.find_classifying_patches()[..., None], dim=1)
            extents = features.compute_patch_extents()
            losses |= compute_aligned_losses(logits, features.boxes, extents, features.is_valid, targets)
        elif targets.loss_config.criterion == "matched":
            patch_indices = self._select_patches(features)
            logits = self.classifier(features.gather_classifier_inputs(patch_indices))
            losses["cls"] = compute_matched_loss(logits, self._gather_boxes(features, patch_indices), targets)
        else:
            sampled = self.sample_regions(features, targets.confident_objects)
            losses["cls"] = compute_sampled_loss(self.classifier(sampled.x), sampled.rois, targets)
        if self.mask_head and targets.masks:
            sampled = self.sample_regions(features, targets.confident_objects)
            losses |= compute_mask_loss(self.mask_head, features, sampled.rois, targets)
        return losses

    @property
    def objectness_channels(self) -> int:
        return self.config.width

    def compute_objectness(self, features: PatchFeatures) -> ObjectnessOutput:
        tokens = features.tokens.detach()  # or the encoder would learn that objects of other classes are background
        plain_logits = self.objectness_head(tokens)[..., 0]
        logits = self.objectness_guide(tokens, plain_logits) if self.objectness_guide else plain_logits
        return ObjectnessOutput([tokens], [plain_logits], [logits.where(features.is_valid, -torch.inf)])

    @torch.no_grad()
    def compute_objectness_no_grad(self, features: PatchFeatures) -> ObjectnessOutput:
        return features.compute_once("objectness", lambda: self.compute_objectness(features))

    def extract_objectness_features(self, features: PatchFeatures, boxes: list[Tensor]) -> Tensor:
        """Give each box the features of the patch whose square has the highest IoU, and the nearest center in a tie.

        Args:
            features: The batch's patches.
            boxes: For each image, [n, 4] (x1, y1, x2, y2) boxes in the pixels of the input image.

        Returns:
            [N, config.width] features, where N is the number of boxes in the batch.
        """
        extents = features.compute_patch_extents()
        return features.gather_tokens([match_reference_boxes(image_boxes, extents) for image_boxes in boxes])

    def select_pre_nms_proposals(self, features: PatchFeatures) -> PreNmsProposals:
        objectness = self.compute_objectness_no_grad(features)
        ranking = self._rank_patches(features)
        return PreNmsProposals(
            boxes=features.boxes.detach().take_along_dim(ranking[..., None], dim=1),
            plain_logits=objectness.plain_logits[0].gather(1, ranking),
            logits=objectness.logits[0].gather(1, ranking),
        )

    def generate_proposals(self, features: PatchFeatures) -> list[RegionProposals]:
        [logits] = self.compute_objectness_no_grad(features).logits
        images = zip(features.boxes.detach(), logits, self._select_patches(features), strict=True)
        return [RegionProposals(boxes[indices], image_logits[indices]) for boxes, image_logits, indices in images]

    def sample_regions(self, features: PatchFeatures, objects: list[Instances]) -> SampledRegions:
        def sample_patches() -> SampledRegions:
            pairs = zip(self.generate_proposals(features), features.image_sizes, strict=True)
            candidates = [proposals.to_instances(size) for proposals, size in pairs]
            for image_candidates, indices in zip(candidates, self._select_patches(features), strict=True):
                image_candidates.patch_indices = indices
            # A ground-truth box has no features of its own, so it is no candidate.
            sampled = sample_proposals(
                candidates, objects, class_count=self.class_count, sample_size=self.config.rois, append_gt=False
            )
            x = features.gather_classifier_inputs([image.patch_indices for image in sampled])
            return SampledRegions(sampled, x)

        return features.compute_once("sampled", sample_patches)

    def _get_proposal_limits(self) -> tuple[int, int]:
        return self.config.rpn_train if self.training else self.eval_proposal_limits

    def _rank_patches(self, features: PatchFeatures) -> Tensor:
        """Return the [B, K] indices of the patches with the highest objectness, best first."""
        [logits] = self.compute_objectness_no_grad(features).logits
        return logits.topk(min(self._get_proposal_limits()[0], logits.shape[1])).indices

    def _select_patches(self, features: PatchFeatures) -> list[Tensor]:
        """Return the indices of each image's valid patches that are classified, by descending objectness."""

        def select_patches() -> list[Tensor]:
            pairs = zip(self._rank_patches(features), features.is_valid, strict=True)
            return [ranking[is_valid[ranking]][: self._get_proposal_limits()[1]] for ranking, is_valid in pairs]

        return features.compute_once("selected_patches", select_patches)

    def _gather_boxes(self, features: PatchFeatures, patch_indices: list[Tensor]) -> list[Tensor]:
        return [boxes[indices] for boxes, indices in zip(features.boxes.detach(), patch_indices, strict=True)]

    def _compute_objectness_loss(self, features: PatchFeatures, targets: Targets) -> Tensor:
        """Return the mean BCE over the valid patches. An image that is not exhaustively annotated has no negatives."""
        objects = pad_objects(targets.confident_objects)
        is_match = box_iou(features.boxes.detach(), objects.boxes) >= OBJECT_IOU
        is_object = (is_match & (objects.weights[:, None] > 0)).any(dim=2)
        is_included = features.is_valid
        if targets.exhaustive_mask is not None:
            is_included = is_included & (is_object | targets.exhaustive_mask[:, -1:])
        [logits] = self.compute_objectness(features).logits
        terms = F.binary_cross_entropy_with_logits(logits.where(is_included, 0), is_object.float(), reduction="none")
        return (terms * is_included).sum() / features.is_valid.sum().clamp(min=1)
