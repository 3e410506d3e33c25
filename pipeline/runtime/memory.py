"""Out-of-memory errors for users, and the allocator settings of long-running processes."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ovd.pipeline.runtime.errors import InputError

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


@contextmanager
def translate_out_of_memory(remedy: str) -> Iterator[None]:
    """Turn a CPU or GPU allocation failure into an `InputError` that ends with the sentence `remedy`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(f"The GPU is out of memory. {remedy}") from None
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise InputError(f"The machine is out of memory. {remedy}") from None
        raise


def keep_freed_memory() -> None:
    """Stop glibc from returning large freed blocks to the kernel, which would zero their pages in every step."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
