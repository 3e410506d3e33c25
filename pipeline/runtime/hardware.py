"""Where and in what precision models run. Read from the environment, so that it changes no cache key."""

import logging
from dataclasses import dataclass
from functools import cache

import torch

from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.gpu_diagnosis import find_gpu_problem

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    int8: bool = False  # whether the teachers may run some layers in it

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}"


def detect_hardware() -> Hardware:
    """Select the GPU if there is one, and bf16 and int8 where native. `OVD_DEVICE` and `OVD_PRECISION` override."""
    environment = read_environment()
    name = environment.device or _select_default_device()
    device = torch.device(f"cuda:{environment.local_rank or 0}" if name == "cuda" else name)
    gpu_problem = find_gpu_problem(device.index) if device.type == "cuda" else None
    if gpu_problem:
        raise InputError(f"OVD_DEVICE is {device}, but {gpu_problem}.")
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise InputError(f"OVD_DEVICE is {device}, but PyTorch sees {torch.cuda.device_count()} GPUs.")
    if environment.precision:
        return Hardware(device, environment.precision)
    int8 = device.type == "cpu" and torch.cpu._is_vnni_supported()
    return Hardware(device, "bf16" if has_bf16(device) else "fp32", int8)


@cache
def _select_default_device() -> str:
    """Return "cuda" if PyTorch can use a GPU, else "cpu". Cached, so that a process warns only once."""
    gpu_problem = find_gpu_problem(read_environment().local_rank or 0)
    if gpu_problem:
        logging.getLogger(__name__).warning(
            "ovd: running on the CPU although there is a GPU: %s. See docs/install.md, or set OVD_DEVICE=cpu.",
            gpu_problem,
        )
        return "cpu"
    return "cuda" if torch.cuda.is_available() else "cpu"


def select_detector_hardware() -> Hardware:
    """Like `detect_hardware`, but fp16 on a GPU with tensor cores and no bf16. Teachers are untested in fp16."""
    hardware = detect_hardware()
    is_default_fp32 = hardware.precision == "fp32" and not read_environment().precision
    if is_default_fp32 and hardware.device.type == "cuda" and torch.cuda.get_device_capability(hardware.device)[0] == 7:
        return Hardware(hardware.device, "fp16")
    return hardware


def pin_memory(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` in page-locked memory if `device` is a GPU, so that it can be copied asynchronously."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # or the thread would open the first GPU
        return tensor.pin_memory()


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bf16 natively: CUDA compute capability 8.0 or later, AVX-512 BF16 or AMX."""
    # PyTorch's public checks also accept emulated bf16, which is slower than fp32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
