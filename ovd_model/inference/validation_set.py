"""Runs a detector on the validation images."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.evaluation.box_tables import DetectionTable
from ovd.pipeline.evaluation.evaluator import TABLES, DetectionEvaluator, Metrics
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.masks import Rle
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.memory import translate_out_of_memory
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage import shards
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector, SupportsProposals
from ovd_model.inference.prediction import encode_masks, predict_images
from ovd_model.inference.recall import compute_proposal_ranks, compute_recall

PRE_NMS_FACTOR = 4  # proposals that enter NMS for each that leaves it, where a crowded image raises their number


class Predictions(NamedTuple):
    """One model's output on all validation images."""

    detections: DetectionTable  # ordered by image
    proposal_ranks: np.ndarray = np.empty(0)  # for each ground-truth box, the rank of the first proposal that covers it
    encoded_masks: np.ndarray = np.empty(0, np.uint8)  # the bytes of a JSON list of RLEs, if the detector has masks

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the predictions in `arrays`, which has the keys of `to_arrays`: `detections`, `hits` and `masks`."""
        return cls(DetectionTable.from_array(arrays["detections"]), arrays["hits"], arrays["masks"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store."""
        return {"detections": self.detections.to_array(), "hits": self.proposal_ranks, "masks": self.encoded_masks}

    def decode_masks(self) -> list[Rle] | None:
        """Return a mask for each detection, or None if the detector has no masks."""
        return json.loads(self.encoded_masks.tobytes()) if len(self.encoded_masks) else None


class ValidationSet:
    """The images in `tables`, whose paths are relative to `root`, and the limits to run a detector with.

    `max_detections` per image is raised if an image has more objects than that.
    """

    def __init__(
        self,
        tables: Mapping[str, pa.Table],
        root: Path,
        evaluator: DetectionEvaluator,
        *,
        score_threshold: float,
        max_detections: int,
    ) -> None:
        self.tables = tables
        self.evaluator = evaluator
        self.roles = evaluator.roles
        self.score_threshold = score_threshold
        self.requested_max_detections = max_detections
        self.max_detections = evaluator.get_max_detections(max_detections)
        self.images = [ImageInfo(root.absolute(), **row) for row in tables["val_images"].drop_columns("id").to_pylist()]

    @classmethod
    def from_manifest(cls, settings: Settings, boxes_directory: Path = layout.MANIFEST / "val_boxes") -> Self:
        """Return the project's validation set, with the image root and the `evaluate` limits from `settings`.

        Ground truth is read from `boxes_directory`; boxes of images outside the validation set are dropped.
        """
        tables = {name: shards.read_table(layout.MANIFEST / name) for name in TABLES if name != "val_boxes"}
        in_validation_set = pc.field("image").isin(tables["val_images"]["image"].unique())
        tables["val_boxes"] = shards.read_table(boxes_directory).filter(in_validation_set)
        return cls(
            tables,
            layout.get_image_root(settings.paths.data),
            DetectionEvaluator(tables),
            score_threshold=settings.evaluate.min_score,
            max_detections=settings.evaluate.detections,
        )

    def describe_raised_max_proposals(self) -> str | None:
        """Return a sentence for the user if a crowded image has raised `max_detections`."""
        if self.max_detections == self.requested_max_detections:
            return None
        return (
            f"The most crowded validation image has {self.evaluator.max_object_count} objects, so up to "
            f"{self.max_detections} detections per image are predicted and scored, not {self.requested_max_detections}."
        )

    def run_detector(self, detector: Detector, config: ModelConfig, *, title: str) -> Predictions:
        """Run `detector` on the validation images. Each rank runs a subset, and all ranks receive every result.

        Args:
            detector: must be in evaluation mode. Its proposal limits are raised in place if `max_detections` was.
            config: provides the detector's class names, its resizer, `test_size`, and its `tile_size`.
            title: the label of the progress display.

        Returns:
            The predictions that the protocol evaluates, in original pixels and with the evaluator's class indices.
        """
        if not self.images:
            return Predictions(DetectionTable.from_array([]))
        evaluator = self.evaluator
        local_images = [self.images[index] for index in distributed.get_local_indices(len(self.images))]
        class_indices = np.array([evaluator.class_index[label] for label in config.classes])
        gt_offsets = np.searchsorted(evaluator.ground_truth.image_indices, np.arange(len(self.images) + 1))
        gt_corners = torch.tensor(evaluator.ground_truth.corners).float()
        if self.max_detections > self.requested_max_detections and isinstance(detector, SupportsProposals):
            _raise_max_proposals(detector, self.max_detections)
        outputs = predict_images(
            detector,
            local_images,
            resizer=config.test_size,
            score_threshold=self.score_threshold,
            max_detections=self.max_detections,
            tile_size=config.tile_size,
        )
        local_results = {}
        has_masks = False
        with translate_out_of_memory("Lower model.rpn_test or batches.box.short_side, or set OVD_DEVICE=cpu."):
            for image, (output, proposals) in track_progress(
                outputs, title=title, total=len(local_images), unit="images"
            ):
                index = evaluator.image_index[image.image]
                has_masks = output.masks is not None
                detections = DetectionTable.from_corners(
                    index,
                    output.boxes.numpy(),
                    output.scores.numpy(),
                    class_indices[output.class_indices.numpy()],
                )
                kept = evaluator.find_evaluated_rows(detections)
                gt_boxes = gt_corners[gt_offsets[index] : gt_offsets[index + 1]]
                local_results[index] = (
                    detections.select_rows(kept),
                    compute_proposal_ranks(gt_boxes, proposals.boxes if proposals else output.boxes),
                    encode_masks(output[torch.from_numpy(kept)], image),
                )
        results = {
            index: result
            for of_rank in distributed.all_gather_object(local_results)
            for index, result in of_rank.items()
        }
        tables, proposal_ranks, masks = zip(*(results[index] for index in sorted(results)), strict=True)
        rles = [rle for image_masks in masks for rle in image_masks]
        encoded_masks = json.dumps(rles).encode() if any(distributed.all_gather_object(has_masks)) else b""
        return Predictions(
            DetectionTable.concatenate(tables), np.concatenate(proposal_ranks), np.frombuffer(encoded_masks, np.uint8)
        )

    def compute_rpn_recall(self, predictions: Predictions) -> Metrics:
        """Return a model's entry in `rpn_recall.json`: novel and base recall, in percent, from its `predictions`.

        Crowds and difficult objects do not count. For a detector without proposals, it is the recall of its detections.
        """
        ground_truth = self.evaluator.ground_truth
        roles = np.array(list(self.roles.values()))[ground_truth.class_indices]
        is_target = ~ground_truth.is_crowd & ~ground_truth.is_difficult
        return compute_recall(
            {role: predictions.proposal_ranks[is_target & (roles == role)].tolist() for role in ("novel", "base")}
        )


def _raise_max_proposals(detector: SupportsProposals, minimum: int) -> None:
    """Let `detector` keep at least `minimum` proposals, since each object needs one."""
    pre_nms_count, post_nms_count = detector.eval_proposal_limits
    detector.eval_proposal_limits = (max(pre_nms_count, PRE_NMS_FACTOR * minimum), max(post_nms_count, minimum))
