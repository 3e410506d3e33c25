"""Finds the proposers that `propose.proposer` can name, without importing any."""

import pkgutil
from pathlib import Path

from ovd.pipeline.runtime import layout

IMPORTED = "imported"  # no model: the boxes come from `ovd import proposals`
PACKAGE_DIRECTORY = Path(__file__).parents[1] / "teachers/proposers"


def list_proposer_paths() -> dict[str, Path]:
    """Return the file or package directory of each proposer by name. The project's cannot replace a built-in one."""
    paths = {}
    for directory in (layout.PROPOSERS.absolute(), PACKAGE_DIRECTORY):
        for module in pkgutil.iter_modules([str(directory)]):
            paths[module.name] = directory / (module.name if module.ispkg else f"{module.name}.py")
    return dict(sorted(paths.items()))
