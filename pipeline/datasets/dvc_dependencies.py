"""Keeps the data paths among the `ingest` stage's dependencies in a project's `dvc.yaml`."""

from collections.abc import Sequence
from pathlib import Path
from posixpath import isabs
from typing import Any

from ovd.pipeline.config import editing

DVC_YAML = Path("dvc.yaml")
DATA_ROOT = "${paths.data}"


def is_data_dependency(dependency: Any) -> bool:
    """Return whether `dependency`, an entry of a stage's `deps`, is a string that starts with `DATA_ROOT`."""
    return isinstance(dependency, str) and dependency.startswith(DATA_ROOT)


def update_data_dependencies(paths: Sequence[str]) -> bool:
    """Make `ingest` depend on `paths`, relative to the data directory. Return whether that changed the file."""
    document = editing.load_document(DVC_YAML) if DVC_YAML.is_file() else {}
    dependencies = document.get("stages", {}).get("ingest", {}).get("deps", [])
    escaped_paths = (path.replace("${", r"\${") for path in paths if not isabs(path))
    expected = [f"{DATA_ROOT}/{path}" if path else DATA_ROOT for path in escaped_paths]
    if not dependencies or list(filter(is_data_dependency, dependencies)) == expected:
        return False
    dependencies[:] = [*expected, *(dependency for dependency in dependencies if not is_data_dependency(dependency))]
    DVC_YAML.write_text(editing.format_document(document), encoding="utf-8")
    return True
