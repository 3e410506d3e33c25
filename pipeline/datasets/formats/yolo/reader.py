"""Assembles YOLO sources: each directory of label files, with the nearest file that names its classes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename, dirname, join

from ovd.pipeline.datasets.discovery import sidecars
from ovd.pipeline.datasets.discovery.declared_splits import apply_split_lists, apply_split_members
from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.discovery.ignore_rules import TOOL_OUTPUT
from ovd.pipeline.datasets.discovery.paths import clean_path, get_stem, is_inside, is_selected, iterate_ancestors
from ovd.pipeline.datasets.discovery.split_names import get_export_directory, get_path_split, parse_split_name
from ovd.pipeline.datasets.formats.yolo import lines
from ovd.pipeline.datasets.formats.yolo.configs import YoloConfig, is_class_list, read_configs
from ovd.pipeline.datasets.formats.yolo.splits import read_split_members
from ovd.pipeline.datasets.label_files import read_head, read_text
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, ImageRecord
from ovd.pipeline.runtime.errors import InputError

FORMAT = "YOLO"


class _ConfigTree:
    """Finds the configurations that apply to a directory of label files."""

    def __init__(self, configs: Sequence[YoloConfig]) -> None:
        self._by_directory = defaultdict(list)
        self._by_export = defaultdict(list)
        for config in configs:
            self._by_directory[dirname(config.file)].append(config)
            if config.base_path.startswith(".."):  # such as config/data.yaml
                self._by_export[clean_path(join(dirname(config.file), config.base_path))].append(config)
            self._by_export[get_export_directory(config.file)].append(config)

    def find_configs(self, directory: str) -> list[YoloConfig]:
        """Return those in and above `directory`, the nearest first; failing those, the others of its export."""
        configs = [config for path in iterate_ancestors(directory) for config in self._by_directory.get(path, ())]
        exports = (self._by_export[path] for path in iterate_ancestors(directory) if path in self._by_export)
        return configs or next(exports, [])


def read_sources(index: FileIndex, problems: Problems, *, with_masks: bool) -> Iterator[AnnotationSource]:
    """Yield a source for each file that names the classes of some label files.

    Boxes are (x1, y1, x2, y2) in fractions of the image size.

    Args:
        index: The files of the data directory. Its `parsed_files` receives those that are read.
        problems: Receives the errors and warnings.
        with_masks: Whether polygons are kept as the masks of their boxes.
    """
    error_count = len(problems.errors)
    configs = read_configs(index, problems)
    has_invalid_config = len(problems.errors) > error_count
    tree = _ConfigTree(configs)
    pairs = sidecars.pair_label_files(index, problems, dict.fromkeys(_list_label_files(index, tree), ""))
    pairs_by_config: dict[YoloConfig | None, dict[str, str]] = defaultdict(dict)
    for directory, directory_pairs in _drop_unpaired_files(index, problems, tree, pairs).items():
        pairs_by_config[next(iter(tree.find_configs(directory)), None)] |= directory_pairs
        index.parsed_files.update(directory_pairs)
    if (unnamed_pairs := pairs_by_config.pop(None, None)) and not has_invalid_config:
        problems.errors.append(
            f"{next(iter(unnamed_pairs))} holds YOLO labels, but no data.yaml, classes.txt or obj.names beside or "
            f"above it names the classes."
        )

    sources = {}
    for config, config_pairs in pairs_by_config.items():
        assert config
        with problems.collect_errors():
            sources[config] = _build_source(index, problems, config, config_pairs, with_masks)
    related_configs = {config: tree.find_configs(dirname(next(iter(pairs_by_config[config])))) for config in sources}
    _validate_class_lists(index, problems, sources, related_configs)
    _apply_splits(index, problems, sources, related_configs)
    yield from sources.values()
    for config in (config for config in configs if config.is_certain and not pairs_by_config):
        index.parsed_files.add(config.file)
        yield AnnotationSource(config.file, FORMAT, config.file, [], config.get_names(()))


def _list_label_files(index: FileIndex, tree: _ConfigTree) -> list[str]:
    """Return the text files of each directory that holds YOLO labels."""
    files_by_directory = defaultdict(list)
    for file in index.list_files(".txt"):
        is_split_list = parse_split_name(get_stem(file)) and not index.find_images(get_stem(file))
        if not (is_class_list(index, file) or is_split_list or file in index.parsed_files):
            files_by_directory[dirname(file)].append(file)
    label_files = []
    for directory, files in files_by_directory.items():
        has_config = bool(tree.find_configs(directory))
        if index.only and (not has_config or _is_in_other_export(index, directory)):
            continue
        heads = (read_head(index.root / file) for file in files)
        is_expected = has_config and "labels" in directory.lower().split("/")
        if is_expected or any(lines.is_label_text(head, needs_fractions=not has_config) for head in heads):
            label_files += files
        elif has_config and not any((index.root / file).stat().st_size > 2 for file in files):
            label_files += files  # background images alone
    return label_files


def _is_in_other_export(index: FileIndex, directory: str) -> bool:
    """Return whether `directory` has a class list or configuration below the export of `ingest.only`."""
    export = get_export_directory(index.only or "")
    files = (
        file
        for path in iterate_ancestors(directory)
        if path != export and is_inside(path, export)
        for file in index.list_directory(path)
    )
    return any(
        get_export_directory(file) != export for file in files if file.endswith(".yaml") or is_class_list(index, file)
    )


def _drop_predictions(
    index: FileIndex, problems: Problems, pairs: dict[str, str], lines_by_file: dict[str, list[lines.LabelLine]]
) -> None:
    """Remove the directories whose boxes all have a confidence, if there are others, and ignore their images."""
    lines_by_directory: dict[str, list[lines.LabelLine]] = defaultdict(list)
    for file, file_lines in lines_by_file.items():
        lines_by_directory[dirname(file)] += file_lines
    directories = {path for path, path_lines in lines_by_directory.items() if lines.has_confidences(path_lines)}
    directories = {path for path in directories if not is_selected(path, index.include)}
    if not any(path_lines for path, path_lines in lines_by_directory.items() if path not in directories):
        return
    prediction_files = [file for file in lines_by_file if dirname(file) in directories]
    labeled_images = {image for file, image in pairs.items() if dirname(file) not in directories}
    for file in prediction_files:
        del lines_by_file[file]
        for path in {file, pairs[file]} - labeled_images:
            index.ignore_file(path, TOOL_OUTPUT)
    title = "Directories whose boxes have confidences, and are not read as labels unless --include names them"
    problems.add_warning(title, sorted(directories))


def _drop_unpaired_files(
    index: FileIndex, problems: Problems, tree: _ConfigTree, pairs: dict[str, str | None]
) -> dict[str, dict[str, str]]:
    """Return the pairs by label directory. Boxes whose image is missing are an error where labels are expected."""
    pairs_by_directory: dict[str, dict[str, str]] = defaultdict(dict)
    for file, image in pairs.items():
        if image:
            pairs_by_directory[dirname(file)][file] = image
    for file in (file for file, image in pairs.items() if not image):
        directory = dirname(file)
        has_boxes = lines.is_label_text(read_head(index.root / file), needs_fractions=True)
        if has_boxes and (directory in pairs_by_directory or tree.find_configs(directory)):
            index.parsed_files.add(file)
            message = f"{file}: its image is missing. It belongs beside it, or in images/ beside labels/."
            is_expected = directory in pairs_by_directory or sidecars.is_label_directory(directory)
            (problems.errors if is_expected else problems.warnings).append(message)
    return pairs_by_directory


def _build_source(
    index: FileIndex, problems: Problems, config: YoloConfig, pairs: dict[str, str], with_masks: bool
) -> AnnotationSource:
    index.parsed_files.add(config.file)
    lines_by_file = {}
    for file in pairs:
        with problems.collect_errors():
            lines_by_file[file] = lines.parse_lines(read_text(index.root / file), file)
    _drop_predictions(index, problems, pairs, lines_by_file)
    all_lines = [line for file_lines in lines_by_file.values() for line in file_lines]
    names = config.get_names({line.class_id for line in all_lines})
    extra_columns = config.has_keypoints or lines.has_extra_columns(all_lines)
    records = {}
    for file, file_lines in lines_by_file.items():
        with problems.collect_errors():
            record = ImageRecord(pairs[file], get_path_split(pairs[file]), relative=True)
            for line in file_lines:
                if line.class_id not in names:
                    raise InputError(
                        f"{file}, line {line.line_number} has class {line.class_id}, which {config.file} does not name."
                    )
                label = names[line.class_id]
                record.boxes.append(
                    lines.build_box(line, label, file, extra_columns=extra_columns, with_masks=with_masks)
                )
            records[file] = record
    images = list(sidecars.merge_same_image_records(problems, records).values())
    return AnnotationSource(config.file, FORMAT, join(get_export_directory(config.file), FORMAT), images, names)


def _validate_class_lists(
    index: FileIndex,
    problems: Problems,
    sources: dict[YoloConfig, AnnotationSource],
    related_configs: dict[YoloConfig, list[YoloConfig]],
) -> None:
    """Refuse a second file that could name the same boxes otherwise. It cannot if the nearer files differ too."""
    nearer_sources = defaultdict(list)
    for config, source in sources.items():
        for other in related_configs[config]:
            index.parsed_files.add(other.file)
            source.credits_model |= other.credits_model and _is_same_export(other, source)
            if other not in sources:
                nearer_sources[other].append(source)
    for other, rivals in nearer_sources.items():
        for source in rivals:
            class_id = _find_conflict(source.categories, other.numberings)
            if class_id is None or any(_find_conflict(source.categories, [r.categories]) is not None for r in rivals):
                continue
            name = source.categories[class_id]
            example = next((image.path for image in source.images for box in image.boxes if box.label == name), None)
            problems.errors.append(
                f"{source.name} and {other.file} name different classes: class {class_id} is '{name}' in the first "
                f"and '{other.numberings[0].get(class_id)}' in the second. See which of the two "
                f"{example or 'an image with that class'} shows, and leave the other file out with --exclude."
            )
            break


def _find_conflict(names: dict[int, str], numberings: Sequence[dict[int, str]]) -> int | None:
    """Return a class id that the first numbering names otherwise, unless some numbering agrees on all shared ids."""
    conflicts = [
        [class_id for class_id, name in names.items() if other.get(class_id, name).casefold() != name.casefold()]
        for other in numberings
    ]
    return conflicts[0][0] if all(conflicts) else None


def _apply_splits(
    index: FileIndex,
    problems: Problems,
    sources: dict[YoloConfig, AnnotationSource],
    related_configs: dict[YoloConfig, list[YoloConfig]],
) -> None:
    """The nearest configuration that declares splits decides, and failing one the lists in the export's directory."""
    sources_by_declaration: dict[YoloConfig | str, list[AnnotationSource]] = defaultdict(list)
    for config, source in sources.items():
        declaring_configs = [other for other in related_configs[config] if other.splits]
        sources_by_declaration[next(iter(declaring_configs), get_export_directory(config.file))].append(source)
        for other in declaring_configs[1:]:
            first = declaring_configs[0]
            if dirname(other.file) == dirname(first.file) and _has_other_splits(first, other):
                problems.errors.append(
                    f"{first.file} and {other.file} declare different splits. Leave one out with --exclude."
                )
    for declaration, group in sources_by_declaration.items():
        with problems.collect_errors():
            if isinstance(declaration, str):
                apply_split_lists(index, problems, declaration, [image for source in group for image in source.images])
            else:
                _apply_config_splits(index, problems, declaration, group)


