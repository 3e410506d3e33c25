"""detectron2's region proposal network with OC-OVD's hyperparameters, split into steps that losses can share.

Its losses read only a few hundred anchors of an image. So the pass over whole maps needs no gradient, and the head
runs again at just those anchors, which saves two thirds of its cost.

B: images, S: locations of one level, A: anchors at each, K: proposals before NMS.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator import RPN, StandardRPNHead
from detectron2.structures import Boxes
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from ovd_model.architectures.faster_rcnn.config import FasterRcnnConfig
from ovd_model.core.structures import ObjectnessOutput, PreNmsProposals, RegionProposals, Targets
from ovd_model.layers.feature_maps import FeatureMaps
from ovd_model.layers.nms import select_top_k_after_nms


@dataclass(frozen=True)
class RpnOutput(ObjectnessOutput):
    deltas: list[Tensor]  # [B, S·A, 4]
    anchors: list[Boxes]  # S·A


@dataclass(frozen=True)
class PreNmsRpnProposals(PreNmsProposals):
    level_indices: Tensor  # [K]


class Rpn(RPN):
    """In every method, `guide` is the detector's `objectness_guide`."""

    def __init__(self, config: FasterRcnnConfig, level_shapes: dict[str, ShapeSpec]) -> None:
        sizes = list(config.anchor_sizes)
        shapes = list(level_shapes.values())
        anchor_generator = DefaultAnchorGenerator(
            sizes=[[size] for size in sizes] if config.fpn else [sizes],
            aspect_ratios=[[0.5, 1.0, 2.0]],
            strides=[shape.stride for shape in shapes],
            offset=0.0,
        )
        pre_nms_topk, post_nms_topk = zip(config.rpn_train, config.rpn_test, strict=True)
        super().__init__(
            in_features=list(level_shapes),
            head=StandardRPNHead(in_channels=shapes[0].channels, num_anchors=anchor_generator.num_anchors[0]),
            anchor_generator=anchor_generator,
            anchor_matcher=Matcher([0.3, 0.7], [0, -1, 1], allow_low_quality_matches=True),
            box2box_transform=Box2BoxTransform(weights=(1.0, 1.0, 1.0, 1.0)),
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_topk=pre_nms_topk,
            post_nms_topk=post_nms_topk,
            nms_thresh=0.7,
        )
        self.channels: int = shapes[0].channels
        self.anchors_per_location: int = anchor_generator.num_anchors[0]

    def forward(self, maps: FeatureMaps, guide: nn.Module | None) -> RpnOutput:
        """Return each level's hidden features, logits before and after `guide`, deltas and anchors for `maps`."""
        levels = list(maps.levels.values())
        hidden = [self.compute_hidden(level) for level in levels]
        plain_logits, logits, deltas = zip(*(self.predict_anchors(x, guide) for x in hidden), strict=True)
        return RpnOutput(hidden, list(plain_logits), list(logits), list(deltas), self.anchor_generator(levels))

    def compute_hidden(self, level: Tensor) -> Tensor:
        """Map a [B, C, H, W] level to [B, S, C] in fp32, because objectness in bf16 would tie in the top-k."""
        return self.rpn_head.conv(level).permute(0, 2, 3, 1).flatten(1, 2).float()

    def compute_hidden_at(self, maps: FeatureMaps, image_indices: Tensor, anchor_indices: Tensor) -> Tensor:
        """Run the head's convolution at the locations of N anchors only.

        Args:
            maps: the batch's feature maps, with C channels.
            image_indices: [N], the index of each anchor's image in the batch.
            anchor_indices: [N], indices into the concatenated anchors of all levels.

        Returns:
            [N, C] hidden features in fp32.
        """
        conv = self.rpn_head.conv
        windows = maps.gather_windows(image_indices, anchor_indices // self.anchors_per_location)
        weight = conv.weight.permute(0, 2, 3, 1).flatten(1)
        return F.linear(windows, weight.to(windows.dtype), conv.bias.to(windows.dtype)).relu().float()

    def predict_anchors(self, hidden: Tensor, guide: nn.Module | None) -> tuple[Tensor, Tensor, Tensor]:
        """Map [B, S, C] `hidden` features to [B, S·A] logits before and after `guide`, and [B, S·A, 4] deltas."""
        layers = (self.rpn_head.objectness_logits, self.rpn_head.anchor_deltas)
        logits, deltas = (F.linear(hidden, layer.weight.flatten(1), layer.bias).flatten(1) for layer in layers)
        return logits, guide(hidden, logits) if guide else logits, deltas.unflatten(1, (-1, 4))

    @torch.no_grad()
    def select_top_anchors(self, output: RpnOutput, image_sizes: list[tuple[int, int]], k: int) -> PreNmsRpnProposals:
        """Decode and clip the highest-scoring anchors of each level.

        Args:
            output: the result of `forward`. Anchors are ranked by its `logits`, which include the guide.
            image_sizes: each resized image's (height, width) before padding, to which its boxes are clipped.
            k: the maximum number of anchors per level and image.

        Returns:
            [B, K, 4] (x1, y1, x2, y2) boxes in resized-image pixels, with their logits and level indices.
        """
        top_indices = []
        level_indices = []
        offset = 0
        for level, logits in enumerate(output.logits):
            count = min(k, logits.shape[1])
            top_indices.append(logits.topk(count).indices + offset)
            level_indices.append(torch.full([count], level))
            offset += logits.shape[1]
        selected = torch.cat(top_indices, dim=1)
        deltas = torch.cat(output.deltas, dim=1).take_along_dim(selected[..., None], dim=1)
        anchors = Boxes.cat(output.anchors).tensor[selected.flatten()]
        boxes = self.box2box_transform.apply_deltas(deltas.flatten(0, 1), anchors).view_as(deltas)
        maxima = torch.tensor([[[width, height] * 2] for height, width in image_sizes])
        return PreNmsRpnProposals(
            boxes=boxes.clamp(min=0).minimum(maxima.to(boxes.device, non_blocking=True)),
            plain_logits=torch.cat(output.plain_logits, dim=1).gather(1, selected),
            logits=torch.cat(output.logits, dim=1).gather(1, selected),
            level_indices=torch.cat(level_indices).to(boxes.device, non_blocking=True),
        )

    def suppress_proposals(self, candidates: PreNmsRpnProposals, k: int) -> list[RegionProposals]:
        """Return each image's best `k` proposals among `candidates`, after NMS within each level.

        Empty boxes and boxes with a non-finite logit are dropped first.
        """
        is_valid = (candidates.boxes[..., 2:] > candidates.boxes[..., :2]).all(dim=2) & candidates.logits.isfinite()
        proposals = []
        for boxes, logits, image_is_valid in zip(candidates.boxes, candidates.logits, is_valid, strict=True):
            [rows] = image_is_valid.nonzero(as_tuple=True)
            kept = select_top_k_after_nms(
                boxes[rows],
                logits[rows],
                candidates.level_indices[rows],
                iou_threshold=self.nms_thresh,
                k=k,
            )
            kept = rows[kept]
            proposals.append(RegionProposals(boxes[kept], logits[kept]))
        return proposals

    def compute_losses(
        self, maps: FeatureMaps, anchors: list[Boxes], targets: Targets, guide: nn.Module | None
    ) -> dict[str, Tensor]:
        """Compute the objectness and localization losses on sampled anchors.

        Args:
            maps: the batch's feature maps.
            anchors: for each level, S·A (x1, y1, x2, y2) boxes in resized-image pixels.
            targets: its `confident_objects` label the anchors. An image that is not exhaustively annotated has no
                negatives.
            guide: adjusts the objectness logits, unless it is None.

        Returns:
            The scalars `rpn_cls` and `rpn_loc`, each multiplied by `targets.loss_config.objectness_weight`.
        """
        labels, gt_boxes = map(torch.stack, self.label_and_sample_anchors(anchors, targets.confident_objects))
        if targets.exhaustive_mask is not None:
            labels = labels.where(targets.exhaustive_mask[:, -1:] | (labels > 0), -1)
        image_indices, anchor_indices = (labels >= 0).nonzero(as_tuple=True)
        labels = labels[image_indices, anchor_indices]
        gt_boxes = gt_boxes[image_indices, anchor_indices]

        hidden = self.compute_hidden_at(maps, image_indices, anchor_indices)
        _, [logits], [deltas] = self.predict_anchors(hidden[None], guide)
        rows = torch.arange(len(labels), device=labels.device) * self.anchors_per_location
        rows = rows + anchor_indices % self.anchors_per_location
        objectness_loss = F.binary_cross_entropy_with_logits(logits[rows], labels.float(), reduction="sum")

        [positives] = labels.nonzero(as_tuple=True)
        deltas = deltas[rows[positives]]
        positive_anchors = Boxes.cat(anchors).tensor[anchor_indices[positives]]
        if targets.loss_config.use_giou:
            boxes = self.box2box_transform.apply_deltas(deltas, positive_anchors)
            localization_loss = generalized_box_iou_loss(boxes, gt_boxes[positives], "sum")
        else:
            target_deltas = self.box2box_transform.get_deltas(positive_anchors, gt_boxes[positives])
            localization_loss = F.l1_loss(deltas, target_deltas, reduction="sum")

        sample_count = self.batch_size_per_image * len(targets.confident_objects)
        weight = targets.loss_config.objectness_weight
        return {
            "rpn_cls": weight * (objectness_loss / sample_count),
            "rpn_loc": weight * (localization_loss / sample_count),
        }
