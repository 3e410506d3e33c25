"""Presents the tiles of large images to a detector as images, and merges the outputs for one image's tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from PIL.Image import Image

from ovd.pipeline.images.tiling import Tile, compute_tiles
from ovd.pipeline.runtime.prefetch import prefetch
from ovd_model.core.structures import Detections, RegionProposals
from ovd_model.layers.nms import NMS_IOU_THRESHOLD, select_top_k_after_nms

if TYPE_CHECKING:
    from ovd_model.inference.prediction import LazyImage

DECODING_THREAD_COUNT = 2  # few, because each decoded image is large and lasts for many batches
PROPOSAL_IOU_THRESHOLD = 0.7  # that of an RPN
PRE_NMS_FACTOR = 8  # boxes that enter NMS for each that may leave it; an object lies in about 4 tiles at most


@dataclass(frozen=True)
class TileView:
    """A `LazyImage` of one `tile` of `decoded_image`. Views with one `image_index` share the decoded pixels."""

    image_index: int
    decoded_image: Image
    tile: Tile

    @property
    def width(self) -> int:
        return self.tile.size[0]

    @property
    def height(self) -> int:
        return self.tile.size[1]

    def open(self) -> Image:
        """Return the tile's pixels."""
        return self.decoded_image.crop(self.tile.box)


def iterate_tile_views(images: Sequence["LazyImage"], tile_size: int | None) -> Iterator[TileView]:
    """Decode each of `images` once, and yield its tiles for `tile_size` pixels, image by image."""
    decoded_images = prefetch(lambda image: image.open(), images, threads=DECODING_THREAD_COUNT)
    for image_index, decoded_image in enumerate(decoded_images):
        for tile in compute_tiles(*decoded_image.size, tile_size):
            yield TileView(image_index, decoded_image, tile)


class DetectionMerger:
    """Merges the detections of one image's tiles, in memory that does not grow with the tile count.

    Args:
        max_count: the maximum number of merged detections.
        iou_threshold: the IoU above which the lower-scoring of two boxes of one class is suppressed.
    """

    def __init__(self, max_count: int, iou_threshold: float = NMS_IOU_THRESHOLD) -> None:
        self.max_count = max_count
        self.iou_threshold = iou_threshold
        self._chunks: list[Detections] = []

    def add_tile(self, tile: Tile, detections: Detections) -> None:
        """Add those of `detections`, on the CPU and in the pixels of `tile`, that the tile reports."""
        boxes = detections.boxes + torch.tensor(tile.box[:2] * 2)
        is_reported = torch.from_numpy(tile.find_reported_boxes(boxes.numpy()))
        self._chunks.append(replace(detections, boxes=boxes)[is_reported])  # masks are relative to their boxes
        if sum(map(len, self._chunks)) > 2 * PRE_NMS_FACTOR * self.max_count:
            self._chunks = [self._select_candidates()]

    def merge_tiles(self) -> Detections:
        """Return the detections that survive NMS, in the image's pixels and by descending score."""
        candidates = self._select_candidates()
        scores = candidates.scores.float()
        kept = select_top_k_after_nms(
            candidates.boxes, scores, candidates.class_indices, iou_threshold=self.iou_threshold, k=self.max_count
        )
        return candidates[kept]

    def _select_candidates(self) -> Detections:
        names = [name for name, column in vars(self._chunks[0]).items() if column is not None]
        detections = Detections(**{name: torch.cat([getattr(chunk, name) for chunk in self._chunks]) for name in names})
        return detections[detections.scores.argsort(descending=True, stable=True)[: PRE_NMS_FACTOR * self.max_count]]


class ProposalMerger:
    """Merges the class-agnostic proposals of one image's tiles into at most `max_count`."""

    def __init__(self, max_count: int) -> None:
        self._merger = DetectionMerger(max_count, PROPOSAL_IOU_THRESHOLD)

    def add_tile(self, tile: Tile, proposals: RegionProposals) -> None:
        """Add those of `proposals`, on the CPU and in the pixels of `tile`, that the tile reports."""
        class_indices = torch.zeros(len(proposals.boxes), dtype=torch.int64)
        self._merger.add_tile(tile, Detections(proposals.boxes, proposals.objectness_logits, class_indices))

    def merge_tiles(self) -> RegionProposals:
        """Return the proposals that survive NMS, in the image's pixels and by descending objectness."""
        merged = self._merger.merge_tiles()
        return RegionProposals(merged.boxes, merged.scores)
