"""What commands that also work outside a project take from the one that they are in."""

from pathlib import Path

from ovd.pipeline.config import reader
from ovd.pipeline.preflight.settings import validate_outputs_outside
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError


def get_path_setting(name: str) -> Path | None:
    """Return the setting `paths.<name>` of `params.yaml`, or None if the file or the setting cannot be read."""
    try:
        return Path(reader.parse_settings(layout.PARAMS)["paths"][name])
    except (InputError, KeyError, TypeError):
        return None


def validate_output_path(out: Path) -> None:
    """Raise `InputError` if `out` is inside the project's `paths.data`. Without that setting, check nothing."""
    data = get_path_setting("data")
    if data:
        validate_outputs_outside(data, out)


def require_model_directory(directory: Path) -> Path:
    """Return `directory`, or raise `InputError` if it is not an existing directory."""
    if not directory.is_dir():
        raise InputError(
            f"There is no model in {directory}. Train one with `dvc repro`, or name a directory with --model."
        )
    return directory
