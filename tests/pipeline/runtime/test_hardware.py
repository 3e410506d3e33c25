import pytest
import torch

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import detect_hardware
from ovd.pipeline.runtime.prefetch import get_worker_count


def test_detect_hardware_follows_environment(monkeypatch):
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    assert (detect_hardware().device.type, detect_hardware().dtype, detect_hardware().int8) == (
        "cpu",
        torch.float32,
        False,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("OVD_DEVICE", "gpu"), ("OVD_DEVICE", "cuda:99"), ("OVD_PRECISION", "half"), ("OVD_WORKERS", "0")],
)
def test_detect_hardware_reports_invalid_variable(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name):
        detect_hardware(), get_worker_count()


@pytest.mark.cuda
def test_detect_hardware_prefers_gpu(monkeypatch):
    monkeypatch.delenv("OVD_DEVICE", raising=False)
    assert detect_hardware().device.type == "cuda"
