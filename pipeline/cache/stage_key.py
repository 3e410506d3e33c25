"""A digest of all that `dvc.yaml` says a stage depends on: its inputs, its code and its settings."""

import hashlib
import json
from collections.abc import Collection, Iterator
from functools import reduce
from pathlib import Path

from ovd.pipeline.config import dvc_file
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import distributed
from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards


def compute_stage_key(stage_name: str, settings: Settings, *, excluded: Collection[Path] = ()) -> str:
    """Return 16 hex digits that identify a stage's parameters, its dependencies and `OVD_PRECISION`.

    Args:
        stage_name: the stage's name in `dvc.yaml`.
        settings: provides the values of the parameters that the stage declares.
        excluded: data dependencies to omit from the key.

    Raises:
        InputError: if any hashed input differs between ranks.
    """
    declaration = dvc_file.read_stage_declarations()[stage_name]
    raw_settings = settings.model_dump(mode="json")
    inputs: dict[str, object] = {
        key: reduce(dict.__getitem__, key.split("."), raw_settings) for key in declaration["params"]
    }
    inputs |= dvc_file.hash_code_files(declaration["deps"])
    for dependency in declaration["deps"]:
        if not dvc_file.is_code_dependency(dependency) and Path(dependency) not in excluded:
            inputs |= {file.as_posix(): compute_sha256(file) for file in _list_hashed_files(Path(dependency))}
    inputs["OVD_PRECISION"] = read_environment().precision or ""
    for rank_inputs in distributed.all_gather_object(inputs):
        differing = [name for name in sorted(inputs | rank_inputs) if inputs.get(name) != rank_inputs.get(name)]
        if differing:
            raise InputError(f"The machines differ in {differing[0]}. Check out one commit on all, and `dvc pull`.")
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def _list_hashed_files(path: Path) -> Iterator[Path]:
    if (path / shards.INDEX).exists():  # which holds the checksum of every shard
        yield path / shards.INDEX
    else:
        yield from dvc_file.list_files(path)
