"""The paths on which `ingest` depends, as few as DVC needs to notice every edit."""

from collections import Counter
from collections.abc import Collection
from posixpath import dirname

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import is_inside, iterate_ancestors

MAX_LISTED_FILES = 2000  # of one directory; DVC takes milliseconds for each dependency


def list_dependencies(index: FileIndex, used_files: Collection[str]) -> list[str]:
    """Return the sorted paths on which `ingest` depends, relative to the data directory of `index`, which is "".

    With `ingest.only` they cover `used_files` and little else. DVC does not descend into a linked directory, so each
    one under a listed directory is listed too.
    """
    used_files = [file for file in used_files if file in index.files or (index.root / file).is_file()]
    external_files = [file for file in used_files if file.startswith(("../", "/"))]
    paths = _cover_files(index, set(used_files).difference(external_files)) if index.only else {""}
    links = {link for link in index.linked_directories if any(is_inside(link, path) for path in paths)}
    return sorted(paths | links | set(map(dirname, external_files)))


def _cover_files(index: FileIndex, files: set[str]) -> set[str]:
    """Return the outermost directories whose files are nearly all among `files`, and the remaining files."""
    used_counts = _count_by_ancestor(files)
    total_counts = _count_by_ancestor(index.files)
    direct_counts = Counter(map(dirname, files))
    directories_with_ignored = {
        ancestor for path in index.ignored if path.endswith("/") for ancestor in _list_parents(path)
    }

    def is_covering(directory: str) -> bool:
        if direct_counts[directory] > MAX_LISTED_FILES:
            return True
        if not directory or directory in directories_with_ignored:
            return False
        return used_counts[directory] >= 0.9 * total_counts[directory]

    covers = {
        directory: next(filter(is_covering, reversed(list(iterate_ancestors(directory)))), None)
        for directory in direct_counts
    }
    return {file if (cover := covers[dirname(file)]) is None else cover for file in files}


def _list_parents(path: str) -> list[str]:
    return list(iterate_ancestors(dirname(path.rstrip("/"))))


def _count_by_ancestor(files: Collection[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for directory, count in Counter(map(dirname, files)).items():
        counts.update(dict.fromkeys(iterate_ancestors(directory), count))
    return counts
