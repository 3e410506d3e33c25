"""Decodes and augments a micro-batch. Every kind of box follows its image's crop, resize and flip."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes
from torch import Tensor

from ovd.pipeline.runtime.hardware import CPU, pin_memory
from ovd_model.data.cropping import Window, sample_windows
from ovd_model.data.instance_masks import InstanceMasks
from ovd_model.data.sampling import BatchKind, MicroBatchSpec
from ovd_model.data.training_set import BoxSet, StoredRegions, TrainingSet


@dataclass(frozen=True)
class BatchBoxes:
    """For each image, its boxes and their `BoxSet.labels`. Users' losses read these fields by name."""

    boxes: list[Boxes]
    values: list[Tensor]

    def to(self, device: torch.device) -> "BatchBoxes":
        """Return the boxes and their labels on `device`, with non-blocking copies."""
        boxes = [Boxes(image_boxes.tensor.to(device, non_blocking=True)) for image_boxes in self.boxes]
        return BatchBoxes(boxes, [labels.to(device, non_blocking=True) for labels in self.values])

    def get_box_tensors(self) -> list[Tensor]:
        """Return an [n, 4] tensor for each image."""
        return [image_boxes.tensor for image_boxes in self.boxes]


@dataclass(frozen=True)
class MicroBatch:
    """The box groups are those of a `TrainingSet`. Users' losses read these fields by name."""

    kind: BatchKind
    seed: int
    images: list[Tensor]  # [3, H, W] RGB uint8
    truth: BatchBoxes
    teacher: BatchBoxes
    pseudo: BatchBoxes
    dense: BatchBoxes
    exhaustive_mask: Tensor | None = None  # [B, C + 1]; None if it is all true
    masks: Sequence[InstanceMasks] = ()  # for each image, if masks are trained

    def to(self, device: torch.device) -> "MicroBatch":
        """Return the micro-batch on `device`, with non-blocking copies. `masks` stay on the CPU."""
        box_groups = {name: getattr(self, name).to(device) for name in ("truth", "teacher", "pseudo", "dense")}
        images = [image.to(device, non_blocking=True) for image in self.images]
        exhaustive_mask = None if self.exhaustive_mask is None else self.exhaustive_mask.to(device, non_blocking=True)
        return replace(self, images=images, exhaustive_mask=exhaustive_mask, **box_groups)


class _Transform(NamedTuple):
    window: Window
    size: tuple[int, int]  # (height, width) after resizing
    flip: bool


def load_micro_batch(dataset: TrainingSet, spec: MicroBatchSpec, device: torch.device = CPU) -> MicroBatch:
    """Decode, crop, resize and flip the images of a micro-batch, and transform their boxes and masks to match.

    Args:
        dataset: the images, and their boxes in original-image pixels.
        spec: the indices into `dataset.images`, and the source and seed that determine the augmentation.
        device: the training device. If it is a GPU, the images are in pinned memory.

    Returns:
        The micro-batch on the CPU, with (x1, y1, x2, y2) boxes in the pixels of the resized images.
    """
    rng = np.random.default_rng(spec.seed)
    resizers = spec.source.jitter or [spec.source.resizer]
    flips = (rng.random(len(spec.image_indices)) < 0.5 * spec.source.flip).tolist()
    resizer_indices = rng.integers(len(resizers), size=len(flips)).tolist()
    windows = _choose_windows(dataset, spec, rng)
    images = []
    transforms = []
    for index, window, flip, resizer_index in zip(spec.image_indices, windows, flips, resizer_indices, strict=True):
        image = window.crop_image(dataset.images[index].open())
        pixels = pin_memory(resizers[resizer_index](image, flip=flip), device)
        images.append(pixels)
        transforms.append(_Transform(window, (pixels.shape[1], pixels.shape[2]), flip))

    def find_kept_rows(corners: np.ndarray, window: Window) -> np.ndarray:
        return window.find_visible_boxes(corners) if spec.source.is_cropped else np.ones(len(corners), bool)

    def load_boxes(box_set: BoxSet | StoredRegions) -> BatchBoxes:
        batch_boxes = BatchBoxes([], [])
        for index, transform in zip(spec.image_indices, transforms, strict=True):
            corners, labels = box_set[index]
            is_kept = find_kept_rows(corners, transform.window)
            batch_boxes.boxes.append(_transform_boxes(corners[is_kept], transform))
            batch_boxes.values.append(torch.tensor(labels[is_kept]))
        return batch_boxes

    masks = []
    if dataset.masks is not None and spec.source.kind == "box":
        for index, transform in zip(spec.image_indices, transforms, strict=True):
            rows = dataset.ground_truth.get_rows(index)
            is_kept = find_kept_rows(dataset.ground_truth.boxes[rows], transform.window)
            stored_masks = list(compress(dataset.masks[rows].to_pylist(), is_kept))
            masks.append(InstanceMasks.from_stored(stored_masks, *transform))
    exhaustive_mask = dataset.exhaustive_mask[spec.image_indices] if dataset.exhaustive_mask else None
    return MicroBatch(
        kind=spec.source.kind,
        seed=spec.seed,
        images=images,
        truth=load_boxes(dataset.ground_truth),
        teacher=load_boxes(dataset.teacher),
        pseudo=load_boxes(dataset.pseudo),
        dense=load_boxes(dataset.dense),
        exhaustive_mask=None if exhaustive_mask is None else torch.from_numpy(exhaustive_mask),
        masks=masks,
    )


def _choose_windows(dataset: TrainingSet, spec: MicroBatchSpec, rng: np.random.Generator) -> list[Window]:
    images = [dataset.images[index] for index in spec.image_indices]
    if not spec.source.is_cropped:
        return [Window(0, 0, image.width, image.height) for image in images]
    boxes = [np.concatenate([dataset.ground_truth[index][0], dataset.dense[index][0]]) for index in spec.image_indices]
    return sample_windows(images, boxes, zoom=spec.source.zoom or (1, 1), tile_size=spec.source.tile_size, rng=rng)


def _transform_boxes(corners: np.ndarray, transform: _Transform) -> Boxes:
    """Boxes are clipped to the image, and kept even if that empties them."""
    height, width = transform.size
    window = transform.window
    boxes = Boxes(torch.tensor(corners) - torch.tensor([window.left, window.top] * 2))
    boxes.scale(width / window.width, height / window.height)
    if transform.flip:
        boxes.tensor[:, [0, 2]] = width - boxes.tensor[:, [2, 0]]
    boxes.clip(transform.size)
    return boxes
