"""`ovd upgrade`: a project's stages, code digests and settings, brought up to the installed package."""

import logging
from typing import Any

from ovd.pipeline.config import editing, migrations, reader
from ovd.pipeline.config.proposer_files import IMPORTED
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.datasets.dvc_dependencies import DATA_ROOT, DVC_YAML, is_data_dependency
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.labeling.task_settings import build_proposal_task
from ovd.pipeline.labeling.workspace_import import import_workspace_outputs
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards
from ovd.pipeline.vocabulary import normalization
from ovd.project import project_files

logger = logging.getLogger(__name__)


def upgrade_project() -> None:
    """In a checkout git brings the stages, so only settings are added."""
    params_text, added = migrations.migrate_settings(layout.PARAMS, find_unannotated_classes)
    files = {layout.PARAMS: params_text} if added else {}
    if (layout.CODE_DIGESTS / "ingest").is_file():
        files |= project_files.build_code_files() | project_files.PLUGIN_READMES
        files |= {DVC_YAML: _merge_dvc_yaml(editing.load_document(DVC_YAML), project_files.build_dvc_document())}
    changed = [path for path, text in files.items() if not path.is_file() or path.read_text(encoding="utf-8") != text]
    for path in changed:
        path.parent.mkdir(exist_ok=True)
        path.write_text(files[path], encoding="utf-8")

    for name, value in added.items():
        logger.info(f"New setting: {name} = {value}")
    stages = [path.name for path in changed if path.parent == layout.CODE_DIGESTS]
    if stages:
        logger.info(f"New code for: {', '.join(stages)}")
    import_workspace_outputs(_build_detection_task(reader.load_settings(layout.PARAMS)))
    logger.info("Next: commit these changes, and run dvc repro" if changed else "This project is up to date.")


def find_unannotated_classes(class_names: list[str]) -> list[str]:
    """Return those of `class_names` that have no training box in the project's manifest; none without a manifest."""
    try:
        box_tables = [shards.read_table(layout.MANIFEST / name) for name in ("held_out_boxes", "train_boxes")]
    except InputError:
        return []
    annotated = {label for table in box_tables for label in table["label"].unique().to_pylist()}
    if (layout.MANIFEST / "synonyms").is_dir():
        synonyms = shards.read_table(layout.MANIFEST / "synonyms").to_pylist()
        annotated |= {row["synonym"] for row in synonyms if row["label"] in annotated}
    annotated_keys = {normalization.normalize_class_name(name) for name in annotated}
    return [name for name in class_names if normalization.normalize_class_name(name) not in annotated_keys]


def _build_detection_task(settings: Settings) -> DetectionTask | None:
    """The class names are left out: they come from the manifest that made the detections."""
    if settings.propose.proposer == IMPORTED or not (layout.TEACHER.is_dir() or layout.SCORES.is_dir()):
        return None
    try:
        untiled_settings = settings.model_copy(update={"tile_size": None})  # 0.3.0 had no tiles
        return DetectionTask(build_proposal_task(untiled_settings), (), settings.evaluate.detections)
    except InputError:  # paths.proposer is not set, which every stage reports
        return None


def _merge_dvc_yaml(project_document: Any, package_document: Any) -> str:
    """The user's own stages, and their edits to ovd's stages, stay. So do their metrics and plots."""
    if not isinstance(project_document, dict) or not isinstance(project_document.get("stages"), dict):
        raise InputError(f"{DVC_YAML} has no stages. Restore it with git.")
    for name, stage in package_document["stages"].items():
        _merge_stage(project_document["stages"].setdefault(name, stage), stage)
    for section in ("metrics", "plots"):
        names = list(map(_get_dependency_name, project_document.setdefault(section, [])))
        for item in package_document[section]:
            if _get_dependency_name(item) not in names:
                project_document[section].append(item)
            elif project_document[section][index := names.index(_get_dependency_name(item))] != item:
                project_document[section][index] = item
    return editing.format_document(project_document)


def _merge_stage(project_stage: Any, package_stage: Any) -> None:
    """Add what the package's stage has and the project's lacks. The user's entries, options and command prefix stay."""
    command = str(project_stage.get("cmd", "")).replace(" -m stages ", " -m ovd.stages ")
    project_stage["cmd"] = command if package_stage["cmd"] in command else package_stage["cmd"]
    for section in ("deps", "params", "outs"):
        items = project_stage.setdefault(section, [])
        names = set(map(_get_dependency_name, items))
        if any(map(is_data_dependency, names)):  # the project lists the data paths that it reads
            names.add(DATA_ROOT)
        for item in package_stage[section]:
            if _get_dependency_name(item) not in names:
                items.append(item)


def _get_dependency_name(item: Any) -> Any:
    return next(iter(item)) if isinstance(item, dict) else item
