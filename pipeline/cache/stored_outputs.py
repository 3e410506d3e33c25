"""Finds earlier versions of a stage's output directory: in the workspace, in DVC's cache and on its remote.

DVC deletes an output before its stage runs, so this is how a teammate who has only cloned or pulled reuses it.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

logger = logging.getLogger(__name__)

LOCK_NAME = "dvc.lock"

type FileReader = Callable[[str], bytes | None]  # from a path within the directory; None if there is no such file


def find_stored_directories(project: Path, directory: Path) -> Iterator[FileReader]:
    """Yield a reader for each stored version of the output `directory`, which is relative to `project`.

    The order is: the workspace, the version that `dvc.lock` names, the one that it names at git's HEAD, and those of
    DVC's local run cache, newest first. Call the readers inside `suppress_remote_errors`.
    """
    yield open_workspace_directory(project / directory)
    with suppress_remote_errors(directory):
        yield from _find_locked_directories(project, directory)
    with suppress_remote_errors(directory):
        yield from _find_run_cache_directories(project, directory)


def open_workspace_directory(directory: Path) -> FileReader:
    """Return a reader that maps a path relative to `directory` to the file's bytes, or to None if it is absent."""
    return lambda name: _read_local_file(directory / name)


@contextmanager
def suppress_remote_errors(directory: Path) -> Iterator[None]:
    """Suppress any exception in the context, and log it as one line that names the output `directory`.

    Each kind of remote has its own exception types, and none need stop a stage.
    """
    try:
        yield
    except Exception as error:
        logger.info(f"  Could not reuse a stored {directory} ({type(error).__name__}: {error}).")


def _find_locked_directories(project: Path, directory: Path) -> Iterator[FileReader]:
    if not (project / LOCK_NAME).exists():
        return
    from dvc.api import DVCFileSystem

    seen_locks = set()
    for revision in (None, "HEAD"):
        file_system = DVCFileSystem(str(project), rev=revision)
        lock = file_system.read_bytes(LOCK_NAME) if file_system.exists(LOCK_NAME) else b""
        if directory.as_posix().encode() in lock and lock not in seen_locks:
            seen_locks.add(lock)
            yield partial(_read_tracked_file, file_system, directory)


def _find_run_cache_directories(project: Path, directory: Path) -> Iterator[FileReader]:
    if not (project / ".dvc").is_dir():
        return
    from dvc.repo import Repo

    with Repo(str(project)) as repository:
        get_object_path = repository.cache.local.oid_to_path
        run_paths = list(Path(repository.stage_cache.cache_dir).glob("*/*/*"))
    seen_hashes = set()
    for run_path in sorted(run_paths, key=lambda path: -path.stat().st_mtime):
        text = run_path.read_text(encoding="utf-8")
        if directory.as_posix() not in text.partition("\nouts:")[2]:
            continue
        for output in YAML(typ="safe").load(text)["outs"]:
            if output["path"] == directory.as_posix() and output["md5"] not in seen_hashes:
                seen_hashes.add(output["md5"])
                file_index = json.loads(_read_local_file(Path(get_object_path(output["md5"]))) or b"[]")
                paths = {record["relpath"]: Path(get_object_path(record["md5"])) for record in file_index}
                yield partial(_read_cached_file, paths)


def _read_local_file(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _read_tracked_file(file_system: Any, directory: Path, name: str) -> bytes | None:
    path = (directory / name).as_posix()
    return bytes(file_system.read_bytes(path)) if file_system.exists(path) else None


def _read_cached_file(paths: Mapping[str, Path], name: str) -> bytes | None:
    return _read_local_file(paths[name]) if name in paths else None
