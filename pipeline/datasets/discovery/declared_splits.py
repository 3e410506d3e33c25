"""Splits that the user declared in a configuration file or in lists of images. They are used exactly."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from posixpath import basename, dirname, join, splitext

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.image_lookup import locate_images
from ovd.pipeline.datasets.discovery.paths import (
    IMAGE_SUFFIXES,
    clean_path,
    fold_path,
    get_stem,
    get_suffix,
    is_selected,
)
from ovd.pipeline.datasets.discovery.split_names import get_label_file_split, parse_split_name
from ovd.pipeline.datasets.label_files import read_head, read_lines
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import UNUSED, ImageRecord
from ovd.pipeline.runtime.errors import InputError

LIST_DIRECTORIES = ("ImageSets/Main", "", "ImageSets", "splits", "images", "ImageSets/Segmentation")
_LIST_LINE = re.compile(r"(?im)[^,\n]+\.(jpe?g|png|webp|bmp)(,[^,\n]+\.(xml|txt))?\s*$")

type SplitMembers = dict[str, set[str]]  # the image paths of train, val and test


def find_split_lists(index: FileIndex, directory: str) -> dict[str, list[str]]:
    """Return the paths of list files such as `val.txt` by split, relative to `index.root`.

    They come from the first of `LIST_DIRECTORIES` under `directory` that has any; otherwise the result is empty.
    """
    for name in LIST_DIRECTORIES:
        files = [
            file
            for file in index.list_directory(clean_path(join(directory, name)))
            if get_suffix(file) in (".txt", ".csv")
        ]
        lists = defaultdict(list)
        for file in files:
            if get_suffix(file) == ".txt" and (split := parse_split_name(get_stem(file))):
                lists[split].append(file)
        for file in () if lists else files:
            split = get_label_file_split(basename(file), ())
            if split and _LIST_LINE.match(read_head(index.root / file).lstrip()):
                lists[split].append(file)
        if lists:
            if "val" not in lists:  # `train.txt` then tells which images of `trainval.txt` train
                lists["train"] = [file for file in lists["train"] if get_stem(file) != "trainval"] or lists["train"]
            return lists
    return {}


def read_split_list(index: FileIndex, problems: Problems, file: str, images: Sequence[ImageRecord]) -> set[str]:
    """Return the image paths that a split list names, as paths or as stems.

    Args:
        index: resolves the listed paths, and records `file` as parsed.
        problems: receives errors for missing images and a warning for unmatched stems.
        file: the `.txt` or `.csv` list, relative to `index.root`.
        images: the records against which stems are matched.
    """
    index.parsed_files.add(file)
    listed_names = [line for line in read_lines(index.root / file) if not line.startswith("#")]
    if get_suffix(file) == ".csv":
        listed_names = [listed_name.partition(",")[0] for listed_name in listed_names]
    file_names = [listed_name for listed_name in listed_names if get_suffix(listed_name) in IMAGE_SUFFIXES]
    if not file_names:
        return _match_stems(problems, file, listed_names, images)
    paths = locate_images(index, file, file_names, [dirname(file), join(dirname(file), "images")])
    paths = [path for path in paths if not is_selected(path, index.exclude)]
    problems.errors += [f"{path}: missing, though {file} lists it" for path in paths if path not in index.files]
    return set(paths)


def apply_split_lists(index: FileIndex, problems: Problems, export_directory: str, images: list[ImageRecord]) -> None:
    """Set the split of `images` from the lists of their export, or from lists just above it that name some of them.

    Args:
        index: the data set's files; records the parsed lists and declared splits.
        problems: receives the errors, warnings and notes, except those from reading the parent directory's lists.
        export_directory: the export's directory, relative to `index.root`.
        images: the export's records, which are modified in place.
    """
    lists = find_split_lists(index, export_directory)
    list_problems = problems
    if not lists and export_directory:
        lists = find_split_lists(index, dirname(export_directory))
        list_problems = Problems()  # they may be another export's
    members = {
        split: {path for file in files for path in read_split_list(index, list_problems, file, images)}
        for split, files in lists.items()
    }
    if list_problems is not problems and not any(image.path in paths for paths in members.values() for image in images):
        return
    if "train" in members and "val" in members and any(get_stem(file) == "trainval" for file in lists["train"]):
        members["train"] -= members["val"]
    list_names = " and ".join(file for files in lists.values() for file in files)
    apply_split_members(index, problems, list_names, members, images)


def apply_split_members(
    index: FileIndex, problems: Problems, declared_by: str, members: Mapping[str, set[str]], images: list[ImageRecord]
) -> None:
    """Set the split of `images` to the one that holds them. Beside a declared training split, the others are unused.

    Args:
        index: its `declared_splits` is updated.
        problems: receives the warnings and notes about overlapping splits and unused images.
        declared_by: names the declaring files in messages.
        members: the image paths by split. For a path in several splits, val takes precedence, then test. A val split
            equal to the train split is ignored.
        images: the records, which are modified in place.
    """
    train_paths = members.get("train", set())
    val_paths = members.get("val", set())
    if train_paths and train_paths == val_paths:
        problems.notes.append(f"{declared_by} validates on its training images, so that is taken as no split.")
        members = {**members, "val": set()}
    else:
        title = f"Images in both splits of {declared_by}, which are not trained on"
        problems.add_warning(title, sorted(train_paths & val_paths))
    splits = {path: split for split in ("train", "test", "val") for path in members.get(split, ())}
    index.declared_splits |= splits
    unused_count = 0
    for image in images:
        if image.path in splits:
            image.split = splits[image.path]
        elif image.split in ("val", "test") and not members.get(image.split):
            continue  # its directory names a split about which the declaration is silent
        elif train_paths or (image.split == "val" and val_paths):
            image.split = UNUSED
            unused_count += 1
    if unused_count:
        problems.notes.append(f"{unused_count} labeled images are in no split of {declared_by}, and are not used.")


def _match_stems(problems: Problems, file: str, listed_names: Sequence[str], images: Sequence[ImageRecord]) -> set[str]:
    paths_by_tail = defaultdict(list)
    for image in images:
        for tail in _list_tails(splitext(image.path)[0]):
            paths_by_tail[tail].append(image.path)
    members = set()
    unmatched_names = []
    for listed_name in listed_names:
        tails = [
            *_list_tails(listed_name),
            *_list_tails(splitext(listed_name.split()[0])[0]),
        ]  # a flag may follow the name
        paths = next((paths_by_tail[tail] for tail in tails if tail in paths_by_tail), [])
        if len(paths) > 1:
            raise InputError(f"{file}: '{listed_name}' could be {paths[0]} or {paths[1]}. Write its directory too.")
        members.update(paths)
        if not paths:
            unmatched_names.append(listed_name)
    problems.add_warning(f"Entries of {file} that name no labeled image", unmatched_names)
    return members


def _list_tails(path: str) -> list[str]:
    components = fold_path(clean_path(path)).split("/")
    return ["/".join(components[start:]) for start in range(len(components))]
