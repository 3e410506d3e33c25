"""The files that name a YOLO export's classes and declare its splits: `data.yaml`, class lists and `obj.data`."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from posixpath import basename, dirname

from ruamel.yaml import YAML, YAMLError

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.split_names import parse_split_name
from ovd.pipeline.datasets.export_record import MODEL_LABELED
from ovd.pipeline.datasets.label_files import read_head, read_lines, read_text
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.runtime.errors import InputError

MAX_YAML_BYTES = 1024**2  # that are searched for its keys
_CLASS_LIST_NAME = re.compile(r"(classes|class_?names|class_?list)\.txt|_darknet\.labels|.*\.names", re.IGNORECASE)
_POSSIBLE_LIST_NAME = re.compile(r"(_classes|names|labels|label_?map|labels?_?list)\.txt", re.IGNORECASE)
_TRAILING_ID = re.compile(r"(\D.*?)[\s:,;=]+(\d+)")
_NUMBERED_LINE = re.compile(r"(\d+)(\s*[:.),;=\t-]\s*|\s+)(\D.*)")

type ClassNames = dict[int, str]


@dataclass(eq=False)
class YoloConfig:
    file: str
    numberings: list[ClassNames]  # the ways in which the file can be read; the boxes' class ids choose among them
    splits: dict[str, list[str]] = field(default_factory=dict)  # directories, or files that list images
    base_path: str = ""  # which the splits are relative to
    has_keypoints: bool = False
    credits_model: bool = False
    is_certain: bool = True  # whether the file's name or keys show that it is about a data set

    def get_names(self, used_ids: Collection[int]) -> ClassNames:
        """Return the one numbering that names all `used_ids`, or the first if none does."""
        fitting = [names for names in self.numberings if names.keys() >= set(used_ids)] or self.numberings[:1]
        for class_id in sorted(used_ids) if fitting[1:] else ():
            if fitting[0][class_id] != fitting[1][class_id]:
                raise InputError(
                    f"{self.file}: class {class_id} could be '{fitting[0][class_id]}' or '{fitting[1][class_id]}', "
                    f"because of its blank or numbered lines. Write each line as `ID: name`, with the ids that the "
                    f"label files use."
                )
        return fitting[0]


def read_configs(index: FileIndex, problems: Problems) -> list[YoloConfig]:
    """Return a configuration for every file of `index` that names classes, YAML first.

    An uncertain one counts only if its directory has no certain one. Errors in the files are added to `problems`.
    """
    files = index.list_label_files(".yaml", ".yml")
    files += [file for file in index.list_label_files(".txt", ".names", ".labels") if is_class_list(index, file)]
    configs = []
    for file in files:
        with problems.collect_errors():
            config = (
                _read_yaml(index, file) if file.lower().endswith((".yaml", ".yml")) else _read_class_list(index, file)
            )
            configs += [config] if config else []
    nameless_configs = {dirname(config.file): config for config in configs if not config.numberings[0]}
    configs = [config for config in configs if config.numberings[0]]
    for config in configs:
        if (nameless := nameless_configs.get(dirname(config.file))) and not config.splits:
            config.splits = nameless.splits
            config.base_path = nameless.base_path
            index.parsed_files.add(nameless.file)
    certain_directories = {dirname(config.file) for config in configs if config.is_certain}
    return [config for config in configs if config.is_certain or dirname(config.file) not in certain_directories]


def is_class_list(index: FileIndex, file: str) -> bool:
    """Return whether `file`, a path in `index`, is named as a list of class names.

    For an ambiguous name such as `labels.txt`, the start of the file must also hold no image names or coordinates.
    """
    if _POSSIBLE_LIST_NAME.fullmatch(basename(file)):  # which may also list boxes or images
        return not re.search(r"(?i)\.(jpe?g|png)|\d[\s,.]+\d.*\d", read_head(index.root / file))
    return bool(_CLASS_LIST_NAME.fullmatch(basename(file)))


def _read_yaml(index: FileIndex, file: str) -> YoloConfig | None:
    """Return None for a file about something else. One that has splits and no `names` gets an empty numbering."""
    keys = set(re.findall(r"(?:^|[\r\n])[\"'{]*(\w+)[\"']?\s*:", read_head(index.root / file, MAX_YAML_BYTES)))
    is_named = file == index.only or basename(file).lower().startswith(("data", "class", "label"))
    is_certain = "names" in keys and (is_named or not keys.isdisjoint({"train", "val", "nc", "path"}))
    if not is_certain and keys != {"names"} and not {"train", "val"} <= keys:
        return None
    try:
        return _parse_yaml(index, file, is_certain)
    except InputError:
        if is_certain:
            index.parsed_files.add(file)
            raise
        return None


def _parse_yaml(index: FileIndex, file: str, is_certain: bool) -> YoloConfig:
    text = "\n".join(read_text(index.root / file).splitlines())
    try:
        document = YAML(typ="base").load(text)  # every value stays text, such as the classes `no` and `007`
        names = document.get("names", [])
        names = dict(enumerate(names)) if isinstance(names, list) else {int(key): names[key] for key in names}
        names = {class_id: names[class_id].strip() or str(class_id) for class_id in sorted(names)}
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{file}: `names` should list the classes, or map their ids to them.") from None
    splits = {
        split: list(map(str, paths if isinstance(paths, list) else [paths]))
        for key, paths in document.items()
        if (split := parse_split_name(key)) and paths not in ("", "null", "~")
    }
    base_path = str(document.get("path") or "")
    return YoloConfig(file, [names], splits, base_path, "kpt_shape" in document, MODEL_LABELED in text, is_certain)


def _read_class_list(index: FileIndex, file: str) -> YoloConfig:
    text = read_text(index.root / file).replace("\r\r\n", "\n").strip()
    config = YoloConfig(file, _list_numberings([line.strip() for line in text.splitlines()]))
    config.is_certain = not _POSSIBLE_LIST_NAME.fullmatch(basename(file))
    for sibling in index.list_directory(dirname(file)):
        if sibling.endswith(".data") and "names" in read_head(index.root / sibling):
            index.parsed_files.add(sibling)
            assignments = (line.partition("=") for line in read_lines(index.root / sibling))
            config.splits = {
                split: [path.strip()] for key, _, path in assignments if (split := parse_split_name(key.strip()))
            }
    return config


def _list_numberings(lines: list[str]) -> list[ClassNames]:
    """Some tools count a blank line as a class, and people number the lines from 0 or from 1."""
    names = list(filter(None, lines))
    if len(names) == 1 and re.search("[,;]", names[0]):
        return [dict(enumerate(name.strip() for name in re.split("[,;]", names[0]) if name.strip()))]
    trailing_ids = [(int(match[2]), match[1]) for match in map(_TRAILING_ID.fullmatch, names) if match]
    if [class_id for class_id, _ in trailing_ids] == list(range(len(names))) and len(
        {*dict(trailing_ids).values()}
    ) > 1:
        return [dict(trailing_ids)]
    matches = [match for match in map(_NUMBERED_LINE.fullmatch, names) if match]
    numbered = {int(match[1]): match[3] for match in matches}
    if len(set(numbered.values())) < len(names) or not names:
        return [{position: line for position, line in enumerate(lines) if line}, dict(enumerate(names))]
    numbered = dict(sorted(numbered.items()))
    if all(":" in match[2] for match in matches) or list(numbered) == list(range(len(names))):
        return [numbered]
    is_consecutive = list(numbered) == list(range(1, len(names) + 1))
    return [numbered, dict(enumerate(numbered.values() if is_consecutive else names))]
