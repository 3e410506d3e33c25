"""Opens a pickle from elsewhere without running its code: only containers and NumPy arrays come out.

A torch tensor comes out as an array too.
"""

import argparse
import codecs
import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from ovd.pipeline.runtime.errors import InputError

_STORAGE_DTYPES = {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Int": "<i4", "Long": "<i8", "Byte": "u1"}


class _StorageUnpickler(pickle.Unpickler):
    """Reads a storage's type as a NumPy dtype, and refuses any other global."""

    def find_class(self, module: str, name: str) -> np.dtype:
        if module != "torch" or name.removesuffix("Storage") not in _STORAGE_DTYPES:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return np.dtype(_STORAGE_DTYPES[name.removesuffix("Storage")])

    def persistent_load(self, storage_id: tuple[Any, ...]) -> Any:
        return storage_id[1]


def _load_storage(storage_bytes: bytes) -> np.ndarray:
    """A pickled tensor nests a file in torch's legacy format, which `torch.load` no longer opens safely.

    It has five pickles (magic number, protocol, system, storage, keys), an int64 element count, and the elements.
    """
    file = io.BytesIO(storage_bytes)
    *_, dtype, _ = (_StorageUnpickler(file).load() for _ in range(5))
    element_count = int.from_bytes(file.read(8), "little")
    return np.frombuffer(file.read(), dtype, element_count).copy()


def _rebuild_tensor(
    storage: np.ndarray, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any
) -> np.ndarray:
    step = storage.itemsize  # NumPy refuses a view that reaches outside its buffer
    return np.ndarray(size, storage.dtype, storage, offset * step, [n * step for n in stride])


ALLOWED = {
    "torch.storage._load_from_bytes": _load_storage,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "numpy._core.numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    "numpy._core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
    "numpy._core.multiarray.scalar": np.float32(0).__reduce__()[0],
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}".replace("numpy.core.", "numpy._core.")  # its name before NumPy 2
        if qualified_name not in ALLOWED:
            raise pickle.UnpicklingError(f"it would run {qualified_name}")
        return ALLOWED[qualified_name]


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Return the state dict under `model` in the torch file at `path`, on the CPU, without running its code."""
    import torch

    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # the training options in MAVL's checkpoint
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError):
        raise InputError(f"{path} is damaged, or holds more than plain weights, so it was not opened.") from None
    if not isinstance(checkpoint, dict) or not isinstance(weights := checkpoint.get("model"), dict):
        raise InputError(f"{path} has no weights under `model`.")
    return weights


def load_pickle(path: Path) -> Any:
    """Return the content of the pickle file at `path`. Any type outside `ALLOWED` raises `InputError`."""
    try:
        with path.open("rb") as file:
            return _RestrictedUnpickler(file, encoding="latin1").load()
    except (
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise InputError(f"{path} is not a pickle of plain data: {str(error).splitlines()[0][:200]}") from None
