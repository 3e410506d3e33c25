"""Walks a data directory once, through symbolic links, and records why it leaves a path out."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import join
from typing import NamedTuple

from ovd.pipeline.datasets.discovery import ignore_rules
from ovd.pipeline.datasets.discovery.paths import is_inside, is_selected, matches_pattern

MAX_DEPTH = 100
EXCLUDED = "ingest.exclude names it"
TOO_DEEP = f"nested in more than {MAX_DEPTH} directories"
NOT_UTF8 = "its name is not UTF-8; rename it"
UNREADABLE = "unreadable; check its permissions"
BROKEN_LINK = "a broken link or a special file"
LABELS_BESIDE_NO_MEDIA = f"it holds a {ignore_rules.NO_MEDIA_FILE} file beside possible labels; --include reads it"
FAULTS = {TOO_DEEP, NOT_UTF8, UNREADABLE, BROKEN_LINK}


@dataclass
class DirectoryTree:
    files: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # the reason for each path; a directory ends with "/"
    linked_directories: list[str] = field(default_factory=list)


class _Directory(NamedTuple):
    path: str
    real_ancestors: frozenset[str]
    sibling_names: Collection[str]
    reason: str | None  # for which it is ignored, apart from included paths in it


def walk_directory(
    root: Path, *, include: Sequence[str] = (), exclude: Sequence[str] = (), for_training: bool = True
) -> DirectoryTree:
    """Return the files under `root`, relative to it.

    `exclude` and `include` are cleaned path patterns. The first are left out, and the second are kept although a rule
    of `ignore_rules` would leave them out. Backups and other tools' output are left out only `for_training`.
    """
    tree = DirectoryTree()
    pending = [_Directory("", frozenset(map(str, root.resolve().parents)), (), None)]
    while pending:
        directory = pending.pop()
        real_path = os.path.realpath(root / directory.path)
        if real_path in directory.real_ancestors:
            tree.ignored[f"{directory.path}/"] = "a link to a directory above it"
            continue
        try:
            children = list(os.scandir(real_path))
        except OSError:
            tree.ignored[f"{directory.path}/"] = UNREADABLE
            continue
        names = {child.name for child in children}
        reason = directory.reason
        if directory.path and not reason and not is_selected(directory.path, include):
            if ignore_rules.NO_MEDIA_FILE in names:
                has_labels = for_training and any(
                    name.endswith((".xml", ".txt", ".json")) and name[0] != "." for name in names
                )
                reason = LABELS_BESIDE_NO_MEDIA if has_labels else f"it holds a {ignore_rules.NO_MEDIA_FILE} file"
            elif for_training:
                reason = ignore_rules.get_directory_reason(directory.path, names, directory.sibling_names)
        if reason and not _holds_included_path(directory.path, include):
            tree.ignored[f"{directory.path}/"] = reason
            continue
        if directory.path and (root / directory.path).is_symlink():
            tree.linked_directories.append(directory.path)
        for child in children:
            path = join(directory.path, child.name)
            is_directory = _is_directory(child)
            child_reason = (
                None if matches_pattern(path, include) else ignore_rules.get_system_reason(child.name) or reason
            )
            if fault := _get_fault(path, child, is_directory, exclude):
                tree.ignored[path.encode(errors="backslashreplace").decode() + "/" * is_directory] = fault
            elif is_directory:
                pending.append(_Directory(path, directory.real_ancestors | {real_path}, names, child_reason))
            elif child_reason:
                tree.ignored[path] = child_reason
            else:
                tree.files.append(path)
    tree.files.sort()
    return tree


def _is_directory(child: os.DirEntry[str]) -> bool:
    return os.path.isdir(child.path) if child.is_symlink() else child.is_dir()


def _get_fault(path: str, child: os.DirEntry[str], is_directory: bool, exclude: Sequence[str]) -> str | None:
    """Return a reason to ignore `path` that `include` does not override."""
    if matches_pattern(path, exclude):
        return EXCLUDED
    if not path.isprintable() and re.search("[\ud800-\udfff]", path):
        return NOT_UTF8
    if is_directory:
        return TOO_DEEP if path.count("/") >= MAX_DEPTH else None
    is_file = os.path.isfile(child.path) if child.is_symlink() else child.is_file()
    return None if is_file else BROKEN_LINK


def _holds_included_path(directory: str, include: Sequence[str]) -> bool:
    return any(is_inside(pattern, directory) for pattern in include)
