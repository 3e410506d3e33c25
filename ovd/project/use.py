"""`ovd use`: a preset, the user's data and its class split, written into `params.yaml`."""

import json
import logging
import re
import subprocess
from pathlib import Path
from typing import Any

from ovd.pipeline.config import editing, presets, reader
from ovd.pipeline.datasets.dvc_dependencies import DVC_YAML, update_data_dependencies
from ovd.pipeline.datasets.problems import format_examples
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError, format_bullets
from ovd.pipeline.runtime.weights import compute_fingerprint
from ovd.pipeline.teachers.weight_settings import get_backbone_weights, get_proposer_weights
from ovd.project.data_settings import PathOptions
from ovd.project.settings_plan import SettingsPlan, plan_settings

logger = logging.getLogger(__name__)


def change_settings(preset: str | None, *, data: Path | None, novel: str | None, options: PathOptions) -> None:
    """Rewrite `params.yaml` in the working directory, and log the replaced settings.

    Args:
        preset: The name of a preset, or None to edit the existing settings.
        data: A data directory or one annotation file. None keeps the current or the preset's `paths.data`.
        novel: The text of `--novel`: comma-separated class names, with synonyms after `=`. None if not given.
        options: The paths and sources to add to the `ingest` settings.

    Raises:
        InputError: If there is no `dvc.yaml`, or no argument requests a change.
    """
    if not DVC_YAML.is_file():
        raise InputError(f"There is no {DVC_YAML} in {Path.cwd()}. Run this in the project's directory, or `ovd init`.")
    if preset is None and data is None and novel is None and not any(options):
        raise InputError(f"Give a preset ({', '.join(presets.NAMES)}), or an option such as --data.")
    write_settings(plan_settings(Path(), preset, data=data, novel=novel, options=options))
    logger.info("Next: dvc repro")


def write_settings(plan: SettingsPlan) -> None:
    """Carry out `plan` in the working directory, and print what it replaces."""
    text = plan.text
    if Path(editing.load_document(text)["paths"]["data"]) in layout.DEMO_DATA and layout.DEMO_DATA[1].is_file():
        text = editing.apply_changes(text, {"paths.data": layout.DEMO_DATA[1].as_posix()})
    settings = reader.validate_settings(editing.load_document(text), layout.PARAMS)
    local_weights = [
        weights for weights in (get_proposer_weights(settings), get_backbone_weights(settings)) if weights.file
    ]
    hashes = {
        weights.name_key: compute_fingerprint(weights.file)
        for weights in local_weights
        if weights.file and weights.file.is_file()
    }
    layout.PARAMS.write_text(editing.apply_changes(text, hashes), encoding="utf-8")
    if plan.dependencies is not None:
        update_data_dependencies(plan.dependencies)
    _add_to_gitignore(settings.paths.data)

    for remark in plan.remarks:
        logger.info(remark)
    if plan.preset:
        logger.info(f"Wrote the preset {plan.preset} into {layout.PARAMS}.")
    changes = _describe_changes(plan.replaced)
    if changes:
        logger.info(
            format_bullets("Replaced:" if plan.preset else f"Changed in {layout.PARAMS}, and nothing else:", changes)
        )
    logger.info(f"Data: {'scenes that ovd draws' if settings.paths.data in layout.DEMO_DATA else settings.paths.data}")
    logger.info(f"Novel classes: {format_examples(settings.ingest.novel) or 'none; name some with --novel'}")
    for weights in local_weights:
        if weights.name_key not in hashes:
            command = f"ovd use {plan.preset or '--data PATH'}"
            logger.info(f"Missing: get {weights.where_to_get}, save it as {weights.file}, and run `{command}`.")
    if not settings.paths.data.exists():
        logger.info(f"Missing: {settings.paths.data}. Put the data there, or give its directory with --data.")


def _describe_changes(previous: dict[str, Any]) -> list[str]:
    """Return a line for each previous setting that the file no longer has, with its whole previous value."""
    current = presets.flatten_settings(reader.parse_settings(layout.PARAMS))

    def format_value(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, default=str)

    return [
        f"{name}: {format_value(value)} -> {format_value(current[name])[:200] if name in current else 'removed'}"
        for name, value in previous.items()
        if current.get(name, ...) != value
    ]


def _add_to_gitignore(data: Path) -> None:
    """`dvc exp run` commits every dependency inside the project that git does not ignore."""
    if Path.cwd() in data.parents and subprocess.run(["git", "check-ignore", "-q", data], check=False).returncode == 1:
        pattern = re.sub(r"([][*?\\])", r"\\\1", data.relative_to(Path.cwd()).as_posix())
        with Path(".gitignore").open("a", encoding="utf-8") as file:
            file.write(f"\n/{pattern}/\n")
        logger.info(f"Added {pattern} to .gitignore, so that experiments do not commit the images.")
