"""A frozen encoder's output for each image, kept on disk for later epochs, stages and experiments.

A file is named by a hash of the encoder's weights, output version and precision, and of the pixels.
"""

import hashlib
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ovd.pipeline.cache.file_store import FileStore
from ovd.pipeline.cache.keys import compute_cache_key
from ovd.pipeline.cache.versions import get_output_version
from ovd.pipeline.runtime import distributed, layout
from ovd.pipeline.runtime.environment import BYTES_PER_GB, read_environment
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector
from ovd_model.core.registry import get_architecture


def enable_feature_cache(detector: Detector, config: ModelConfig) -> Detector:
    """Attach the project's feature cache to `detector`, if the architecture in `config` has a frozen encoder.

    Returns `detector`, which is modified in place.
    """
    attach_feature_store = get_architecture(config.architecture_name).attach_feature_store
    if attach_feature_store:
        attach_feature_store(detector, _open_project_cache)
    return detector


def _open_project_cache(encoder_identity: list[Any]) -> "FeatureCache":
    return FeatureCache(
        layout.resolve_in_project(layout.FEATURES),
        compute_cache_key([*encoder_identity, get_output_version("features")]),
        max_bytes=read_environment().feature_cache_gb * BYTES_PER_GB,
        writer_count=distributed.get_world_size(),
    )


class FeatureCache:
    """A `FeatureStore` on disk. The arguments other than `encoder_key` are those of `FileStore`."""

    def __init__(self, directory: Path, encoder_key: str, *, max_bytes: float, writer_count: int = 1) -> None:
        self.encoder_key = encoder_key.encode()
        self.store = FileStore(directory, max_bytes=max_bytes, writer_count=writer_count)

    def get(self, image: Tensor) -> dict[str, Tensor] | None:
        """Return the tensors stored for the [3, H, W] uint8 CPU `image`, or None if its file is absent or truncated."""
        try:
            return load(self.store.read_file(self._get_file_name(image)))
        except SafetensorError:  # absent or truncated
            return None

    def put(self, image: Tensor, tensors: dict[str, Tensor]) -> None:
        """Store the encoder's output `tensors`, by name, for the [3, H, W] uint8 CPU `image`."""
        file_bytes = save({name: tensor.clone() for name, tensor in tensors.items()})
        self.store.write_file(self._get_file_name(image), file_bytes)

    def _get_file_name(self, image: Tensor) -> str:
        digest = hashlib.sha256(self.encoder_key + str(list(image.shape)).encode())
        digest.update(image.permute(1, 2, 0).contiguous().numpy())
        return f"{digest.hexdigest()[:32]}.safetensors"
