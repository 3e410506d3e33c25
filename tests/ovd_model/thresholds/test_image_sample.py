import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ovd_model.data.training_set import BoxSet
from ovd_model.thresholds.image_sample import select_images


@given(st.integers(0, 1000), st.integers(0, 120))
def test_select_images_is_deterministic_and_covers_rare_classes(seed, max_count):
    generator = np.random.default_rng(seed)
    image_indices = np.sort(generator.integers(90, size=300))
    labels = generator.geometric(0.6, size=300)
    boxes = BoxSet(image_indices, np.zeros((300, 4)), labels)
    sample = select_images(boxes, np.arange(100), max_count)
    assert sample == sorted(set(sample)) == select_images(boxes, np.arange(100), max_count)
    assert len(sample) == min(max_count, 100)
    assert len(set(labels[np.isin(image_indices, sample)])) >= min(max_count, len(set(labels)))
