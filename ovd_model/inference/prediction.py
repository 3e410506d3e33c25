"""Runs a detector over images in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, groupby
from typing import NamedTuple, Protocol

import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes
from PIL.Image import Image
from torch import Tensor

from ovd.pipeline.images.detection import Detection
from ovd.pipeline.images.masks import Rle, encode_mask
from ovd.pipeline.images.tiling import count_image_tiles
from ovd.pipeline.runtime.batch_thread_pool import BatchThreadPool
from ovd.pipeline.runtime.hardware import pin_memory
from ovd.pipeline.runtime.prefetch import prefetch
from ovd_model.core.detector import Detector, SupportsProposals
from ovd_model.core.resizing import Resizer
from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.core.structures import Detections, ImageBatch, RegionProposals
from ovd_model.inference.tiled_prediction import DetectionMerger, ProposalMerger, TileView, iterate_tile_views

MAX_BATCH_IMAGES = {"cpu": 4, "cuda": 8}
MAX_BATCH_PIXELS = {"cpu": 2**20, "cuda": 2**23}  # a CPU gains nothing from more, and needs the memory


class LazyImage(Protocol):
    """An image whose size is known before it is decoded, such as an `ImageInfo`."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    def open(self) -> Image:
        """Decode and return the image, `width` × `height` pixels."""
        ...


class DetectorOutput(NamedTuple):
    """The result for one image."""

    detections: Detections
    proposals: RegionProposals | None  # None unless the detector implements `SupportsProposals`


@torch.inference_mode()
def predict_batch(
    detector: Detector, images: ImageBatch, *, score_threshold: ScoreThreshold, max_detections: int
) -> list[DetectorOutput]:
    """Run `detector` on one batch.

    Args:
        detector: must be in evaluation mode.
        images: resized RGB images, [3, H, W] uint8 each.
        score_threshold: the score, from 0 to 1, that a detection must exceed; a number, or [C] by class.
        max_detections: the maximum per image.

    Returns:
        An output for each image, with (x1, y1, x2, y2) boxes in resized pixels.
    """
    features = detector.extract_features(images)
    detections = detector.predict(features, score_threshold=score_threshold, max_detections=max_detections)
    if isinstance(detector, SupportsProposals):
        return list(map(DetectorOutput, detections, detector.generate_proposals(features)))
    return [DetectorOutput(image_detections, None) for image_detections in detections]


def predict_images[T: LazyImage](
    detector: Detector,
    images: Sequence[T],
    *,
    resizer: Resizer,
    score_threshold: ScoreThreshold,
    max_detections: int,
    tile_size: int | None = None,
) -> Iterator[tuple[T, DetectorOutput]]:
    """Decode, resize and batch `images`, and run `detector` on them.

    Args:
        detector: must be in evaluation mode.
        images: at their original sizes.
        resizer: converts a decoded image to the detector's input.
        score_threshold: the score, from 0 to 1, that a detection must exceed; a number, or [C] by class.
        max_detections: the maximum per image.
        tile_size: the side in pixels of the tiles into which larger images are cut, or None for whole images.

    Returns:
        An iterator of (image, output) by ascending width / height, with the images that are cut last. Outputs are on
        the CPU, with nonempty (x1, y1, x2, y2) boxes in the image's original pixels.

    Raises:
        InputError: before any image is decoded, if one has too many tiles.
    """
    whole_images: list[T] = []
    tiled_images: list[T] = []
    for image in sorted(images, key=lambda image: image.width / image.height):
        is_tiled = count_image_tiles(image.width, image.height, tile_size) > 1
        (tiled_images if is_tiled else whole_images).append(image)

    outputs = _predict_in_order(detector, whole_images, resizer, score_threshold, max_detections)
    if not tiled_images:
        return outputs
    views = iterate_tile_views(tiled_images, tile_size)
    tile_outputs = _predict_in_order(detector, views, resizer, score_threshold, max_detections)
    merged_outputs = (
        (tiled_images[image_index], _merge_tile_outputs(detector, same_image, max_detections))
        for image_index, same_image in groupby(tile_outputs, key=lambda pair: pair[0].image_index)
    )
    return chain(outputs, merged_outputs)


