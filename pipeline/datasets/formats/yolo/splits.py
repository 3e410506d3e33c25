"""The splits that a YOLO configuration declares. Its paths are often another machine's, so their ends are matched."""

from posixpath import dirname, join

from ovd.pipeline.datasets.discovery.declared_splits import SplitMembers, read_split_list
from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.paths import clean_path
from ovd.pipeline.datasets.discovery.split_names import parse_split_name
from ovd.pipeline.datasets.formats.yolo.configs import YoloConfig
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import ImageRecord


def read_split_members(
    index: FileIndex, problems: Problems, config: YoloConfig, images: list[ImageRecord]
) -> tuple[SplitMembers, set[str]]:
    """Resolve the splits of a YOLO configuration to image paths.

    Args:
        index: The files of the data directory.
        problems: Receives a warning for each train or val path that is missing or ambiguous.
        config: The configuration, whose `splits` name directories or files that list images.
        images: The records against which the entries of those lists are matched.

    Returns:
        The image paths of each split, and those among them that a list names one by one.
    """
    declared_paths = {
        declared_path for declared_paths in config.splits.values() for declared_path in map(clean_path, declared_paths)
    }
    paths = {declared_path: _resolve_declared_path(index, config, declared_path) for declared_path in declared_paths}
    resolved_paths = list(paths.values())
    members: SplitMembers = {}
    listed_images: set[str] = set()
    for split, split_paths in config.splits.items():
        members[split] = set()
        for declared_path in map(clean_path, split_paths):
            path = paths[declared_path]
            if path is None or resolved_paths.count(path) > 1:  # two entries that differ cannot mean one directory
                if split != "test":
                    full_path = clean_path(join(config.base_path, declared_path))
                    problems.warnings.append(
                        f"{config.file} has '{full_path}' as its {split} split, which is not there."
                    )
            elif path in index.files:
                list_members = read_split_list(index, problems, path, images)
                members[split] |= list_members
                listed_images |= list_members
            else:
                members[split].update(index.list_images(path))
    return members, listed_images


def _resolve_declared_path(index: FileIndex, config: YoloConfig, declared_path: str) -> str | None:
    """Return the longest end of the entry that exists beside the configuration, if that keeps the split's name."""
    full_path = clean_path(join(config.base_path.replace("\\", "/"), declared_path))
    components = [name for name in full_path.split("/") if name not in ("", "..")]
    if not declared_path and not components:
        return dirname(config.file)
    last_start = len(components) - 1
    if len(components) > 1 and parse_split_name(components[-2]) and not parse_split_name(components[-1]):
        last_start -= 1
    tails = [join(dirname(config.file), *components[start:]) for start in range(last_start + 1)]
    if config.base_path.startswith(".."):
        tails.insert(0, clean_path(join(dirname(config.file), full_path)))
    return next(filter(None, (index.find_file(tail) or index.find_image_directory(tail) for tail in tails)), None)
