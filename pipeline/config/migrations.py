"""Brings an older `params.yaml` up to date, by one explicit migration for each release that added settings.

A migration gives each setting that its release added the value that suits a project of the release before.
A setting that the file already has is never changed.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import CommentedMap, CommentedSeq

from ovd.pipeline.config import editing, presets, reader
from ovd.pipeline.runtime.errors import InputError

COMMENT_COLUMN = 34


class ProjectState(NamedTuple):
    settings: Mapping[str, Any]  # of the file, by dotted key
    find_unannotated_classes: Callable[[list[str]], list[str]]  # those of the given classes that have no training box


def get_settings_added_in_0_2_0(project: ProjectState) -> dict[str, Any]:
    """Return the values of the settings that 0.2.0 added, by dotted key. They do not depend on `project`."""
    return {
        "detection_loss": "sampled",
        "optimiser": "sgd",
        "paths.start": None,
        "propose.names": "captions",
        "propose.prompt": "{name}",
        "embed_text.encoder": "clip",
        "model.box_voting": False,
        "batches.flip": True,
        "train_base.start": None,
        "train_final.dense": False,
        "train_final.full_score": None,
        "evaluate.teacher": True,
    }


def get_settings_added_in_0_3_0(project: ProjectState) -> dict[str, Any]:
    """Return the values of the settings that 0.3.0 added, by dotted key.

    `ingest.unlisted` and `tag.mining` depend on whether `project` uses the `c4` model or the `mavl` proposer.
    """
    is_coco_preset = project.settings.get("model.kind") == "c4" or project.settings.get("propose.proposer") == "mavl"
    return {
        "federated_classes": 0,
        "ingest.synonyms": {},
        "ingest.only": None,
        "ingest.unlisted": not is_coco_preset,
        "ingest.split_by": "content",
        "ingest.val_share": 0.2,
        "ingest.random_synsets": 0,
        "tag.mining": "oc-ovd" if is_coco_preset else "natural",
        "model.masks": False,
        "model.logit_bias": None,
        "batches.jitter": None,
        "batches.repeat_threshold": 0.0,
        "train_final.thresholds": {},
        "train_final.jitter": None,
    }


def get_settings_added_in_0_4_0(project: ProjectState) -> dict[str, Any]:
    """Return the values of the settings that 0.4.0 added, by dotted key.

    `ingest.train_corrections` depends on the model kind and loss weights of `project`, and `ingest.unannotated` lists
    its novel classes that have no training box.
    """
    settings = project.settings
    # Only `quick` and `demo` train on novel boxes. Every other preset has the papers' alpha of 0.1 and a beta1 below 1.
    has_demo_loss_weights = settings.get("alpha") == 1 and settings.get("beta1") == 5
    novel_classes = settings.get("ingest.novel")
    unannotated_classes = []
    if "ingest.unannotated" not in settings and isinstance(novel_classes, list):
        unannotated_classes = project.find_unannotated_classes([str(name) for name in novel_classes])
    return {
        "ingest.train_corrections": settings.get("model.kind") == "owlvit" or has_demo_loss_weights,
        "ingest.unannotated": unannotated_classes,
        "ingest.include": [],
        "ingest.exclude": [],
        "ingest.background": [],
        "ingest.unfinished": [],
        "ingest.split_seed": 0,
        "propose.keep_above": None,
    }


def get_settings_added_in_0_5_0(project: ProjectState) -> dict[str, Any]:
    """Return the values of the settings that 0.5.0 added, by dotted key. They do not depend on `project`."""
    return {
        "tile_size": None,
        "threshold_images": 200,
        "finetune.encoder_lr": 0.0,
        "finetune.layer_decay": 0.9,
        "finetune.distill": 0.0,
        "batches.zoom": None,
        "batches.patches": None,
        "train_base.min_steps": 0,
        "train_rkd.min_steps": 0,
        "train_final.min_steps": 0,
        "train_final.labeler": "teacher",
    }


MIGRATIONS = (
    get_settings_added_in_0_2_0,
    get_settings_added_in_0_3_0,
    get_settings_added_in_0_4_0,
    get_settings_added_in_0_5_0,
)


def migrate_settings(
    path: Path, find_unannotated_classes: Callable[[list[str]], list[str]]
) -> tuple[str, dict[str, Any]]:
    """Return the new text of the `params.yaml` at `path`, and the added settings by dotted key.

    `find_unannotated_classes` is the field of `ProjectState`. The user's comments and order of keys stay.
    """
    raw_settings = reader.parse_settings(path)
    if not isinstance(raw_settings, dict):
        raise InputError(f"{path} should hold `key: value` lines. Write it again with `ovd use`.")
    settings = presets.flatten_settings(raw_settings)
    document = editing.load_document(path)
    template = editing.load_document(presets.render_preset("demo", {}))
    added = {}
    for get_added_settings in MIGRATIONS:
        for key, value in get_added_settings(ProjectState(settings, find_unannotated_classes)).items():
            if _insert_setting(document, template, key.split("."), value):
                added[key] = value
    return editing.format_document(document), added


def _insert_setting(section: Any, template: Any, names: list[str], value: Any) -> bool:
    """Insert a missing setting with its position and comment in `template`. Return whether it was missing."""
    name, *inner_names = names
    if not isinstance(section, dict):  # validation names it
        return False
    is_missing = name not in section
    if is_missing:
        _insert_key(section, template, name, CommentedMap() if inner_names else value)
    return _insert_setting(section[name], template[name], inner_names, value) if inner_names else is_missing


def _insert_key(section: Any, template: Any, name: str, value: Any) -> None:
    template_names = list(template)
    successors = [other for other in template_names[template_names.index(name) + 1 :] if other in section]
    index = list(section).index(successors[0]) if successors else len(section)
    if isinstance(value, list):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    section.insert(index, name, value)

    template_comment = _get_comment_token(template, name)
    if not template_comment or not template_comment.value.startswith("#"):
        return
    section.yaml_add_eol_comment(template_comment.value.partition("\n")[0], name, column=COMMENT_COLUMN)
    # ruamel attaches the blank and comment lines after a key to that key, but they must follow the new one.
    previous_comment = _get_comment_token(section, list(section)[index - 1]) if index else None
    if previous_comment:
        first_line, _, following_lines = previous_comment.value.partition("\n")
        previous_comment.value = f"{first_line}\n"
        _get_comment_token(section, name).value += f"\n{following_lines}"


def _get_comment_token(section: Any, name: str) -> Any:
    return section.ca.items.get(name, [None] * 3)[2]
