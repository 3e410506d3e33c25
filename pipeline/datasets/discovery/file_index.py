"""The files of a data directory, indexed for the readers, and the account of which were parsed or ignored."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, join

from ovd.pipeline.datasets.discovery import ignore_rules
from ovd.pipeline.datasets.discovery.paths import (
    IMAGE_SUFFIXES,
    clean_path,
    fold_path,
    get_stem,
    get_suffix,
    is_selected,
    iterate_ancestors,
)
from ovd.pipeline.datasets.discovery.split_names import get_export_directory
from ovd.pipeline.datasets.discovery.walking import walk_directory


class FileIndex:
    def __init__(
        self, root: Path, *, only: str | None = None, include: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> None:
        """Walk `root`. The other arguments are the `ingest` settings of those names."""
        self.root = root
        self.only = only
        self.include = [*map(clean_path, include), *filter(None, [only])]
        self.exclude = list(map(clean_path, exclude))
        tree = walk_directory(root, include=self.include, exclude=self.exclude)
        self.ignored = tree.ignored
        self.linked_directories = tree.linked_directories
        self.images = [path for path in tree.files if get_suffix(path) in IMAGE_SUFFIXES]
        self.files = set(tree.files)
        self.parsed_files: set[str] = set()  # those that belong to a source
        self.declared_splits: dict[str, str] = {}  # of images, labeled or not, by configuration files and lists
        self._images_by_stem: dict[str, list[str]] = defaultdict(list)
        for image in self.images:
            self._images_by_stem[get_stem(image)].append(image)
        for file in self.files.difference(self.images):
            if self._is_backup(file):
                self.ignore_file(file, ignore_rules.BACKUP)

    def ignore_file(self, file: str, reason: str) -> None:
        """Remove `file`, a path relative to `root`, from `files`, and record `reason` for it in `ignored`."""
        self.files.discard(file)
        self.ignored[file] = reason

    def list_files(self, *suffixes: str) -> list[str]:
        """Return the sorted paths of the files with one of `suffixes`, which are lowercase and include the dot."""
        return sorted(path for path in self.files if get_suffix(path) in suffixes)

    def list_label_files(self, *suffixes: str) -> list[str]:
        """Return the files that may start a source: all with one of `suffixes`, or only `ingest.only`."""
        if self.only:
            return [self.only] if get_suffix(self.only) in suffixes else []
        return self.list_files(*suffixes)

    def list_directory(self, directory: str) -> list[str]:
        """Return the files other than images that lie directly in `directory`, whatever its case."""
        return [file for file in self._files_by_directory.get(fold_path(directory), ()) if file in self.files]

    def list_images(self, directory: str) -> list[str]:
        """Return the images at any depth under `directory`."""
        return _slice_directory(self.images, directory)

    def find_file(self, path: str) -> str | None:
        """Return `path` as the disk spells it, if there is such a file."""
        return path if path in self.files else self._files_by_folded_path.get(fold_path(path))

    def find_image_directory(self, path: str) -> str | None:
        """Return `path` as the disk spells it, if there are images at any depth under it."""
        return path if path in self._image_directories else self._image_directories_by_folded_path.get(fold_path(path))

    def find_images_under_name(self, directory_name: str, stem: str, directory: str) -> list[str]:
        """Return the images of `find_images(stem, directory)` whose parent is named `directory_name`, in any case."""
        return _slice_directory(self._images_by_parent_name.get((fold_path(directory_name), stem), []), directory)

    def find_numbered_images(self, numeric_stem: int) -> list[str]:
        """Return the images whose stem is `numeric_stem`, with or without leading zeros."""
        return self._images_by_numeric_stem.get(numeric_stem, [])

    def find_images(self, stem: str, directory: str = "") -> list[str]:
        """Return the images of that `stem` at any depth under `directory`."""
        return _slice_directory(self._images_by_stem.get(stem, []), directory)

    def find_images_in(self, directory: str, stem: str) -> list[str]:
        """Return the images of that `stem` that lie directly in `directory`, whatever its case."""
        return self._images_by_folded_stem_path.get(join(fold_path(directory), stem), [])

    def get_search_directory(self, label_file: str) -> str:
        """Return the nearest directory at or above the export of `label_file` with an image at any depth, or ""."""
        directories = iterate_ancestors(get_export_directory(label_file))
        return next((directory for directory in directories if directory in self._image_directories), "")

    def is_derived_image(self, image: str) -> bool:
        """Return whether `image` is a mask or a rendering of another image here, and `ingest.include` omits it."""
        source_stem = ignore_rules.get_source_stem(image)
        if source_stem is None or is_selected(image, self.include):
            return False
        for directory in iterate_ancestors(dirname(image)):
            candidates = self.find_images(source_stem, directory)
            candidates = candidates[:8] + candidates[-8:]  # thousands of directories may repeat one name
            if any(ignore_rules.is_derived_from(image, candidate) for candidate in candidates):
                return True
        return False

    def _is_backup(self, file: str) -> bool:
        original_name = ignore_rules.get_original_name(basename(file))
        if original_name is None or is_selected(file, self.include) or get_stem(file) in self._images_by_stem:
            return False
        return join(dirname(file), original_name) in self.files

    @cached_property
    def _files_by_folded_path(self) -> dict[str, str]:
        return {fold_path(path): path for path in sorted(self.files)}

    @cached_property
    def _files_by_directory(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in sorted(self.files.difference(self.images)):
            files[fold_path(dirname(path))].append(path)
        return files

    @cached_property
    def _images_by_folded_stem_path(self) -> dict[str, list[str]]:
        images = defaultdict(list)
        for path in self.images:
            images[join(fold_path(dirname(path)), get_stem(path))].append(path)
        return images

    @cached_property
    def _image_directories(self) -> set[str]:
        return {ancestor for directory in set(map(dirname, self.images)) for ancestor in iterate_ancestors(directory)}

    @cached_property
    def _image_directories_by_folded_path(self) -> dict[str, str]:
        return {fold_path(path): path for path in sorted(self._image_directories)}

    @cached_property
    def _images_by_parent_name(self) -> dict[tuple[str, str], list[str]]:
        images = defaultdict(list)
        for path in self.images:
            images[fold_path(basename(dirname(path))), get_stem(path)].append(path)
        return images

    @cached_property
    def _images_by_numeric_stem(self) -> dict[int, list[str]]:
        images: dict[int, list[str]] = defaultdict(list)
        for stem, paths in self._images_by_stem.items():
            if stem.isdecimal():
                images[int(stem)] += paths
        return images


def _slice_directory(sorted_paths: list[str], directory: str) -> list[str]:
    if not directory:
        return sorted_paths
    start = bisect_left(sorted_paths, f"{directory}/")
    stop = bisect_left(sorted_paths, f"{directory}0", start)  # "0" follows "/"
    return sorted_paths[start:stop]
