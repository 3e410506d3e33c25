"""Reads `params.yaml`, and says in plain words what is wrong with it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime.errors import InputError, format_bullets, suggest_nearest


def load_settings(path: Path) -> Settings:
    """Return the validated settings in the YAML file at `path`. Raise `InputError` if it is missing or invalid."""
    return validate_settings(parse_settings(path), path)


def parse_settings(path: Path) -> Any:
    """Return the YAML file at `path` as plain Python objects, without validation."""
    if not path.is_file():
        raise InputError(f"There is no {path} in {Path.cwd()}. Run this in the project's directory.")
    try:
        return YAML(typ="safe", pure=True).load(path)  # YAML 1.2 like DVC, where 1e-5 is a number
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def validate_settings(raw_settings: Any, path: Path) -> Settings:
    """Return `raw_settings` as `Settings`, or raise `InputError` with every problem. `path` is for the message."""
    try:
        return Settings.model_validate(raw_settings)
    except ValidationError as error:
        raise InputError(format_bullets(f"{path} cannot be used:", map(_explain_error, error.errors()))) from None


def _explain_error(error: ErrorDetails) -> str:
    key_path = [str(component) for component in error["loc"]]
    key = ".".join(key_path)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        nesting = " Write each part of a dotted name on a line of its own, indented." if "." in key_path[-1] else ""
        return f"{key} is not a setting. {_suggest_key(key)}{nesting}"
    if error["type"] == "missing":
        return f"{key} is missing."
    if error["type"] == "model_type":
        return f"{key or 'The file'} should hold `key: value` lines."
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if isinstance(error["input"], dict):
        return f"{key}: {message}" if key else message
    return f"{key} is {error['input']!r}: {message}"


def _suggest_key(key: str) -> str:
    """A right name in the wrong block is suggested before a similar name."""
    keys = _list_keys(Settings)
    section, _, name = key.rpartition(".")
    same_name_keys = [known for known in keys if known.rpartition(".")[2] == name]
    siblings = [known for known in keys if known.rpartition(".")[0] == section]
    return suggest_nearest(key, [key] if key in keys else same_name_keys or siblings or keys)


def _list_keys(section: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{inner}" for inner in _list_keys(field.annotation)]
    return keys
