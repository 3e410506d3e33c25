"""A validation set's ground truth, and the metrics of detections against it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.evaluation import metrics
from ovd.pipeline.evaluation.box_tables import DetectionTable, GroundTruthTable, convert_corners_to_xywh
from ovd.pipeline.evaluation.metrics import COCO_MAX_DETECTIONS, LVIS_MAX_DETECTIONS, ClassAp
from ovd.pipeline.evaluation.open_images_ap import compute_open_images_ap
from ovd.pipeline.images.masks import Rle, convert_to_rle
from ovd.pipeline.storage.columns import convert_to_matrix
from ovd.pipeline.vocabulary import objects365, ov_coco
from ovd.pipeline.vocabulary.normalization import normalize_class_name

TABLES = ("classes", "frequencies", "val_images", "val_boxes", "val_masks", "val_unboxed", "val_verified")
DETECTIONS_PER_OBJECT = 2  # in a crowded image, so that false positives do not displace the lowest-scoring objects

type Metrics = dict[str, float | None]


class DetectionEvaluator:
    """Scores detections against the manifest's `TABLES`, whose rows give the image and class indices."""

    def __init__(self, tables: Mapping[str, pa.Table], *, open_images: bool = False) -> None:
        classes = tables["classes"]
        images = tables["val_images"]
        self.open_images = open_images
        self.roles: dict[str, str] = dict(zip(classes["label"].to_pylist(), classes["role"].to_pylist(), strict=True))
        self.frequencies = dict(zip(*tables["frequencies"].to_pydict().values(), strict=True))
        self.image_sizes = list(zip(images["height"].to_pylist(), images["width"].to_pylist(), strict=True))
        self.image_ids = list(map(json.loads, images["id"].to_pylist()))
        self.class_index = {label: index for index, label in enumerate(self.roles)}
        self.image_index = {image: index for index, image in enumerate(images["image"].to_pylist())}
        self.ground_truth = _read_ground_truth(tables)
        self.max_object_count = int(np.bincount(self.ground_truth.image_indices).max(initial=0))

        self._gt_masks = tables["val_masks"]["mask"]
        self._unannotated_groups = [
            ([self.image_index[name] for name in group["images"]], self._get_class_indices(group["labels"]))
            for group in tables["val_unboxed"].to_pylist()
        ]
        self._verified = {
            self.image_index[row["image"]]: metrics.VerifiedClasses(
                self._get_class_indices(row["judged"]), self._get_class_indices(row["partial"])
            )
            for row in tables["val_verified"].to_pylist()
        }
        self._evaluated_classes: dict[int, set[int]] = defaultdict(set)
        for image_index, verified in self._verified.items():
            self._evaluated_classes[image_index].update(verified.evaluated)
        if self._verified:
            gt_keys = np.column_stack([self.ground_truth.image_indices, self.ground_truth.class_indices])
            for image_index, class_index in gt_keys.tolist():
                self._evaluated_classes[image_index].add(class_index)

    @property
    def protocol_max_detections(self) -> int:
        """The detections per image in the protocol that this data set is scored by."""
        return LVIS_MAX_DETECTIONS if self.frequencies else COCO_MAX_DETECTIONS

    @property
    def has_masks(self) -> bool:
        return bool(len(self._gt_masks))

    def get_max_detections(self, requested: int) -> int:
        """Return how many detections per image to predict: `requested`, or more if an image has more objects.

        The limits of COCO, LVIS and Objects365 are part of their protocols, and are never raised.
        """
        is_benchmark = (
            self.frequencies
            or set(map(normalize_class_name, self.roles)) == ov_coco.ALL
            or len(self.roles) == objects365.CLASSES
        )
        if is_benchmark or self.max_object_count <= requested:
            return requested
        return DETECTIONS_PER_OBJECT * self.max_object_count

    def find_evaluated_rows(self, detections: DetectionTable) -> np.ndarray:
        """Return an [N] boolean mask over `detections`, False where the class is not annotated in the image.

        LVIS first keeps the best 300 of each image, of any class.
        """
        images = detections.image_indices
        classes = detections.class_indices
        mask = np.ones(len(detections), bool)
        if self.frequencies:
            order = np.lexsort((-detections.scores, images))
            mask[order] = np.arange(len(order)) - np.searchsorted(images[order], images[order]) < LVIS_MAX_DETECTIONS
        if self._verified:
            federated = [index for index in np.unique(images).tolist() if index in self._verified]
            stride = len(self.roles)
            keys = [image * stride + label for image in federated for label in self._evaluated_classes[image]]
            mask &= np.isin(images * stride + classes, keys) | ~np.isin(images, federated)
        for group_images, group_classes in self._unannotated_groups:
            mask &= ~(np.isin(images, group_images) & np.isin(classes, group_classes))
        return mask

    def compute_box_ap(self, detections: DetectionTable) -> ClassAp:
        """Return each class's box AP in percent, over the `detections` that `find_evaluated_rows` selects."""
        detections = detections.select_rows(self.find_evaluated_rows(detections))
        if self.open_images:
            return compute_open_images_ap(self.ground_truth, detections, len(self.roles))
        return self._compute_class_ap(self.ground_truth, detections, None)

    def compute_mask_ap(self, detections: DetectionTable, masks: Sequence[Rle]) -> ClassAp:
        """Return each class's mask AP in percent, on the images in which every ground-truth box has a mask.

        `masks` has a run-length encoding at the image's size for each row of `detections`.
        """
        gt_images = self.ground_truth.image_indices
        excluded = gt_images[np.asarray(self._gt_masks.is_null(), bool)]
        [gt_rows] = (~np.isin(gt_images, excluded)).nonzero()
        [rows] = (self.find_evaluated_rows(detections) & ~np.isin(detections.image_indices, excluded)).nonzero()
        segmentations = zip(self._gt_masks.take(gt_rows).to_pylist(), gt_images[gt_rows].tolist(), strict=True)
        instance_masks = metrics.InstanceMasks(
            [convert_to_rle(mask, *self.image_sizes[image]) for mask, image in segmentations],
            [masks[row] for row in rows.tolist()],
        )
        return self._compute_class_ap(
            self.ground_truth.select_rows(gt_rows), detections.select_rows(rows), instance_masks
        )

    def compute_metrics(self, detections: DetectionTable, masks: Sequence[Rle] | None) -> tuple[ClassAp, Metrics]:
        """Return each class's box AP for `detections`, and a model's entry in `metrics.json`, both in percent.

        `masks` has a run-length encoding for each detection, or is None. The entry includes mask AP if both the
        detections and the ground truth have masks.
        """
        box_ap = self.compute_box_ap(detections)
        summary = self._summarize(box_ap)
        if masks is not None and self.has_masks:
            mask_summary = self._summarize(self.compute_mask_ap(detections, masks))
            summary |= {f"mask_{name}": value for name, value in mask_summary.items()}
        return box_ap, summary

    def _summarize(self, ap: ClassAp) -> Metrics:
        summary = ap.summarize(list(self.roles.values()))
        if self.frequencies:
            groups = np.array([self.frequencies.get(label) for label in self.roles])
            summary |= {f"ap_{group}": metrics.compute_mean(ap.ap[groups == group]) for group in "rcf"}
        return summary

    def _compute_class_ap(
        self, ground_truth: GroundTruthTable, detections: DetectionTable, masks: metrics.InstanceMasks | None
    ) -> ClassAp:
        max_detections = LVIS_MAX_DETECTIONS if self._verified else COCO_MAX_DETECTIONS
        if self.get_max_detections(max_detections) > max_detections:  # a crowded data set: every detection counts
            max_detections = int(np.bincount(detections.image_indices).max(initial=1))
        return metrics.compute_class_ap(
            ground_truth,
            detections,
            image_count=len(self.image_sizes),
            class_count=len(self.roles),
            max_detections=max_detections,
            verified=self._verified,
            masks=masks,
        )

    def _get_class_indices(self, labels: Sequence[str]) -> list[int]:
        return [self.class_index[label] for label in labels]


def _read_ground_truth(tables: Mapping[str, pa.Table]) -> GroundTruthTable:
    boxes = tables["val_boxes"]
    image_indices = pc.index_in(boxes["image"], tables["val_images"]["image"].combine_chunks())
    class_indices = pc.index_in(boxes["label"], tables["classes"]["label"].combine_chunks())
    return GroundTruthTable(
        image_indices=np.asarray(image_indices, np.int64),
        class_indices=np.asarray(class_indices, np.int64),
        boxes=convert_corners_to_xywh(convert_to_matrix(boxes["box"], 4)),
        areas=np.asarray(boxes["area"], np.float64),
        is_crowd=np.asarray(boxes["crowd"], bool),
        is_difficult=np.asarray(boxes["difficult"], bool),
    )
