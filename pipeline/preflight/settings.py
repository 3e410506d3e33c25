"""Checks that take no time, made before anything that does."""

import re
from pathlib import Path

from ovd.pipeline.config import reader
from ovd.pipeline.config.extra_losses import find_loss_file
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError, format_bullets
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers.weight_settings import (
    get_backbone_weights,
    get_clip_weights,
    get_proposer_weights,
    get_start_weights,
)

LOCK = Path("dvc.lock")
QUICKLY_HASHED_BYTES = 10_000_000


def load_checked_settings(*, hash_files: bool = False) -> Settings:
    """Load `params.yaml`, and raise one `InputError` that names every unusable file.

    Args:
        hash_files: also verify weight files of `QUICKLY_HASHED_BYTES` or more, which takes seconds.
    """
    settings = reader.load_settings(layout.PARAMS)
    for name in settings.train_final.extra_losses:
        find_loss_file(name)
    validate_outputs_outside(settings.paths.data, layout.DATA)
    problems = []
    if not settings.paths.data.exists():
        problems.append(f"paths.data: {settings.paths.data} does not exist. Set it with `ovd use --data PATH`.")
    for weights in (get_proposer_weights, get_clip_weights, get_backbone_weights, get_start_weights):
        try:
            _check_weights(weights(settings), hash_files)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(format_bullets(f"{layout.PARAMS} names files that cannot be used yet:", problems))
    return settings


def validate_outputs_outside(data_path: Path, output_path: Path) -> None:
    """Raise `InputError` if `output_path` is inside the directory `data_path`."""
    if data_path.is_dir() and output_path.resolve().is_relative_to(data_path.resolve()):
        raise InputError(
            f"{output_path.resolve()} is inside your data, {data_path}, where ovd writes nothing. Keep the two apart."
        )


def _check_weights(weights: Weights, hash_files: bool) -> None:
    """DVC sees only the hash setting, so it would notice neither a wrong file nor a missing one until it is needed."""
    if weights.file is None:
        return
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", str(weights.name)):
        weights.verify_file()
    elif weights.file.is_file():
        if hash_files or weights.file.stat().st_size < QUICKLY_HASHED_BYTES:
            weights.verify_file()
    elif not (LOCK.exists() and str(weights.name) in LOCK.read_text(encoding="utf-8")):
        weights.verify_file()  # someone who can pull what it made does not need it
