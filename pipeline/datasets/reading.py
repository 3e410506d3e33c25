"""Reads a data directory: finds its sources, and then accounts for every other file."""

from pathlib import Path

from ovd.pipeline.config.schema import Ingest
from ovd.pipeline.datasets.corrections import mark_exported_images
from ovd.pipeline.datasets.discovery import leftovers
from ovd.pipeline.datasets.discovery.dependencies import list_dependencies
from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import (
    LABEL_DIRECTORIES,
    clean_path,
    is_selected,
    iterate_ancestors,
    matches_pattern,
)
from ovd.pipeline.datasets.empty_images import mark_background_images
from ovd.pipeline.datasets.formats.registry import READERS
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.protocols import is_benchmark
from ovd.pipeline.datasets.records import UNLABELED, AnnotationSource, Dataset
from ovd.pipeline.runtime.errors import InputError


def split_data_path(path: Path) -> tuple[Path, str | None]:
    """Return the data directory for `--data`, and the one label file in it if `path` is a file."""
    if path.is_dir():
        return path, None
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a directory of images, or an annotation file.")
    path = path.absolute()
    root = path.parents[1] if path.parent.name.lower() in LABEL_DIRECTORIES else path.parent
    return root, path.relative_to(root).as_posix()


def read_dataset(root: Path, config: Ingest, *, with_masks: bool = False) -> Dataset:
    """Return the data in `root` as its files state it. What is wrong with them goes into its `problems`.

    Args:
        root: The data directory.
        config: The `ingest` settings, of which those that select files apply.
        with_masks: Whether boxes keep their polygons or run lengths.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a directory. If the data has moved, run `ovd use --data PATH`.")
    if config.only and not (root / config.only).is_file():
        raise InputError(f"ingest.only: {root / config.only} does not exist.")
    problems = Problems()
    index = FileIndex(root, only=config.only, include=config.include, exclude=config.exclude)
    _warn_of_unmatched_patterns(index, problems, config)
    sources = [source for read in READERS for source in read(index, problems, with_masks=with_masks)]
    for source in sources:
        source.images = [image for image in source.images if not is_selected(image.path, index.exclude)]
        if not is_benchmark(source):
            _remove_repeated_boxes(source, problems)
    sources = _drop_empty_sources(index, sources)

    if not config.only:
        unlabeled_images = leftovers.list_unlabeled_images(index, sources)
        if not config.unlisted:
            index.ignored |= {
                image.path: "in no label file, and ingest.unlisted is false" for image in unlabeled_images
            }
        elif unlabeled_images:
            sources.append(AnnotationSource("no label file", UNLABELED, "", unlabeled_images))
    sources = mark_exported_images(index, problems, sources)
    mark_background_images(sources, problems, background=config.background, unfinished=config.unfinished)
    if not config.only:
        leftovers.ignore_unparsed_files(index, problems, sources)
    if not any(source.images for source in sources) and not problems.errors:
        noun = "labels" if config.only else "images" if config.unlisted else "labels (ingest.unlisted is false)"
        problems.errors.append(
            " ".join([f"{root / (config.only or '')} holds no {noun} that ovd reads.", *problems.warnings])
        )

    image_paths = {image.path for source in sources for image in source.images}
    ignored = {path: reason for path, reason in sorted(index.ignored.items()) if path not in image_paths}
    if config.only:
        ignored = {"*": f"every file that {config.only} does not name"}
    return Dataset(root, sources, problems, ignored, list_dependencies(index, image_paths | index.parsed_files))


def _warn_of_unmatched_patterns(index: FileIndex, problems: Problems, config: Ingest) -> None:
    for name, patterns in (("include", config.include), ("exclude", config.exclude)):
        paths = (
            {a for path in (*index.files, *index.ignored) for a in iterate_ancestors(path.rstrip("/"))}
            if patterns
            else ()
        )
        unmatched = [
            pattern for pattern in patterns if not any(matches_pattern(p, [clean_path(pattern)]) for p in paths)
        ]
        problems.add_warning(f"Entries of ingest.{name} that match no path in the data directory", unmatched)


def _remove_repeated_boxes(source: AnnotationSource, problems: Problems) -> None:
    repeat_count = 0
    for image in source.images:
        if len(image.boxes) > 1:
            distinct_boxes = list(dict.fromkeys(image.boxes))
            repeat_count += len(image.boxes) - len(distinct_boxes)
            image.boxes = distinct_boxes
    if repeat_count:
        problems.notes.append(f"{source.name} repeats {repeat_count} boxes exactly, and each counts once.")


def _drop_empty_sources(index: FileIndex, sources: list[AnnotationSource]) -> list[AnnotationSource]:
    """A class list without label files gives the classes only if nothing else does."""
    if not any(source.categories and source.images for source in sources):
        return sources
    for source in sources:
        if not source.images:
            index.ignore_file(source.name, "it labels no image that is read")
    return [source for source in sources if source.images]
