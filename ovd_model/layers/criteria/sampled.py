"""Faster R-CNN's criterion, `detection_loss: sampled`: L_cls and L_box over a sample of the proposals.

R: sampled RoIs, C: classes. Class C is the background.
"""

import torch
import torch.nn.functional as F
from detectron2.modeling import ROIHeads
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

from ovd_model.core.structures import Targets
from ovd_model.layers.criteria.class_mask import build_class_mask
from ovd_model.layers.criteria.federated import sample_federated_classes

FOREGROUND_IOU = 0.5
FOREGROUND_FRACTION = 0.25


def sample_proposals(
    proposals: list[Instances], objects: list[Instances], *, class_count: int, sample_size: int, append_gt: bool
) -> list[Instances]:
    """Label and sample the proposals of each image, as detectron2 does.

    Args:
        proposals: for each image, `proposal_boxes` and `objectness_logits`.
        objects: for each image, `gt_boxes` in the same coordinate frame, and `gt_classes`.
        class_count: C, which is also the class index of the background.
        sample_size: the maximum number of RoIs per image.
        append_gt: whether the boxes of `objects` are candidates too.

    Returns:
        Each image's RoIs. A sampled proposal keeps its fields, and gains the `gt_` fields of its match among `objects`.
    """
    sampler = ROIHeads(
        num_classes=class_count,
        batch_size_per_image=sample_size,
        positive_fraction=FOREGROUND_FRACTION,
        proposal_matcher=Matcher([FOREGROUND_IOU], [0, 1], allow_low_quality_matches=False),
        proposal_append_gt=append_gt,
    )
    with EventStorage():  # detectron2 logs its sample counts there
        return sampler.label_and_sample_proposals(proposals, objects)


def compute_classification_loss(logits: Tensor, gt_classes: Tensor, class_mask: Tensor) -> Tensor:
    """Return the scalar L_cls = (1/R) Σ_r Σ_{c<C} m_c · BCE(z_rc, y_rc).

    Args:
        logits: z, [R, C + 1].
        gt_classes: [R] class indices from 0 to C, whose one-hot encoding is y.
        class_mask: m, [C] or [R, C].
    """
    targets = F.one_hot(gt_classes, logits.shape[1]).to(logits.dtype)
    terms = F.binary_cross_entropy_with_logits(logits[:, :-1], targets[:, :-1], reduction="none")
    return (terms * class_mask).sum() / max(len(logits), 1)


def compute_box_loss(deltas: Tensor, target_deltas: Tensor, roi_count: int) -> Tensor:
    """Return the scalar L_box = (1/R) Σ ‖deltas − target_deltas‖₁.

    Args:
        deltas: [n, 4] predicted box deltas of the foreground RoIs.
        target_deltas: [n, 4] regression targets.
        roi_count: R, which includes the background RoIs.
    """
    return F.l1_loss(deltas, target_deltas, reduction="sum") / max(roi_count, 1)


def compute_sampled_loss(logits: Tensor, rois: list[Instances], targets: Targets) -> Tensor:
    """Return the scalar L_cls of a batch.

    Args:
        logits: [R, C + 1], for the concatenated `rois`.
        rois: each image's RoIs from `sample_proposals`.
        targets: provides the inputs of `build_class_mask` and the settings of federated class sampling.
    """
    config = targets.loss_config
    gt_classes = torch.cat([image_rois.gt_classes for image_rois in rois])
    mask = build_class_mask(targets, list(map(len, rois)), lambda: F.one_hot(gt_classes, logits.shape[1])[:, :-1] > 0)
    if config.federated_class_count and config.class_image_counts is not None:
        mask = mask * sample_federated_classes(gt_classes, config.class_image_counts, config.federated_class_count)
    return compute_classification_loss(logits, gt_classes, mask)