def _apply_config_splits(
    index: FileIndex, problems: Problems, config: YoloConfig, sources: list[AnnotationSource]
) -> None:
    """An export further down, of which the configuration lists no image, is not subject to it."""
    images = [image for source in sources for image in source.images]
    members, listed_paths = read_split_members(index, problems, config, images)
    unlabeled_paths = sorted(listed_paths.difference(image.path for image in images) & index.files)
    sources[0].images += [ImageRecord(path, relative=True) for path in unlabeled_paths]
    member_paths = set().union(*members.values())
    subject_images = []
    for source in sources:
        if _is_same_export(config, source) or any(image.path in member_paths for image in source.images):
            subject_images += source.images
        else:
            apply_split_lists(index, problems, get_export_directory(source.name), source.images)
    apply_split_members(index, problems, config.file, members, subject_images)


def _is_same_export(config: YoloConfig, source: AnnotationSource) -> bool:
    return get_export_directory(config.file) == get_export_directory(source.name)


def _has_other_splits(first: YoloConfig, second: YoloConfig) -> bool:
    def get_names(config: YoloConfig, split: str) -> list[list[str]]:
        paths = (path.replace("\\", "/").rstrip("/") for path in config.splits.get(split, ()))
        return [path.split("/")[-2:] if basename(path) == "images" else [basename(path)] for path in paths]

    return any(get_names(first, split) != get_names(second, split) for split in ("train", "val"))
