"""The splits that the names of directories and label files declare."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import chain
from posixpath import basename, dirname, splitext

from ovd.pipeline.datasets.discovery.paths import LABEL_DIRECTORIES

_SPLIT_WORD = r"(?:(?P<train>train(?:ing|val)?)|(?P<val>(?:mini)?val(?:id|idation)?|eval)|(?P<test>test(?:ing)?))\d*"
_SPLIT_IN_NAME = re.compile(rf"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z][a-z]))){_SPLIT_WORD}(?![a-z])", re.IGNORECASE)
_SPLIT_NAME = re.compile(rf"(?:obj_|autosplit_)?{_SPLIT_WORD}(?:[-_ ]?(?:set|data|images|list))?", re.IGNORECASE)
# Words that describe a label file and not what its images show.
_FILE_WORDS = re.compile(
    r"instances?|captions?|annotations?|annos?|labels?|coco|lvis|b?box(es)?|gt|split|set|data(set)?|dev|v|sub|human"
    r"|imagelabels|oidv|challenge|detection|objects?|images?|zhiyuan|objv|metadata|tags?"
)


def parse_split_name(name: str) -> str | None:
    """Return train, val or test if the whole of `name`, a directory's or a key's, denotes that split."""
    match = _SPLIT_NAME.fullmatch(name)
    return match.lastgroup if match else None


@lru_cache(maxsize=4096)
def get_directory_split(directory: str) -> str | None:
    """Return the split of the outermost component of `directory` that names one, or None.

    A name such as `training` or `pets_val` counts only if no component is a plain split name such as `train`.
    """
    names = directory.lower().split("/")
    plain_names = (name for name in names if name in ("train", "val", "valid", "validation", "test"))
    bare_names = (name for name in names if re.fullmatch(_SPLIT_WORD, name))
    other_names = (name for name in reversed(names) if parse_split_name(name))
    suffixes = (match[1] for name in names if (match := re.fullmatch(r".+[_-](train|val|valid|validation)", name)))
    return parse_split_name(next(chain(plain_names, bare_names, other_names, suffixes), ""))


def get_path_split(path: str) -> str | None:
    """Return the split (train, val or test) that the directory of the file `path` declares, or None."""
    return get_directory_split(dirname(path))


def remove_split_word(file_name: str) -> str:
    """Return `file_name` without its split words: `instances_train2017.json` gives `instances_.json`."""
    return _SPLIT_IN_NAME.sub("", file_name)


def get_label_file_split(label_file: str, label_files: Collection[str]) -> str | None:
    """Return the split that `label_file` declares by its name, or else by its directory, or None.

    A split word among other words, as in `covid_test_kits.json`, counts only if another of `label_files` has the same
    name with another split word. At the end of a name, `train` and `val` always count.
    """
    stem = splitext(basename(label_file))[0]
    matches = list(_SPLIT_IN_NAME.finditer(stem))
    if not matches:
        return get_path_split(label_file)
    match = matches[-1]
    words_before = _list_subject_words(stem[: match.start()])
    words_after = _list_subject_words(stem[match.end() :])
    if not words_after and (not words_before or match.lastgroup != "test"):
        return match.lastgroup
    for other_file in label_files:
        other_stem = splitext(basename(other_file))[0]
        if other_stem != stem and stem[: match.start()] + stem[match.end() :] in _list_templates(other_stem):
            return match.lastgroup
    return get_path_split(label_file)


def get_export_directory(label_file: str) -> str:
    """Return the root directory of the export that contains `label_file`.

    It is `a` for each of `a/annotations/x.json`, `a/valid/x.json` and `a/train/labels/x.txt`.
    """
    components = label_file.split("/")[:-1]
    label_indices = [index for index, name in enumerate(components) if name.lower() in LABEL_DIRECTORIES]
    if label_indices:
        components = components[: label_indices[-1]]
    while components and parse_split_name(components[-1]):
        components.pop()
    return "/".join(components)


def _list_subject_words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", text.lower()) if not _FILE_WORDS.fullmatch(word)]


def _list_templates(stem: str) -> list[str]:
    return [stem[: match.start()] + stem[match.end() :] for match in _SPLIT_IN_NAME.finditer(stem)]
