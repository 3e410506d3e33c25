import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("OVD_TEST_DATA")
    if not directory:
        pytest.skip("needs real images: set OVD_TEST_DATA")
    return Path(directory)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def hardware(request, monkeypatch):
    """Each device, in the precision that ovd picks for it."""
    from ovd.pipeline.runtime.hardware import detect_hardware

    monkeypatch.setenv("OVD_DEVICE", request.param)
    return detect_hardware()
