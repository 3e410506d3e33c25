"""Faster R-CNN whose classes are text embeddings, and whose box regression is class-agnostic."""

import math

import torch
import torch.nn.functional as F
from detectron2.modeling import FPN, ResNet
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.modeling.backbone.resnet import BasicStem
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor, nn

from ovd_model.architectures.faster_rcnn.box_heads import FcHead, Res5Head
from ovd_model.architectures.faster_rcnn.config import FasterRcnnConfig
from ovd_model.architectures.faster_rcnn.rpn import PreNmsRpnProposals, Rpn, RpnOutput
from ovd_model.core.detector import ClassifierFactory, Detector
from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.core.structures import Detections, ImageBatch, RegionProposals, SampledRegions, Targets
from ovd_model.layers.box_matching import match_reference_boxes
from ovd_model.layers.criteria.mask import compute_mask_loss
from ovd_model.layers.criteria.matched import MIN_IOU, compute_matched_loss
from ovd_model.layers.criteria.sampled import compute_box_loss, compute_sampled_loss, sample_proposals
from ovd_model.layers.feature_maps import FeatureMaps, get_image_indices
from ovd_model.layers.mask_head import MaskHead
from ovd_model.layers.nms import select_detections

NORM = "FrozenBN"
FROZEN_STAGES = 2  # the stem and res2
BOX_CODER = Box2BoxTransform(weights=(10.0, 10.0, 5.0, 5.0))


