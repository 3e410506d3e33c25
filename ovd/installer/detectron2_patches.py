"""Edits detectron2's Python files so that they import without its extension and without `torch.jit.script`."""

from pathlib import Path

# pip owns fvcore's files, so they stay unchanged: detectron2 imports it once under a temporary identity decorator.
FVCORE_IMPORT = """
# Added by `ovd setup`: fvcore.nn calls torch.jit.script on import, and torch 2.16 has no such function.
import torch as _torch

if not hasattr(_torch.jit, "script"):
    _torch.jit.script = lambda function: function
    try:
        import fvcore.nn as _fvcore_nn
    finally:
        del _torch.jit.script
"""


def patch_detectron2(package_directory: Path) -> None:
    """Edit the `detectron2` package in `package_directory` in place. No edit changes a result in eager mode."""
    # The extension is built for another Python and torch. ovd calls none of its operators, so a stub replaces it.
    for extension_path in package_directory.glob("_C.*"):
        extension_path.unlink()
    (package_directory / "_C.py").touch()

    box_regression_path = package_directory / "modeling/box_regression.py"
    source = box_regression_path.read_text(encoding="utf-8")
    source = source.replace("@torch.jit.script\n", "# `ovd setup` removed a torch.jit.script decorator here.\n")
    box_regression_path.write_text(source, encoding="utf-8")

    with (package_directory / "__init__.py").open("a", encoding="utf-8") as init_file:
        init_file.write(FVCORE_IMPORT)
