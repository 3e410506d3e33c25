"""Mask R-CNN's loss: the mean BCE over the pixels of the foreground RoIs. Objects without a mask add nothing."""

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor

from ovd_model.core.structures import Targets
from ovd_model.layers.feature_maps import FeatureMaps
from ovd_model.layers.mask_head import MASK_SIZE, MaskHead


def compute_mask_loss(head: MaskHead, maps: FeatureMaps, rois: list[Instances], targets: Targets) -> dict[str, Tensor]:
    """Compute the mean per-pixel BCE of the foreground RoIs that have a ground-truth mask.

    Args:
        head: predicts [28, 28] logits for each box.
        maps: the batch's feature maps.
        rois: each image's sampled RoIs, with `proposal_boxes` in resized pixels, `gt_classes` and `gt_index`.
        targets: provides each image's `masks` and the class count.

    Returns:
        The scalar term `mask`, or an empty dict if no such RoI exists.
    """
    boxes = []
    gt_masks = []
    for image_rois, masks in zip(rois, targets.masks, strict=True):
        foreground = image_rois[image_rois.gt_classes < len(targets.loss_config.class_mask)]
        corners = foreground.proposal_boxes.tensor
        gt_indices = foreground.gt_index.tolist() if len(foreground) else []
        pairs = zip(gt_indices, corners.cpu().numpy(), strict=True)
        crops = [masks.crop_and_resize(gt_index, box, MASK_SIZE) for gt_index, box in pairs]
        boxes.append(corners[[row for row, crop in enumerate(crops) if crop is not None]])
        gt_masks += [crop for crop in crops if crop is not None]
    if not gt_masks:
        return {}
    logits = head(maps, boxes)
    return {"mask": F.binary_cross_entropy_with_logits(logits, torch.stack(gt_masks).to(logits))}
