"""Compares a component's results with those recorded for its version in `OUTPUT_VERSIONS`."""

import os
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

from ovd.pipeline.cache.versions import OUTPUT_VERSIONS

DIRECTORY = Path(__file__).with_name("golden") / "outputs"


def make_block_image(size=(160, 112)):
    """An RGB image of colored 16-pixel squares, which depends on no font, codec or random generator."""
    rows, columns = np.indices(size[::-1]) // 16
    channels = [(rows * 67 + columns * 29) % 256, (rows * columns * 41) % 256, (columns * columns * 13 + rows) % 256]
    return Image.fromarray(np.stack(channels, axis=2).astype(np.uint8))


def assert_matches_golden(component, outputs, *, atol, rtol=0):
    """With OVD_RECORD_GOLDEN=1 a version that has no file gets one. An existing file is never rewritten."""
    actual = {name: np.ascontiguousarray(np.asarray(values), np.float32) for name, values in outputs.items()}
    path = DIRECTORY / f"{component}_v{OUTPUT_VERSIONS[component]}.safetensors"
    if os.environ.get("OVD_RECORD_GOLDEN") and not path.exists():
        save_file(actual, path)
    assert path.exists(), f"{path.name} is missing. Run this test with OVD_RECORD_GOLDEN=1 to record it."
    expected = load_file(path)
    message = f"The results changed. If that is intended, increase OUTPUT_VERSIONS['{component}']."
    assert actual.keys() == expected.keys(), message
    for name, values in actual.items():
        np.testing.assert_allclose(
            values, expected[name], atol=atol, rtol=rtol, err_msg=f"{name}: {message}", strict=True
        )
