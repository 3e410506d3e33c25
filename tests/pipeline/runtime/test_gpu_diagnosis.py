import pytest
import torch

from ovd.pipeline.runtime import gpu_diagnosis, hardware
from ovd.pipeline.runtime.errors import InputError

NVIDIA_GPU = ("0x10de", "0x030200")
NVIDIA_BRIDGE = ("0x10de", "0x068000")
INTEL_GPU = ("0x8086", "0x030000")


def clear_caches():
    gpu_diagnosis.find_gpu_problem.cache_clear()
    hardware._select_default_device.cache_clear()


@pytest.fixture(autouse=True)
def mock_old_driver(monkeypatch, tmp_path):
    """A CUDA build of torch that cannot initialize, on a machine whose devices are listed in `tmp_path`."""

    def raise_driver_error():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update it.\nMore")

    for name in ("OVD_DEVICE", "CUDA_VISIBLE_DEVICES", "LOCAL_RANK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(gpu_diagnosis, "PCI_DEVICES_DIRECTORY", tmp_path / "pci")
    monkeypatch.setattr(gpu_diagnosis, "DEVICE_FILES_DIRECTORY", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raise_driver_error)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    clear_caches()
    yield
    clear_caches()


def add_pci_device(vendor_id, class_id):
    directory = gpu_diagnosis.PCI_DEVICES_DIRECTORY / "0000:01:00.0"
    directory.mkdir(parents=True)
    (directory / "vendor").write_text(f"{vendor_id}\n")
    (directory / "class").write_text(f"{class_id}\n")


def test_detect_warns_once_in_one_line_for_old_driver(caplog):
    add_pci_device(*NVIDIA_GPU)
    assert [hardware.detect_hardware().device.type for _ in range(2)] == ["cpu", "cpu"]
    [message] = caplog.messages
    assert "CUDA 13.2: The NVIDIA driver on your system is too old (found version 12040). See" in message
    assert "\n" not in message


def test_detect_warns_for_cpu_build(monkeypatch, tmp_path, caplog):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(torch.version, "cuda", None)
    assert hardware.detect_hardware().device.type == "cpu"
    assert "is built without CUDA" in caplog.text


@pytest.mark.parametrize(
    ("pci_device", "variables"),
    [
        (None, {}),
        (INTEL_GPU, {}),
        (NVIDIA_BRIDGE, {}),
        (NVIDIA_GPU, {"CUDA_VISIBLE_DEVICES": ""}),
        (NVIDIA_GPU, {"OVD_DEVICE": "cpu"}),
    ],
)
def test_detect_is_silent_without_gpu_or_with_cpu_requested(monkeypatch, caplog, pci_device, variables):
    if pci_device:
        add_pci_device(*pci_device)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert hardware.detect_hardware().device.type == "cpu"
    assert caplog.messages == []


def test_detect_raises_with_reason_when_cuda_is_requested(monkeypatch):
    add_pci_device(*NVIDIA_GPU)
    monkeypatch.setenv("OVD_DEVICE", "cuda")
    with pytest.raises(InputError, match=r"OVD_DEVICE is cuda:0, but .* too old"):
        hardware.detect_hardware()


@pytest.mark.parametrize(("capability", "expected_device"), [((7, 0), "cpu"), ((7, 5), "cuda"), ((12, 1), "cuda")])
def test_detect_uses_cpu_below_minimum_compute_capability(monkeypatch, caplog, capability, expected_device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Test GPU")
    assert hardware.detect_hardware().device.type == expected_device
    assert ("needs at least 7.5" in caplog.text) == (expected_device == "cpu")