class FasterRcnn(Detector[FeatureMaps]):
    """Implements `SupportsProposals`. Only the backbone and the heads' hidden layers run in `compute_dtype`."""

    mask_head: MaskHead | None
    pixel_statistics: Tensor  # [2, 1, 3]: mean and standard deviation

    def __init__(self, config: FasterRcnnConfig, create_classifier: ClassifierFactory) -> None:
        super().__init__()
        self.config = config
        self.eval_proposal_limits = config.rpn_test
        # The order of construction decides the random weights at a given seed.
        backbone, box_head = _build_backbone_and_box_head(config)
        classifier = create_classifier(in_features=box_head.out_features, bias=config.logit_bias)
        box_regressor = build_box_regressor(box_head.out_features)
        self.backbone = backbone
        self.rpn = Rpn(config, backbone.output_shape())
        self.box_head = box_head
        self.classifier = classifier
        self.box_regressor = box_regressor
        if config.mask_channels:
            strides = box_head.pooler.strides
            self.mask_head = MaskHead(in_channels=self.rpn.channels, channels=config.mask_channels, strides=strides)
        self.size_divisibility: int = backbone.size_divisibility or 1
        statistics = torch.tensor([[config.convention.pixel_mean], [config.convention.pixel_std]])
        self.register_buffer("pixel_statistics", statistics, persistent=False)
        self.to(memory_format=torch.channels_last)

    def extract_features(self, images: ImageBatch) -> FeatureMaps:
        """Return the backbone's feature maps for `images`, each [3, H, W] RGB uint8.

        Images are normalized, then padded with zeros as detectron2 pads them.
        """
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        multiple = self.size_divisibility
        padded_size = [math.ceil(max(lengths) / multiple) * multiple for lengths in zip(*sizes, strict=True)]
        batch = torch.zeros(len(images), *padded_size, 3, dtype=self.compute_dtype, device=self.device)
        for index, (height, width) in enumerate(sizes):
            pixels = images[index].to(self.device, non_blocking=True).permute(1, 2, 0)
            # Whole rows of constants, because broadcasting over an axis of 3 is not vectorized.
            mean, std = self.pixel_statistics.repeat(1, width, 1)
            batch[index, :height, :width] = (pixels - mean).div_(std)
        return FeatureMaps(self.backbone(batch.permute(0, 3, 1, 2)), sizes)

    def extract_region_features(self, features: FeatureMaps, boxes: list[Tensor]) -> Tensor:
        """Return [N, F] region features for `boxes`, per image [n, 4] (x1, y1, x2, y2) in resized-image pixels.

        The first call with gradients pools `features.deferred_boxes` too, which saves a backward pass.
        """
        if features.deferred_boxes is None or not torch.is_grad_enabled():
            return self._run_box_head(features, [boxes])[0]
        x, features.deferred_region_features = self._run_box_head(features, [boxes, features.deferred_boxes])
        features.deferred_boxes = None
        return x

    def predict(
        self, features: FeatureMaps, *, score_threshold: ScoreThreshold, max_detections: int
    ) -> list[Detections]:
        proposal_boxes = [proposals.boxes for proposals in self.generate_proposals(features)]
        x = self.extract_region_features(features, proposal_boxes)
        boxes = BOX_CODER.apply_deltas(self.box_regressor(x), torch.cat(proposal_boxes))
        scores = self.classifier(x)[:, :-1].sigmoid().where(boxes.isfinite().all(dim=1, keepdim=True), -1)
        counts = list(map(len, proposal_boxes))
        detections = [
            select_detections(
                *image,
                score_threshold=score_threshold,
                max_detections=max_detections,
                box_voting=self.config.box_voting,
            )
            for image in zip(boxes.split(counts), scores.split(counts), features.image_sizes, strict=True)
        ]
        return self.mask_head.add_masks(features, detections) if self.mask_head else detections

    def compute_losses(self, features: FeatureMaps, targets: Targets) -> dict[str, Tensor]:
        anchors = self.compute_objectness_no_grad(features).anchors
        losses = self.rpn.compute_losses(features, anchors, targets, self.objectness_guide)
        if targets.loss_config.criterion == "sampled":
            losses |= self._compute_sampled_losses(features, targets)
        else:  # its boxes are regressed under any criterion, so `aligned` is `matched`
            losses |= self._compute_matched_losses(features, targets)
        if self.mask_head and targets.masks:
            rois = self._sample_rois(features, targets.confident_objects)
            losses |= compute_mask_loss(self.mask_head, features, rois, targets)
        return losses

    @property
    def objectness_channels(self) -> int:
        return self.rpn.channels

    def compute_objectness(self, features: FeatureMaps) -> RpnOutput:
        return self.rpn(features, self.objectness_guide)

    @torch.no_grad()
    def compute_objectness_no_grad(self, features: FeatureMaps) -> RpnOutput:
        return features.compute_once("rpn_output", lambda: self.compute_objectness(features))

    def extract_objectness_features(self, features: FeatureMaps, boxes: list[Tensor]) -> Tensor:
        anchors = Boxes.cat(self.compute_objectness_no_grad(features).anchors).tensor
        anchor_indices = match_reference_boxes(torch.cat(boxes), anchors)
        return self.rpn.compute_hidden_at(features, get_image_indices(boxes), anchor_indices)

    def select_pre_nms_proposals(self, features: FeatureMaps) -> PreNmsRpnProposals:
        output = self.compute_objectness_no_grad(features)
        k, _ = self._get_proposal_limits()
        return features.compute_once("pre_nms", lambda: self.rpn.select_top_anchors(output, features.image_sizes, k))

    def generate_proposals(self, features: FeatureMaps) -> list[RegionProposals]:
        candidates = self.select_pre_nms_proposals(features)
        _, k = self._get_proposal_limits()
        return features.compute_once("proposals", lambda: self.rpn.suppress_proposals(candidates, k))

    def sample_regions(self, features: FeatureMaps, objects: list[Instances]) -> SampledRegions:
        rois = self._sample_rois(features, objects)
        boxes = [image_rois.proposal_boxes.tensor for image_rois in rois]
        x = features.compute_once("roi_features", lambda: self.extract_region_features(features, boxes))
        return SampledRegions(rois, x)

    def _get_proposal_limits(self) -> tuple[int, int]:
        return self.config.rpn_train if self.training else self.eval_proposal_limits

    def _sample_rois(self, features: FeatureMaps, objects: list[Instances]) -> list[Instances]:
        def sample_rois() -> list[Instances]:
            pairs = zip(self.generate_proposals(features), features.image_sizes, strict=True)
            proposals = [image_proposals.to_instances(size) for image_proposals, size in pairs]
            return sample_proposals(
                proposals, objects, class_count=self.class_count, sample_size=self.config.rois, append_gt=True
            )

        return features.compute_once("rois", sample_rois)

    def _run_box_head(self, features: FeatureMaps, box_groups: list[list[Tensor]]) -> tuple[Tensor, ...]:
        """Return [R, F] for each group, which has a tensor of boxes per image, from one pass."""
        boxes = torch.cat([image_boxes for group in box_groups for image_boxes in group])
        counts = [sum(map(len, group)) for group in box_groups]
        if len(boxes) == 0:  # an empty result that still depends on the backbone
            return features.flattened[:0, :1].float().expand(0, self.box_head.out_features).split(counts)
        image_indices = torch.cat([get_image_indices(group) for group in box_groups])
        return self.box_head(features, image_indices, boxes).split(counts)

    def _compute_sampled_losses(self, features: FeatureMaps, targets: Targets) -> dict[str, Tensor]:
        rois = self._sample_rois(features, targets.confident_objects)
        gt_classes = torch.cat([image.gt_classes for image in rois])
        boxes = torch.cat([image.proposal_boxes.tensor for image in rois])
        gt_boxes = torch.cat([image.get_fields().get("gt_boxes", image.proposal_boxes).tensor for image in rois])
        [foreground] = (gt_classes < self.class_count).nonzero(as_tuple=True)
        target_deltas = BOX_CODER.get_deltas(boxes[foreground], gt_boxes[foreground])
        x = self.sample_regions(features, targets.confident_objects).x  # last: the lines above wait for the GPU
        return {
            "cls": compute_sampled_loss(self.classifier(x), rois, targets),
            "box": compute_box_loss(self.box_regressor(x.index_select(0, foreground)), target_deltas, len(x)),
        }

    def _compute_matched_losses(self, features: FeatureMaps, targets: Targets) -> dict[str, Tensor]:
        boxes = [proposals.boxes for proposals in self.generate_proposals(features)]
        x = self.extract_region_features(features, boxes)
        classification_loss = compute_matched_loss(self.classifier(x), boxes, targets)
        ious, gt_boxes = map(torch.cat, zip(*map(_match_objects, boxes, targets.confident_objects), strict=True))
        [foreground] = (ious >= MIN_IOU).nonzero(as_tuple=True)
        target_deltas = BOX_CODER.get_deltas(torch.cat(boxes)[foreground], gt_boxes[foreground])
        box_loss = compute_box_loss(self.box_regressor(x[foreground]), target_deltas, len(x))
        return {"cls": classification_loss, "box": box_loss}


