"""Works out the `params.yaml` that `ovd use` and `ovd init` write. It writes nothing, so a refusal loses nothing."""

from pathlib import Path
from typing import Any, NamedTuple

from ovd.pipeline.config import editing, presets, reader
from ovd.pipeline.config.schema import Ingest, Settings
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.reading import read_dataset, split_data_path
from ovd.pipeline.datasets.records import Dataset
from ovd.pipeline.preflight.settings import validate_outputs_outside
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.vocabulary import ov_coco, ov_lvis
from ovd.project import data_settings
from ovd.project.data_settings import PathOptions

# These describe the user's data, and pass from one preset to the next.
DATA_KEYS = ("paths.data", "train_final.thresholds")
INGEST_KEYS = tuple(
    name
    for name in Ingest.model_fields
    if name not in ("train_corrections", "unlisted", "random_synsets", "demo_scenes")
)


class SettingsPlan(NamedTuple):
    text: str  # of the new file
    preset: str | None  # None if the file's other settings stay
    replaced: dict[str, Any]  # the previous file's settings by dotted key
    dependencies: list[str] | None  # of `ingest`, within the data directory; None if the data was not read
    remarks: list[str]


def plan_settings(
    project: Path, preset: str | None, *, data: Path | None, novel: str | None, options: PathOptions
) -> SettingsPlan:
    """Return the plan for a project's new `params.yaml`, without writing it.

    New data leaves the other settings alone if `preset` is None or is the one that the project has.

    Args:
        project: The project's directory, which need not exist yet.
        preset: The name of a preset, or None to edit the existing settings.
        data: A data directory or one annotation file. None keeps the current or the preset's `paths.data`.
        novel: The text of `--novel`: comma-separated class names, with synonyms after `=`. None if not given.
        options: The paths and sources to add to the `ingest` settings.
    """
    path = project / layout.PARAMS
    previous = _read_previous_settings(path)
    has_user_data = "paths.data" in previous and Path(str(previous["paths.data"])) not in layout.DEMO_DATA
    previous_preset = _find_nearest_preset(previous)
    if preset is None or (data and has_user_data and preset == previous_preset and _is_valid(path)):
        settings = reader.load_settings(path)
        text = path.read_text(encoding="utf-8")
        preset = None
    else:
        presets.render_preset(preset, {})  # refuses a wrong name before the data is read
        keeps_data = has_user_data and (preset != "demo" or data is not None)
        text = presets.render_preset(
            preset, _get_kept_settings(previous, previous_preset) if keeps_data else _get_stock_classes(preset)
        )
        settings = reader.validate_settings(editing.load_document(text), path)

    root = settings.paths.data
    config = settings.ingest
    if data is not None:
        root, only = split_data_path(data)
        validate_outputs_outside(root, project / layout.DATA)
        is_moved = root.resolve() != settings.paths.data.resolve() and config.only and (root / config.only).is_file()
        config = config.model_copy(update={"only": only or (config.only if is_moved else None)})
    config = options.apply_to(config, root)
    if novel is not None:
        config = config.model_copy(update=data_settings.parse_novel_option(novel, config.synonyms))
    # Absolute, because queued experiments run in another directory.
    changes: dict[str, Any] = {} if data is None else {"paths.data": str(root.resolve())}
    dataset = read_dataset(root, config) if root.is_dir() else None
    if dataset and (data is not None or not dataset.problems.errors):
        dataset.problems.raise_errors(root)
        has_stock_classes = not has_user_data or config.novel in (ov_coco.NOVEL, ov_lvis.list_novel_classes())
        if (
            novel is None
            and data is not None
            and (has_stock_classes or not (config.novel or Vocabulary(dataset.sources).labels))
        ):
            config = config.model_copy(update=data_settings.infer_class_split(dataset))
        config, method_changes = _fit_to_dataset(
            dataset, config, settings, keeps_unannotated=data is None or novel is None
        )
        changes |= method_changes
    old_settings = settings.ingest.model_dump()
    changes |= {f"ingest.{name}": value for name, value in config.model_dump().items() if value != old_settings[name]}
    dependencies = [""] if root in layout.DEMO_DATA else dataset.dependencies if dataset else None
    remarks = [*dataset.problems.warnings, *dataset.problems.notes] if dataset else []
    return SettingsPlan(editing.apply_changes(text, changes), preset, previous, dependencies, remarks)


