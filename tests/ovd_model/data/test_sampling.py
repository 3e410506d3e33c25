from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.images.decoding import ImageInfo
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.data.sampling import BatchSource, sample_micro_batches

IMAGES = [ImageInfo(Path(), str(index), "", *((4, 3) if index % 3 else (3, 4)), True) for index in range(60)]
BOX = BatchSource("box", np.arange(24), 2, ShortestEdgeResizer(800, 1333))
IMAGE = BatchSource("image", np.arange(20, 60), 8, ShortestEdgeResizer(400, 667))


@given(seed=st.integers(0, 1000), micro_batch_count=st.integers(1, 8))
def test_sample_micro_batches_yields_one_source_and_orientation(seed, micro_batch_count):
    for spec in islice(sample_micro_batches([BOX, IMAGE], IMAGES, micro_batch_count=micro_batch_count, seed=seed), 30):
        assert len(spec.image_indices) == spec.source.batch_size
        assert set(spec.image_indices) <= set(spec.source.image_indices)
        assert len({IMAGES[image].width for image in spec.image_indices}) == 1


def test_sample_micro_batches_mixes_kinds_independently():
    kinds = np.array(
        [
            spec.source is BOX
            for spec in islice(sample_micro_batches([BOX, IMAGE], IMAGES, micro_batch_count=2, seed=0), 8000)
        ]
    )
    assert kinds.mean() == pytest.approx(0.5, abs=0.02)
    assert (kinds[0::2] == kinds[1::2]).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("micro_batch_count", [1, 3])
def test_sample_micro_batches_iterates_epochs_for_one_source(micro_batch_count):
    seen = Counter(
        image
        for spec in islice(sample_micro_batches([BOX], IMAGES, micro_batch_count=micro_batch_count, seed=0), 1200)
        for image in spec.image_indices
    )
    assert seen.keys() == set(range(24)) and all(98 <= count <= 102 for count in seen.values())


def test_sample_micro_batches_is_determined_by_the_seed():
    first, again, other = (
        list(islice(sample_micro_batches([BOX, IMAGE], IMAGES, micro_batch_count=2, seed=seed), 20))
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert len({spec.seed for spec in first}) == 20