def _match_objects(boxes: Tensor, objects: Instances) -> tuple[Tensor, Tensor]:
    """Return each box's highest IoU and the ground-truth box that has it, or an empty box if there is none."""
    gt_boxes = F.pad(objects.gt_boxes.tensor, (0, 0, 0, 1))
    ious, rows = pairwise_iou(Boxes(boxes), Boxes(gt_boxes)).max(dim=1)
    return ious, gt_boxes[rows]


def _build_backbone_and_box_head(config: FasterRcnnConfig) -> tuple[ResNet | FPN, FcHead | Res5Head]:
    options = {"stride_in_1x1": config.convention.stride_in_1x1} if config.depth >= 50 else {}
    stages = ResNet.make_default_stages(config.depth, norm=NORM, **options)
    levels = range(config.fpn.first_level, 6) if config.fpn else range(4, 5)
    stage_names = [f"res{level}" for level in levels]
    strides = tuple(2**level for level in levels)
    resnet = ResNet(BasicStem(norm=NORM), stages, out_features=stage_names, freeze_at=FROZEN_STAGES)
    if config.fpn is None:
        return resnet, Res5Head(stages[3], out_features=stages[3][-1].out_channels, stride=strides[0])
    fpn = FPN(resnet, stage_names, config.fpn.channels, top_block=LastLevelMaxPool())
    return fpn, FcHead(in_channels=config.fpn.channels, out_features=config.fpn.head_width, strides=strides)


def build_box_regressor(in_features: int) -> nn.Sequential:
    """Return the MLP from [R, in_features] to [R, 4] class-agnostic deltas for `BOX_CODER`."""
    hidden = nn.Linear(in_features, in_features)
    output = nn.Linear(in_features, 4)
    nn.init.kaiming_uniform_(hidden.weight, a=1)
    nn.init.normal_(output.weight, std=0.001)
    nn.init.zeros_(hidden.bias)
    nn.init.zeros_(output.bias)
    return nn.Sequential(hidden, nn.ReLU(), output)
