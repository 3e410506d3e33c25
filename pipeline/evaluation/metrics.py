"""AP for each class by COCO's or LVIS's rules, and its plain means over base and novel classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np
from hotcoco import COCO, COCOeval

from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable
from ovd.pipeline.evaluation.voc_difficult import compute_difficult_ious
from ovd.pipeline.images.masks import Rle

COCO_MAX_DETECTIONS = 100
LVIS_MAX_DETECTIONS = 300
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class VerifiedClasses(NamedTuple):
    """Class indices of one image in a federated data set."""

    evaluated: list[int]  # although the image has no box of them
    not_exhaustive: list[int]  # of which the image has more objects than boxes


class InstanceMasks(NamedTuple):
    """A run-length encoding for each row of the two tables."""

    ground_truth: list[Rle]
    detections: list[Rle]


@dataclass(frozen=True)
class ClassAp:
    """[C] in percent; NaN for a class with no ground-truth box."""

    ap50: np.ndarray
    ap: np.ndarray  # over IoU .5:.95

    def summarize(self, roles: Sequence[str]) -> dict[str, float | None]:
        """Return the means in `metrics.json`, in percent; None for a mean over no class with ground truth.

        `roles` has each of the C classes' role: base, novel, unscored or other.
        """
        role_column = np.array(roles)
        return {
            "ap50_novel": compute_mean(self.ap50[role_column == "novel"]),
            "ap50_base": compute_mean(self.ap50[role_column == "base"]),
            "ap50_all": compute_mean(self.ap50[role_column != "unscored"]),
            "ap": compute_mean(self.ap[role_column != "unscored"]),
        }


def compute_mean(values: np.ndarray) -> float | None:
    """Return the mean of the `values` that are not NaN, to two decimals, or None if there are none."""
    defined = values[~np.isnan(values)]
    return round(float(defined.mean()), 2) if len(defined) else None


def compute_class_ap(
    ground_truth: GroundTruthTable,
    detections: DetectionTable,
    *,
    image_count: int,
    class_count: int,
    max_detections: int = COCO_MAX_DETECTIONS,
    verified: Mapping[int, VerifiedClasses] | None = None,
    masks: InstanceMasks | None = None,
) -> ClassAp:
    """Return each class's AP by COCO's rules. Difficult boxes, and the detections assigned to them, are ignored.

    Args:
        ground_truth, detections: With (x, y, width, height) boxes in pixels.
        image_count, class_count: Exclusive upper bounds of the tables' indices.
        max_detections: How many of the highest-scoring detections of one class in one image count.
        verified: By image index. If it is given, the rules are LVIS's.
        masks: If they are given, they are compared instead of the boxes.

    Returns:
        [class_count] AP50 and AP in percent; NaN for a class with no ground-truth box.
    """
    is_target = ~ground_truth.is_difficult
    if not is_target.any():
        return ClassAp(np.full(class_count, np.nan), np.full(class_count, np.nan))
    gt_masks = list(compress(masks.ground_truth, is_target)) if masks else None
    dataset = _build_dataset(ground_truth.select_rows(is_target), gt_masks, image_count, class_count, verified or {})

    def compute_ap(table: DetectionTable, rles: list[Any] | None, iou_thresholds: np.ndarray) -> np.ndarray:
        results = dataset.load_res(table.to_array(), segmentation=rles)
        evaluation = COCOeval(dataset, results, "segm" if masks else "bbox", lvis_style=bool(verified))
        return _run_evaluation(evaluation, iou_thresholds, max_detections)

    if is_target.all():
        ap_by_threshold = compute_ap(detections, masks.detections if masks else None, IOU_THRESHOLDS)
    else:
        difficult_ious = compute_difficult_ious(ground_truth, detections)
        ap_by_threshold = np.empty((len(IOU_THRESHOLDS), class_count))
        for index, threshold in enumerate(IOU_THRESHOLDS):
            kept = difficult_ious < threshold
            rles = list(compress(masks.detections, kept)) if masks else None
            [ap_by_threshold[index]] = compute_ap(detections.select_rows(kept), rles, IOU_THRESHOLDS[[index]])
    return ClassAp(ap50=ap_by_threshold[0], ap=ap_by_threshold.mean(axis=0))


def _build_dataset(
    ground_truth: GroundTruthTable,
    masks: list[Any] | None,
    image_count: int,
    class_count: int,
    verified: Mapping[int, VerifiedClasses],
) -> COCO:
    images: list[dict[str, Any]] = [{"id": index} for index in range(image_count)]
    if verified:
        for index, image in enumerate(images):
            classes = verified.get(index) or VerifiedClasses(list(range(class_count)), [])
            image["neg_category_ids"] = classes.evaluated
            image["not_exhaustive_category_ids"] = classes.not_exhaustive
    if masks:
        for index, rle in zip(ground_truth.image_indices.tolist(), masks, strict=True):
            images[index]["height"], images[index]["width"] = rle["size"]
    return COCO.from_arrays(
        images,
        [{"id": index, "name": str(index)} for index in range(class_count)],
        ground_truth.image_indices,
        ground_truth.class_indices,
        ground_truth.boxes,
        area=ground_truth.areas,
        iscrowd=ground_truth.is_crowd,
        segmentation=masks,
    )


def _run_evaluation(evaluation: COCOeval, iou_thresholds: np.ndarray, max_detections: int) -> np.ndarray:
    """Return the [thresholds, C] AP in percent. No metric by object size is reported, so none is computed."""
    parameters = evaluation.params
    parameters.area_rng = parameters.area_rng[:1]
    parameters.area_rng_lbl = parameters.area_rng_lbl[:1]
    parameters.max_dets = [max_detections]
    parameters.iou_thrs = iou_thresholds.tolist()
    evaluation.params = parameters
    evaluation.evaluate()
    evaluation.accumulate()
    precision = cast(dict, evaluation.eval)["precision"][..., 0, 0]  # [thresholds, recall, C], −1 where undefined
    ap: np.ndarray = 100 * np.where(precision < 0, np.nan, precision).mean(axis=1)
    return ap
