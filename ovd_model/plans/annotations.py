"""The manifest's training images and ground truth, and the batch sources and detection loss that follow from them."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import torch

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.storage import manifest, shards
from ovd_model.core.config import ModelConfig
from ovd_model.core.registry import get_architecture
from ovd_model.core.structures import DetectionLossConfig
from ovd_model.data.exhaustive_annotations import ExhaustiveAnnotationMask
from ovd_model.data.frequencies import compute_repeat_factors, count_images_per_class
from ovd_model.data.sampling import BatchSource
from ovd_model.data.training_set import BoxSet, TrainingSet
from ovd_model.plans.scaling import count_tiles

JITTER_STEP = 32  # pixels


@dataclass(frozen=True, kw_only=True)
class Annotations:
    dataset: TrainingSet  # with ground truth alone
    boxes_with_crowds: BoxSet
    background_images: np.ndarray  # the indices of the images that are declared to have no object
    class_image_counts: np.ndarray  # [C]


def read_annotations(settings: Settings, class_names: list[str]) -> Annotations:
    """Return the training split of the manifest, with class indices into `class_names`.

    `settings.paths.data` determines the image root.
    """
    images = list(manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data)))
    box_table = shards.read_table(layout.MANIFEST / "train_boxes")
    boxes_with_crowds = BoxSet.from_table(box_table, images, class_names)
    class_image_counts = count_images_per_class(boxes_with_crowds, len(class_names))
    background_paths = set(shards.read_table(layout.MANIFEST / "train_background")["image"].to_pylist())
    background_images = np.flatnonzero([image.image in background_paths for image in images])
    exhaustive_mask = ExhaustiveAnnotationMask.from_annotations(
        images,
        class_names,
        annotated_images=np.union1d(boxes_with_crowds.get_annotated_images(), background_images),
        is_class_annotated=class_image_counts > 0,
        unannotated_table=shards.read_table(layout.MANIFEST / "train_unboxed"),
    )
    is_not_crowd = pc.invert(box_table["crowd"])
    masks = shards.read_table(layout.MANIFEST / "train_masks")["mask"]
    dataset = TrainingSet(
        images,
        BoxSet.from_table(box_table.filter(is_not_crowd), images, class_names),
        masks=masks.filter(is_not_crowd) if len(masks) else None,
        exhaustive_mask=exhaustive_mask,
    )
    return Annotations(
        dataset=dataset,
        boxes_with_crowds=boxes_with_crowds,
        background_images=background_images,
        class_image_counts=class_image_counts,
    )


def create_box_source(
    settings: Settings,
    config: ModelConfig,
    annotations: Annotations,
    *,
    include_crowd_images: bool = False,
    pseudo_labeled_images: np.ndarray | None = None,
    jitter: tuple[int, int] | None = None,
) -> BatchSource:
    """Return the source of box batches: the images with ground truth and, if there are any, the background images.

    Args:
        settings: its `batches` sets the batch size, augmentation and repeat-factor sampling.
        config: gives the image size, the tile size, and the architecture that creates the resizers for jitter.
        annotations: the training split, from `read_annotations`.
        include_crowd_images: whether images whose only boxes are crowds count.
        pseudo_labeled_images: the indices of further images to include.
        jitter: the range of shorter sides, in pixels, that overrides `batches.jitter`.
    """
    boxes = annotations.boxes_with_crowds if include_crowd_images else annotations.dataset.ground_truth
    image_indices = boxes.get_annotated_images()
    if len(image_indices):
        image_indices = np.union1d(image_indices, annotations.background_images)
    if pseudo_labeled_images is not None:
        image_indices = np.union1d(image_indices, pseudo_labeled_images)

    batches = settings.batches
    create_resizer = get_architecture(config.architecture_name).create_resizer
    jitter = jitter or batches.jitter
    short_sides = range(jitter[0], jitter[1] + 1, JITTER_STEP) if jitter else ()
    repeat_factors = None
    if batches.repeat_threshold:
        repeat_factors = compute_repeat_factors(
            annotations.boxes_with_crowds,
            image_count=len(annotations.dataset.images),
            class_count=len(annotations.class_image_counts),
            threshold=batches.repeat_threshold,
        )
    if config.tile_size:
        repeat_factors = count_tiles(annotations.dataset, config.tile_size) * (
            1 if repeat_factors is None else repeat_factors
        )
    return BatchSource(
        "box",
        image_indices,
        batches.box.images,
        config.test_size,
        flip=batches.flip,
        jitter=[create_resizer(side, batches.box.long_side) for side in short_sides],
        repeat_factors=repeat_factors,
        zoom=batches.zoom,
        tile_size=config.tile_size,
    )


def create_detection_loss_config(
    settings: Settings, annotations: Annotations, pseudo_labeled_classes: np.ndarray | None = None
) -> DetectionLossConfig:
    """Return a config that trains the classes with ground truth, with its [C] tensors on the detector's device.

    Args:
        settings: provides `detection_loss` and `federated_classes`.
        annotations: provides the [C] `class_image_counts`; a class with a positive count is trained.
        pseudo_labeled_classes: the indices of further classes to train.
    """
    class_mask = annotations.class_image_counts > 0
    if pseudo_labeled_classes is not None:
        class_mask[pseudo_labeled_classes] = True
    device = select_detector_hardware().device
    return DetectionLossConfig(
        torch.tensor(class_mask, device=device),
        criterion=settings.detection_loss,
        federated_class_count=settings.federated_classes,
        class_image_counts=torch.tensor(annotations.class_image_counts, device=device),
    )
