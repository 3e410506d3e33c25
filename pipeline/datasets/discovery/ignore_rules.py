"""Recognizes what is neither a label nor a training image: system files, other tools' output, backups and masks."""

import re
from collections.abc import Collection
from posixpath import basename, dirname, splitext

from ovd.pipeline.datasets.discovery.paths import IMAGE_DIRECTORIES, LABEL_DIRECTORIES, get_stem, get_suffix
from ovd.pipeline.datasets.discovery.split_names import parse_split_name

NO_MEDIA_FILE = ".nomedia"  # a directory that holds this file is ignored
TOOL_OUTPUT = "the output of another tool"
BACKUP = "a backup"
MASK = "a segmentation mask or a rendering of another image"

_SYSTEM_NAMES = {"__macosx", "@eadir", "#recycle", "$recycle.bin", "system volume information", "lost+found"}
_SYSTEM_NAMES |= {"node_modules", "__pycache__", "site-packages", "thumbs.db", "desktop.ini"}
_TRACKER_DIRECTORIES = {"wandb", "mlruns", "lightning_logs", "work_dirs", "dvclive", "tensorboard"}
_RUN_DIRECTORY = re.compile(r"detect|segment|pose|obb|classify|track|(train|val|test|predict|exp)(-seg|-cls)?\d*")
_RUN_FILE = re.compile(r"(args|opt)\.yaml|last_checkpoint|events\.out\.tfevents\..*|confusion_matrix\.png")
_DATA_DIRECTORIES = {"images", "jpegimages", "annotations", "train", "val", "valid"}
_BACKUP_MARKER = re.compile(
    r"^(copy|backup)( of |_)|[ _.-]+\(?(copy|kopie|copie|copia|backup|bak|bkp|orig)\b\)?[ _()\d-]*$", re.IGNORECASE
)
_MASK_WORD = r"masks?|seg|segmentations?(class|object)?(aug|png|visualization)?|segs|trimaps?|gt|gtfine|ground_?truths?"
_RENDERING_WORD = r"vis|viz|visuali[sz]ations?|overlays?|preds?|predictions?|detections|drawn|thumbs|thumbnails?"
_DERIVED_NAME = re.compile(
    rf"(^|[ _.-]|(?=masks$))({_MASK_WORD}|{_RENDERING_WORD}|panoptic|labelids)($|[ _.-])", re.IGNORECASE
)


def get_system_reason(name: str) -> str | None:
    """Return why a file or directory of that name belongs to the operating system or an editor, if it does."""
    if name.startswith("."):
        return "hidden"
    if name.lower() in _SYSTEM_NAMES or name.startswith("~$"):
        return "a system file"
    return None


def get_directory_reason(path: str, child_names: Collection[str], sibling_names: Collection[str]) -> str | None:
    """Return why a directory is ignored, or None to read it.

    Args:
        path: The path of the directory, with forward slashes.
        child_names: The names of its entries.
        sibling_names: The names of the entries beside it, among which the original of a backup is searched for.
    """
    name = basename(path)
    if "pyvenv.cfg" in child_names:
        return "a Python environment"
    if name.lower() in _TRACKER_DIRECTORIES or (name == "runs" and any(map(_RUN_DIRECTORY.fullmatch, child_names))):
        return TOOL_OUTPUT
    is_run = basename(dirname(path)) == "runs" and not {"labels", "weights", "crops"}.isdisjoint(child_names)
    if (is_run or any(map(_RUN_FILE.fullmatch, child_names))) and _DATA_DIRECTORIES.isdisjoint(
        map(str.lower, child_names)
    ):
        return TOOL_OUTPUT
    original_name = _BACKUP_MARKER.sub("", name)
    if name.lower() in ("backup", "backups", "bak") or (original_name != name and original_name in sibling_names):
        return BACKUP
    return None


def get_original_name(file_name: str) -> str | None:
    """Return the name of the file of which `file_name` is a backup, or None if it has no backup marker.

    Both `labels - Copy.json` and `labels.json.bak` give `labels.json`.
    """
    stem, suffix = splitext(file_name)
    if suffix.lower() in (".bak", ".orig", ".old", ".backup") or file_name.endswith("~"):
        return file_name[:-1] if file_name.endswith("~") else stem
    original_stem = _BACKUP_MARKER.sub("", stem)
    if suffix.lower() in (".txt", ".xml"):  # a second download of a whole export may be the newer one
        original_stem = re.sub(r" \(\d+\)$", "", original_stem)
    return original_stem + suffix if original_stem != stem else None


def get_source_stem(image: str) -> str | None:
    """Return the stem of the image from which `image` derives, if its name or its directory's marks it as derived."""
    stem = get_stem(image)
    marker = _DERIVED_NAME.search(stem)
    if marker and marker.start():
        return stem[: marker.start()]
    if marker and stem[marker.end() :]:
        return stem[marker.end() :] if _is_lossless(image) else None
    directory_names = dirname(image).split("/")
    if any(map(_DERIVED_NAME.search, directory_names)):
        return stem
    return stem if _is_lossless(image) and not LABEL_DIRECTORIES.isdisjoint(map(str.lower, directory_names)) else None


def is_derived_from(image: str, source_image: str) -> bool:
    """Return whether `image`, for which `get_source_stem` gave the stem of `source_image`, is its mask or rendering.

    Directories that both have, such as `face-mask-data/`, do not count. Nor is `mask/1.png` a mask of `no_mask/1.png`.
    """
    if get_stem(image) != get_stem(source_image):
        return True
    names = set(dirname(image).lower().split("/"))
    source_names = set(dirname(source_image).lower().split("/"))
    if any("mask" in name for name in source_names - names):
        return False
    # A JPEG may be a sibling class's image, unless the other lies where a data set keeps its images.
    parent_name = basename(dirname(source_image)).lower()
    if not _is_lossless(image) and not (
        source_names <= names | {""} or parent_name in IMAGE_DIRECTORIES or parse_split_name(parent_name)
    ):
        return False
    return _has_derived_name(names - source_names) and not _has_derived_name(source_names - names)


def _is_lossless(image: str) -> bool:
    return get_suffix(image) not in (".jpg", ".jpeg")


def _has_derived_name(directory_names: set[str]) -> bool:
    return any(_DERIVED_NAME.search(name) or name in LABEL_DIRECTORIES for name in directory_names)
