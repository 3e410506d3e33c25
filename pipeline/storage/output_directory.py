"""Replaces the files that a command wrote into a user's directory, and no others."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.errors import InputError, format_bullets

INDEX_NAME = ".ovd-outputs.json"
MAX_LISTED_CONFLICTS = 10

type FileHashes = dict[str, list[str]]  # POSIX path in the directory: the SHA-256 of each version that ovd wrote


class OutputDirectory:
    """A directory whose index file lists what ovd wrote. A file is generated while it has a hash that is listed.

    Args:
        path: The directory. It need not exist.
        unindexed_files: Generated files that the index does not list, by their SHA-256.

    Raises:
        InputError: If `path` is not a directory, or its index cannot be parsed.
    """

    def __init__(self, path: Path, unindexed_files: Mapping[str, str] | None = None) -> None:
        if not path.is_dir() and (path.exists() or path.is_symlink()):
            raise InputError(f"{path} is not a directory. Choose another --out.")
        self.path = path
        self._hashes = {name: [file_hash] for name, file_hash in (unindexed_files or {}).items()} | _read_index(path)

    def is_generated(self, name: str) -> bool:
        """Return whether the file at the relative path `name` was written by ovd and is unchanged."""
        path = self.path / name
        if name not in self._hashes or path.is_symlink() or not path.is_file() or self._find_blocking_parent(name):
            return False
        return compute_sha256(path) in self._hashes[name]

    def validate_targets(self, names: Collection[str]) -> None:
        """Raise an InputError if writing the relative paths `names` would replace anything but generated files."""
        conflicts = set()
        for name in names:
            path = self.path / name
            blocking_parent = self._find_blocking_parent(name)
            if blocking_parent:
                conflicts.add(f"{blocking_parent}: a file or a symbolic link, where a directory is needed")
            elif (path.exists() or path.is_symlink()) and not self.is_generated(name):
                reason = "changed since ovd wrote it" if name in self._hashes else "ovd did not write it"
                conflicts.add(f"{path}: {reason}")
        if conflicts:
            title = f"Writing to {self.path} would replace {len(conflicts)} of your files."
            raise InputError(
                format_bullets(f"{title} Move them, or choose another --out:", sorted(conflicts)[:MAX_LISTED_CONFLICTS])
            )

    @contextmanager
    def replace_outputs(self) -> Iterator[Path]:
        """Yield an empty staging directory, whose files replace all generated files if the block succeeds."""
        existed = self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            staging = TemporaryDirectory(dir=self.path, prefix=".unfinished-")
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}. Choose another --out.") from None
        try:
            with staging:
                yield Path(staging.name)
                self._commit(Path(staging.name))
        finally:
            if not existed:
                with suppress(OSError):
                    self.path.rmdir()  # succeeds only if nothing was written

    def _commit(self, staging_directory: Path) -> None:
        temporary_files = sorted(path for path in staging_directory.rglob("*") if path.is_file())
        new_hashes = {
            path.relative_to(staging_directory).as_posix(): [compute_sha256(path)] for path in temporary_files
        }
        self.validate_targets(new_hashes)  # the user may have edited a file during the run
        # Both versions are indexed first, so that the next run recognizes every file after an interruption.
        all_names = self._hashes | new_hashes
        self._write_index(
            {name: self._hashes.get(name, []) + new_hashes.get(name, []) for name in all_names}, staging_directory
        )
        for name in _sort_markers_first(new_hashes):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).replace(self.path / name)
        for name in reversed(_sort_markers_first(self._hashes.keys() - new_hashes.keys())):
            if self.is_generated(name):
                self._delete_file(name)
        self._write_index(new_hashes, staging_directory)
        self._hashes = new_hashes

    def _write_index(self, hashes: FileHashes, staging_directory: Path) -> None:
        temporary_index = staging_directory / INDEX_NAME
        temporary_index.write_text(json.dumps({"sha256": hashes}, indent=1) + "\n", encoding="utf-8")
        temporary_index.replace(self.path / INDEX_NAME)

    def _delete_file(self, name: str) -> None:
        """Also delete the parent directories that become empty."""
        (self.path / name).unlink()
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (self.path / parent).rmdir()

    def _find_blocking_parent(self, name: str) -> Path | None:
        parents = (self.path / parent for parent in PurePosixPath(name).parents[:-1])
        return next((parent for parent in parents if parent.is_symlink() or parent.is_file()), None)


def _read_index(directory: Path) -> FileHashes:
    path = directory / INDEX_NAME
    if not path.exists():
        return {}
    try:
        hashes = {name: list(versions) for name, versions in json.loads(path.read_bytes())["sha256"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path}, the list of the files that ovd wrote there, is damaged. Delete it, or choose another --out."
        ) from None
    return {name: versions for name, versions in hashes.items() if _is_inside_directory(PurePosixPath(name))}


def _sort_markers_first(names: Collection[str]) -> list[str]:
    """A hidden file such as `.nomedia` describes its directory, so it must exist as long as the other files do."""
    return sorted(names, key=lambda name: (not PurePosixPath(name).name.startswith("."), name))


def _is_inside_directory(path: PurePosixPath) -> bool:
    return not path.is_absolute() and ".." not in path.parts