def _predict_in_order[T: LazyImage](
    detector: Detector, images: Iterable[T], resizer: Resizer, score_threshold: ScoreThreshold, max_detections: int
) -> Iterator[tuple[T, DetectorOutput]]:
    device = detector.device
    max_batch_size = MAX_BATCH_IMAGES[device.type]
    inputs = prefetch(
        lambda image: (image, pin_memory(resizer(image.open()), device)), images, ahead=2 * max_batch_size
    )
    # Only equal shapes share a batch: padding would make a result depend on the other images.
    batches = (
        batch
        for shape, same_shape in groupby(inputs, key=lambda pair: pair[1].shape[1:])
        for batch in batched(same_shape, min(max_batch_size, MAX_BATCH_PIXELS[device.type] // shape.numel() or 1))
    )

    def process_batch(batch: tuple[tuple[T, Tensor], ...]) -> list[tuple[T, DetectorOutput]]:
        resized = [pixels for _, pixels in batch]
        outputs = predict_batch(detector, resized, score_threshold=score_threshold, max_detections=max_detections)
        return [
            (image, _rescale_output(output, pixels.shape[1:], image))
            for (image, pixels), output in zip(batch, outputs, strict=True)
        ]

    if detector.supports_parallel_batches and device.type == "cpu":
        return chain.from_iterable(BatchThreadPool(device).map(process_batch, batches))
    return chain.from_iterable(map(process_batch, batches))


def convert_to_records(detections: Detections, image: LazyImage, class_names: Sequence[str]) -> list[Detection]:
    """Return a public `Detection` for each of the `detections` that `predict_images` yielded for `image`.

    Boxes stay (x1, y1, x2, y2) in original pixels. `class_names` maps class indices to labels.
    """
    masks: Sequence[Rle | None] = encode_masks(detections, image) or [None] * len(detections)
    columns = (detections.class_indices.tolist(), detections.scores.tolist(), detections.boxes.tolist(), masks)
    return [
        Detection(class_names[class_index], score, tuple(box), mask)
        for class_index, score, box, mask in zip(*columns, strict=True)
    ]


def encode_masks(detections: Detections, image: LazyImage) -> list[Rle]:
    """Return an RLE at the size of `image` for each of `detections`, or an empty list if they have no masks.

    `detections` must be on the CPU, with boxes in the original pixels of `image`. Masks are pasted one at a time,
    because all masks of a large image would take gigabytes.
    """
    if detections.masks is None:
        return []
    pairs = zip(detections.masks[:, None], detections.boxes[:, None], strict=True)
    return [encode_mask(paste_masks_in_image(mask, box, (image.height, image.width))[0].numpy()) for mask, box in pairs]


def _merge_tile_outputs(
    detector: Detector, tile_outputs: Iterable[tuple[TileView, DetectorOutput]], max_detections: int
) -> DetectorOutput:
    detections = DetectionMerger(max_detections)
    proposals = ProposalMerger(detector.eval_proposal_limits[1]) if isinstance(detector, SupportsProposals) else None
    for view, output in tile_outputs:
        detections.add_tile(view.tile, output.detections)
        if proposals and output.proposals:
            proposals.add_tile(view.tile, output.proposals)
    return DetectorOutput(detections.merge_tiles(), proposals.merge_tiles() if proposals else None)


def _rescale_output(output: DetectorOutput, input_size: Sequence[int], image: LazyImage) -> DetectorOutput:
    def rescale_boxes(corners: Tensor) -> tuple[Tensor, Tensor]:
        boxes = Boxes(corners.to("cpu", copy=True))
        boxes.scale(image.width / input_size[1], image.height / input_size[0])
        boxes.clip((image.height, image.width))
        return boxes.tensor, boxes.nonempty()

    boxes, is_nonempty = rescale_boxes(output.detections.boxes)
    detections = replace(output.detections.to("cpu"), boxes=boxes)[is_nonempty]
    if output.proposals is None:
        return DetectorOutput(detections, None)
    boxes, is_nonempty = rescale_boxes(output.proposals.boxes)
    logits = output.proposals.objectness_logits.cpu()
    return DetectorOutput(detections, RegionProposals(boxes[is_nonempty], logits[is_nonempty]))
