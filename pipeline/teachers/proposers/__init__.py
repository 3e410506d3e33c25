"""Models that draw boxes for text queries. Each module or package here, or in the project's `proposers/`, is a value of
`propose.proposer`.

It defines `MODEL`, the name that results carry, and `load(file, hardware)`, which returns an `ovd.Proposer`; `file` is
`paths.proposer`. It may define `REVISION`. If it cannot run without a file, `CHECKPOINT` says which to get. The
built-in ones import torch only in `load`, so that an idle stage starts fast.
"""

import importlib
import sys
from types import ModuleType

from ovd.pipeline.config.proposer_files import list_proposer_paths
from ovd.pipeline.runtime.errors import InputError


def import_proposer(name: str) -> ModuleType:
    """Return the module of the proposer `name`. The project's are imported as submodules of this package."""
    path = list_proposer_paths()[name]
    if str(path.parent) not in __path__:
        __path__.append(str(path.parent))
        sys.dont_write_bytecode = True  # DVC would take a __pycache__ in `proposers/` for an edit
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except (ImportError, SyntaxError) as error:
        raise InputError(f"propose.proposer: {path} cannot be imported: {error}") from None
    if not hasattr(module, "MODEL"):
        raise InputError(f"propose.proposer: {path} defines no `MODEL`, the name that its results carry.")
    return module
