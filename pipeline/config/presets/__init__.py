"""Presets: `demo.yaml` is a whole commented `params.yaml`, and each other file lists what differs from it,
or from the preset that it `extends`."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel

from ovd.pipeline.config import editing
from ovd.pipeline.config.reader import parse_settings
from ovd.pipeline.config.schema import Ingest, Settings
from ovd.pipeline.runtime.errors import InputError, suggest_nearest
from ovd.pipeline.runtime.layout import PRESETS

NAMES = sorted(path.stem for path in PRESETS.glob("*.yaml"))


def render_preset(preset: str, changes: Mapping[str, Any]) -> str:
    """Return the text of a `params.yaml` for `preset`, one of `NAMES`, with `changes` applied.

    `changes` has dotted keys, as in `dvc exp run -S`.
    """
    if preset not in NAMES:
        raise InputError(f"There is no preset '{preset}' ({', '.join(NAMES)}). {suggest_nearest(preset, NAMES)}")
    return editing.apply_changes(PRESETS / "demo.yaml", {**_get_differences(preset), **changes})


def load_preset(preset: str) -> dict[str, Any]:
    """Return every setting of `preset` by its dotted key."""
    return flatten_settings(_read_demo()) | _get_differences(preset)


def get_default_ingest(**changes: Any) -> Ingest:
    """Return the `ingest` settings for a user's data, with no novel class unless `changes` names some."""
    return Ingest(**_read_demo()["ingest"] | {"novel": []} | changes)


def flatten_settings(
    raw_settings: Mapping[str, Any], model: type[BaseModel] = Settings, prefix: str = ""
) -> dict[str, Any]:
    """Return the settings by dotted key. A setting whose value is a mapping stays whole.

    Args:
        raw_settings: the parsed content of a `params.yaml`, or of one of its sections.
        model: the schema of `raw_settings`, which determines the keys that are nested sections.
        prefix: prepended to each key; for a section, its dotted name with a trailing dot.
    """
    settings: dict[str, Any] = {}
    for name, value in raw_settings.items():
        annotation = model.model_fields[name].annotation if name in model.model_fields else None
        if isinstance(value, dict) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
            settings |= flatten_settings(value, annotation, f"{prefix}{name}.")
        else:
            settings[f"{prefix}{name}"] = value
    return settings


@cache
def _read_demo() -> Any:
    return parse_settings(PRESETS / "demo.yaml")


def _get_differences(preset: str) -> dict[str, Any]:
    if preset == "demo":
        return {}
    differences: dict[str, Any] = parse_settings(PRESETS / f"{preset}.yaml")
    return _get_differences(differences.pop("extends", "demo")) | differences
