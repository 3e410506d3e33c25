"""Which images make each micro-batch. No pixel is read here, so resuming can replay the sequence cheaply.

Each micro-batch index of a step has its own stream of images, as each of the authors' 8 GPUs had.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Literal

import numpy as np

from ovd.pipeline.images.decoding import ImageInfo
from ovd_model.core.resizing import Resizer

type BatchKind = Literal["box", "image"]


@dataclass(frozen=True, eq=False)
class BatchSource:
    """The images that one kind of micro-batch is drawn from, and their augmentation."""

    kind: BatchKind
    image_indices: np.ndarray
    batch_size: int
    resizer: Resizer
    flip: bool = True
    jitter: Sequence[Resizer] = ()  # if any, each image gets a random one in place of `resizer`
    repeat_factors: np.ndarray | None = None  # for every image of the training set, its mean count in an epoch
    zoom: tuple[float, float] | None = None  # with `tile_size`, the arguments of `sample_windows`
    tile_size: int | None = None

    @property
    def is_cropped(self) -> bool:
        """Whether a random window of each image is shown in place of the whole."""
        return bool(self.zoom or self.tile_size)


@dataclass(frozen=True)
class MicroBatchSpec:
    source: BatchSource
    image_indices: list[int]
    seed: int  # of this micro-batch's augmentation and RoI sampling


type _ImageStream = Iterator[tuple[BatchSource, int]]


def sample_micro_batches(
    sources: Sequence[BatchSource], images: Sequence[ImageInfo], *, micro_batch_count: int, seed: int
) -> Iterator[MicroBatchSpec]:
    """Yield micro-batch specs endlessly, each from one source and with images of one orientation.

    Args:
        sources: a single source is shuffled in epochs; several are sampled with replacement.
        images: all training images, which the sources index. Only their sizes are read.
        micro_batch_count: the number of micro-batches in each step.
        seed: determines the order of the images and the seed of each micro-batch.
    """
    index_iterators = [
        _sample_epochs(sources[0], seed, index, micro_batch_count)
        if len(sources) == 1
        else _sample_mixture(sources, seed, index)
        for index in range(micro_batch_count)
    ]
    batch_iterators = [_group_by_orientation(stream, images) for stream in index_iterators]
    for index in count():
        source, image_indices = next(batch_iterators[index % micro_batch_count])
        yield MicroBatchSpec(source, image_indices, int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))


def _sample_epochs(source: BatchSource, seed: int, micro_batch_index: int, micro_batch_count: int) -> _ImageStream:
    """Shuffle each epoch without replacement, and yield this micro-batch index's shard of it."""
    rng = np.random.default_rng(seed)

    def repeat_images() -> np.ndarray:
        if source.repeat_factors is None:
            return source.image_indices
        counts = source.repeat_factors[source.image_indices] + rng.random(len(source.image_indices))
        return source.image_indices.repeat(counts.astype(int))

    epochs = ((source, index) for _ in count() for index in rng.permutation(repeat_images()).tolist())
    return islice(epochs, micro_batch_index, None, micro_batch_count)


def _sample_mixture(sources: Sequence[BatchSource], seed: int, micro_batch_index: int) -> _ImageStream:
    """Sample independently. Weighting a source by its batch size makes each kind of micro-batch equally frequent."""
    rng = np.random.default_rng([seed, micro_batch_index])
    weighted_sources = [source for source in sources for _ in range(source.batch_size)]
    cumulative_weights = {
        source: source.repeat_factors[source.image_indices].cumsum()
        for source in sources
        if source.repeat_factors is not None
    }
    while True:
        source = weighted_sources[rng.integers(len(weighted_sources))]
        weights = cumulative_weights.get(source)
        if weights is None:
            yield source, int(source.image_indices[rng.integers(len(source.image_indices))])
        else:
            yield source, int(source.image_indices[weights.searchsorted(rng.random() * weights[-1])])


def _group_by_orientation(stream: _ImageStream, images: Sequence[ImageInfo]) -> Iterator[tuple[BatchSource, list[int]]]:
    """A micro-batch has one source, and is all landscape or all portrait, so that little of it is padding."""
    buckets: defaultdict[tuple[BatchSource, bool], list[int]] = defaultdict(list)
    for source, index in stream:
        key = (source, images[index].width > images[index].height)
        buckets[key].append(index)
        if len(buckets[key]) == source.batch_size:
            yield source, buckets.pop(key)
