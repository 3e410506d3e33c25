"""Finds the files that `train_final.extra_losses` names. It imports no torch, so a stage can check them first."""

import symtable
from pathlib import Path

from ovd.pipeline.config.dvc_file import resolve_code_path
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError, suggest_nearest

PACKAGE_DIRECTORY = resolve_code_path("ovd_model/losses")


def find_loss_file(name: str) -> Path:
    """Return the path of the loss `name`: `losses/NAME.py` in the project or, failing that, in `ovd_model/losses/`.

    Raises:
        InputError: if there is no such file, or it has a syntax error, or it defines no `loss`.
    """
    directories = (PACKAGE_DIRECTORY, layout.EXTRA_LOSSES)  # the later one takes precedence
    paths = {path.stem: path for directory in directories for path in directory.glob("[!_]*.py")}
    if name not in paths:
        raise InputError(
            f"train_final.extra_losses: {layout.EXTRA_LOSSES / name}.py does not exist. {suggest_nearest(name, paths)}"
        )
    path = paths[name]
    try:
        identifiers = symtable.symtable(path.read_text(encoding="utf-8"), name, "exec").get_identifiers()
    except SyntaxError as error:
        raise InputError(f"train_final.extra_losses: {path}, line {error.lineno}: {error.msg}") from None
    if "loss" not in identifiers:
        raise InputError(f"train_final.extra_losses: {path} defines no `loss(forward)`.")
    return path
