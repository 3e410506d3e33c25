"""Runs any proposer on the tiles of an image, and pools the candidates that the tiles report."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import torch
from PIL import Image

from ovd.pipeline.images.tiling import Tile, compute_tiles
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.teachers.proposer import Candidates, Proposals, Proposer
from ovd.pipeline.teachers.protocols import ANY_OBJECT


class TiledProposer:
    """A `Proposer` whose input is the decoded image. One with a single tile gets the wrapped proposer's own result.

    Otherwise each query keeps only its best candidates, so that memory and the cost of NMS stay bounded.

    Args:
        proposer: runs on each tile.
        tile_size: the side of the finest tiles, in pixels.
        batch_size: the number of tiles in a call of `proposer`.
        get_pre_nms_count: maps an image's tile count to the number of candidates that a query keeps.
        keep_above: a label also keeps every further candidate that scores above this.
    """

    def __init__(
        self,
        proposer: Proposer,
        tile_size: int,
        *,
        batch_size: int,
        get_pre_nms_count: Callable[[int], int],
        keep_above: float | None = None,
    ) -> None:
        self.proposer = proposer
        self.tile_size = tile_size
        self.batch_size = batch_size
        self.get_pre_nms_count = get_pre_nms_count
        self.keep_above = keep_above
        self.precision = proposer.precision

    def prepare(self, image: Image.Image) -> Image.Image:
        """Return the RGB `image` itself. Its tiles are prepared a batch at a time, because together they are larger."""
        return image

    def propose(self, inputs: Sequence[Image.Image], labels: Sequence[Sequence[str]]) -> list[Proposals]:
        """Return the proposals for each image of `inputs` and its `labels`, where the whole image spans 0 to 1."""
        return [self._propose_for_image(image, names) for image, names in zip(inputs, labels, strict=True)]

    def _propose_for_image(self, image: Image.Image, names: Sequence[str]) -> Proposals:
        tiles = compute_tiles(*image.size, self.tile_size)
        if len(tiles) == 1:
            return self.proposer.propose([self.proposer.prepare(image)], [names])[0]

        count = self.get_pre_nms_count(len(tiles))
        pooled: dict[str, Candidates] = defaultdict(lambda: Candidates(torch.empty(0, 4), torch.empty(0)))
        for tile, proposals in zip(tiles, self._propose_for_tiles(image, tiles, names), strict=True):
            for query, candidates in {ANY_OBJECT: proposals.objects, **proposals.named}.items():
                reported = _select_reported_candidates(candidates, tile, image.size)
                keep_above = None if query == ANY_OBJECT else self.keep_above
                pooled[query] = _merge_best_candidates(pooled[query], reported, count, keep_above)
        return Proposals(pooled[ANY_OBJECT], {name: pooled[name] for name in names})

    def _propose_for_tiles(self, image: Image.Image, tiles: list[Tile], names: Sequence[str]) -> Iterator[Proposals]:
        inputs = prefetch(lambda tile: self.proposer.prepare(image.crop(tile.box)), tiles, threads=self.batch_size)
        for batch in batched(inputs, self.batch_size):
            yield from self.proposer.propose(batch, [names] * len(batch))


def _select_reported_candidates(candidates: Candidates, tile: Tile, image_size: tuple[int, int]) -> Candidates:
    """The boxes of `candidates` span `tile` from 0 to 1, and those of the result span the image."""
    boxes = candidates.boxes.float() * torch.tensor(tile.size * 2) + torch.tensor(tile.box[:2] * 2)
    is_reported = torch.from_numpy(tile.find_reported_boxes(boxes.numpy()))
    return Candidates(boxes[is_reported] / torch.tensor(image_size * 2), candidates.scores.float()[is_reported])


def _merge_best_candidates(first: Candidates, second: Candidates, count: int, keep_above: float | None) -> Candidates:
    boxes = torch.cat([first.boxes, second.boxes])
    scores = torch.cat([first.scores, second.scores])
    if keep_above is not None:
        count = max(count, int((scores.double() > keep_above).sum()))
    kept = scores.argsort(descending=True, stable=True)[:count]
    return Candidates(boxes[kept], scores[kept])
