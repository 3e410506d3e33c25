"""The settings that follow from the data, and from the options that describe it."""

from collections.abc import Mapping, Sequence
from os.path import normpath
from pathlib import Path
from typing import Any, NamedTuple

from ovd.pipeline.config.schema import Ingest, Settings
from ovd.pipeline.datasets import tagging
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.problems import format_examples
from ovd.pipeline.datasets.records import UNLABELED, Dataset, ImageRecord
from ovd.pipeline.datasets.tabulation import build_manifest
from ovd.pipeline.vocabulary import ov_coco, ov_lvis
from ovd.pipeline.vocabulary.normalization import normalize_class_name
from ovd.project import class_names

type IngestChanges = dict[str, Any]  # by the name of a setting of `ingest`


class PathOptions(NamedTuple):
    """The options that add to the `ingest` settings of the same names."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    background: Sequence[str] = ()
    unfinished: Sequence[str] = ()

    def apply_to(self, config: Ingest, root: Path) -> Ingest:
        """Return `config` with these paths. Each leaves the opposite list, and is made relative to `root`."""
        added = {name: [_get_relative_pattern(path, root) for path in paths] for name, paths in self._asdict().items()}
        changes = {}
        for name, opposite in zip(self._fields, ("exclude", "include", "unfinished", "background"), strict=True):
            kept_patterns = [pattern for pattern in getattr(config, name) if pattern not in added[opposite]]
            changes[name] = list(dict.fromkeys([*kept_patterns, *added[name]]))
        return config.model_copy(update=changes)


def _get_relative_pattern(pattern: str, root: Path) -> str:
    """A shell completes paths from the working directory."""
    path = Path(normpath(Path(pattern).absolute()))
    if (root / pattern).exists() and not pattern.startswith(("/", "..")):
        return pattern
    for base in (root.absolute(), root.resolve()):
        if path.exists() and path.is_relative_to(base):
            return path.relative_to(base).as_posix()
    return pattern


def parse_novel_option(novel: str, synonyms: Mapping[str, list[str]]) -> IngestChanges:
    """Return the classes that `--novel` names. `synonyms` stay, unless it gives others for their class."""
    names = class_names.parse_class_names(novel)
    new_synonyms = {name: others for name, others in names.items() if others is not None}
    kept_synonyms = {
        name: others
        for name, others in synonyms.items()
        if normalize_class_name(name) not in map(normalize_class_name, new_synonyms)
    }
    return {"novel": list(names), "unscored": [], "synonyms": kept_synonyms | new_synonyms}


def infer_class_split(dataset: Dataset) -> IngestChanges:
    """Return the `novel` and `unscored` settings that `dataset` implies, and add a note to it if it implies any."""
    notes = dataset.problems.notes
    if set(map(normalize_class_name, Vocabulary(dataset.sources).labels)) == ov_coco.ALL:
        notes.append("These are COCO's 80 classes, so they get the OV-COCO split: 48 base, 17 novel, 15 unscored.")
        return {"novel": ov_coco.NOVEL, "unscored": ov_coco.UNSCORED}
    frequencies = {name: value for source in dataset.sources for name, value in source.frequencies.items()}
    rare_classes = [name for name, frequency in frequencies.items() if frequency == ov_lvis.RARE]
    if rare_classes:
        notes.append(f"This is LVIS, so its {len(rare_classes)} rare classes are the novel ones.")
        return {"novel": rare_classes, "unscored": []}
    implied_classes = tagging.list_implied_classes(dataset)
    if implied_classes:
        notes.append(
            f"The tags or directories name {len(implied_classes)} novel classes: {format_examples(implied_classes)}."
        )
    return {"novel": implied_classes, "unscored": []}


def build_vocabulary(dataset: Dataset, config: Ingest) -> Vocabulary:
    """Return the vocabulary of `dataset` with the novel classes, unscored classes and synonyms of `config`."""
    return Vocabulary(dataset.sources, novel=config.novel, unscored=config.unscored, synonyms=config.synonyms)


def list_unannotated_classes(dataset: Dataset, config: Ingest) -> list[str]:
    """Return the classes in `config.novel` that have no training box in `dataset`."""
    vocabulary = build_vocabulary(dataset, config)
    names = {box.label for image in _list_training_images(dataset) for box in image.boxes}
    annotated_classes = {vocabulary[name].label for name in names}
    return [name for name in config.novel if vocabulary[name].label not in annotated_classes]


def adapt_method(dataset: Dataset, config: Ingest, settings: Settings) -> dict[str, Any]:
    """Return the settings to change, by dotted key, where `settings` need labels that `dataset` lacks.

    `config` determines the base classes. The reason for each change is added to `dataset.problems.notes`.
    """
    vocabulary = build_vocabulary(dataset, config)
    names = {box.label for image in _list_training_images(dataset) for box in image.boxes}
    changes: dict[str, Any] = {}
    if not any(vocabulary[name].role == "base" for name in names):
        dataset.problems.notes.append(
            "There is no training box of a base class, so the teacher's boxes are the labels."
        )
        # `train_final.labeler` stays: `relabel` does nothing now, and uses the boxes that corrections add later.
        changes |= {"train_final.dense": True, "propose.names": "all"}
    elif settings.uses_base_labeler and any(source.format == UNLABELED and source.images for source in dataset.sources):
        dataset.problems.notes.append(
            "In the unlabeled images, the model base labels the classes that have boxes; see train_final.labeler."
        )
    needs_labels = settings.uses_pseudo_boxes and settings.propose.names == "captions"
    if needs_labels and not any(image.captions or image.tags for source in dataset.sources for image in source.images):
        dataset.problems.notes.append(
            "There are no captions, tags or synset directories, so train_final.pis is turned off."
        )
        changes |= {"train_final.pis": False}
    return changes


def choose_split_seed(dataset: Dataset, config: Ingest) -> int | None:
    """Return the seed of the split that ovd makes for `dataset` under `config`, or None if it makes none.

    If a split may be needed, this builds the manifest, which opens every image.
    """
    exports = {source.export for source in dataset.sources if source.categories}
    val_exports = {source.export for source in dataset.sources if any(image.split == "val" for image in source.images)}
    return build_manifest(dataset, config).split.seed if exports - val_exports else None


def _list_training_images(dataset: Dataset) -> list[ImageRecord]:
    images = [image for source in dataset.sources for image in source.images]
    return [image for image in images if image.split not in ("val", "test")] or images
