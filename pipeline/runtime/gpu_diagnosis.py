"""Explains why PyTorch cannot use this machine's NVIDIA GPU."""

import re
import warnings
from functools import cache
from pathlib import Path

import torch

from ovd.pipeline.runtime.environment import read_environment

PCI_DEVICES_DIRECTORY = Path("/sys/bus/pci/devices")
DEVICE_FILES_DIRECTORY = Path("/dev")
NVIDIA_VENDOR_ID = "0x10de"
DISPLAY_CONTROLLER_CLASS = "0x03"


@cache
def find_gpu_problem(device_index: int) -> str | None:
    """Return the reason why PyTorch cannot run on an NVIDIA GPU, as one line without a final period.

    Args:
        device_index: The CUDA device whose compute capability is checked.

    Returns:
        None if the GPU is usable, if the machine has none, or if `CUDA_VISIBLE_DEVICES` hides all of them.
    """
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own warnings take up to 20 lines
        if torch.cuda.is_available():
            return _check_compute_capability(device_index)
        if read_environment().cuda_visible_devices in ("", "-1") or not _has_nvidia_gpu():
            return None
        if torch.version.cuda is None:
            return f"torch {torch.__version__} is built without CUDA"
        try:
            torch.cuda.init()
        except RuntimeError as error:
            first_sentence = re.split(r"\.\s|\n", str(error))[0].rstrip(".")
            return f"torch {torch.__version__} cannot initialize CUDA {torch.version.cuda}: {first_sentence}"
    return None


def _check_compute_capability(device_index: int) -> str | None:
    compiled_capabilities = [int(digits) for digits in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if torch.version.hip or not compiled_capabilities or device_index >= torch.cuda.device_count():
        return None
    minimum_capability = divmod(min(compiled_capabilities), 10)
    capability = torch.cuda.get_device_capability(device_index)
    if capability >= minimum_capability:
        return None
    return (
        f"{torch.cuda.get_device_name(device_index)} has compute capability {capability[0]}.{capability[1]}, and "
        f"torch {torch.__version__} needs at least {minimum_capability[0]}.{minimum_capability[1]}"
    )


def _has_nvidia_gpu() -> bool:
    """Check the device files, which sandboxes without a PCI bus have, and the bus, which needs no driver."""
    if any(DEVICE_FILES_DIRECTORY.glob("nvidia[0-9]*")):
        return True
    try:
        return any(
            (device / "vendor").read_text().strip() == NVIDIA_VENDOR_ID
            and (device / "class").read_text().startswith(DISPLAY_CONTROLLER_CLASS)
            for device in PCI_DEVICES_DIRECTORY.iterdir()
        )
    except OSError:
        return False