def _fit_to_dataset(
    dataset: Dataset, config: Ingest, settings: Settings, *, keeps_unannotated: bool
) -> tuple[Ingest, dict[str, Any]]:
    """Return `config` without entries for classes that are gone, and the other settings that the data calls for."""
    known_classes = data_settings.build_vocabulary(
        dataset, config.model_copy(update={"synonyms": _get_named_synonyms(config)})
    )
    synonyms = {
        name: others for name, others in config.synonyms.items() if any(n in known_classes for n in (name, *others))
    }
    config = config.model_copy(update={"synonyms": synonyms})
    vocabulary = data_settings.build_vocabulary(dataset, config)
    if not vocabulary.classes:
        raise InputError(f"{dataset.root} names no class. Say what to find with --novel a,b.")
    changes = data_settings.adapt_method(dataset, config, settings)
    thresholds = {name: score for name, score in settings.train_final.thresholds.items() if name in vocabulary}
    if thresholds != settings.train_final.thresholds:
        changes["train_final.thresholds"] = thresholds
    unannotated = set(data_settings.list_unannotated_classes(dataset, config))
    unannotated.update(config.unannotated if keeps_unannotated else ())
    is_paper = config.novel in (ov_coco.NOVEL, ov_lvis.list_novel_classes())
    config = config.model_copy(
        update={"unannotated": [name for name in config.novel if name in unannotated and not is_paper]}
    )
    if config.split_seed is None:
        config = config.model_copy(update={"split_seed": data_settings.choose_split_seed(dataset, config)})
    return config, changes


def _get_named_synonyms(config: Ingest) -> dict[str, list[str]]:
    """Return the synonyms of the classes that the settings themselves name, which need not be in the data."""
    named_classes = Vocabulary([], novel=config.novel, unscored=config.unscored)
    return {name: others for name, others in config.synonyms.items() if name in named_classes}


def _read_previous_settings(path: Path) -> dict[str, Any]:
    """Return what can be read of the file, even if it is not valid."""
    try:
        raw_settings = reader.parse_settings(path)
    except InputError:
        return {}
    return presets.flatten_settings(raw_settings) if isinstance(raw_settings, dict) else {}


def _is_valid(path: Path) -> bool:
    try:
        reader.load_settings(path)
    except InputError:
        return False
    return True


def _find_nearest_preset(settings: dict[str, Any]) -> str:
    def count_equal_settings(preset: str) -> int:
        return sum(settings.get(name, ...) == value for name, value in presets.load_preset(preset).items())

    return max(presets.NAMES, key=count_equal_settings) if settings else "demo"


def _get_kept_settings(previous: dict[str, Any], previous_preset: str) -> dict[str, Any]:
    """The seed stays only if the user has changed it, since LVIS's presets have the authors'."""
    keys = [*DATA_KEYS, *(f"ingest.{name}" for name in INGEST_KEYS)]
    if previous.get("seed") != presets.load_preset(previous_preset)["seed"]:
        keys.append("seed")
    return {name: previous[name] for name in keys if name in previous}


def _get_stock_classes(preset: str) -> dict[str, Any]:
    """Return the class split of the benchmark that `preset` is for."""
    if preset == "demo":
        return {}
    if preset.startswith("lvis"):
        return {"ingest.novel": ov_lvis.list_novel_classes(), "ingest.unscored": []}
    return {"ingest.novel": ov_coco.NOVEL, "ingest.unscored": ov_coco.UNSCORED}
