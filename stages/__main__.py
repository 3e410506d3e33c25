"""`python -m ovd.stages NAME` runs one stage. Settings are checked first, before anything heavy is imported."""

import importlib
import sys

from ovd.pipeline.preflight.settings import load_checked_settings
from ovd.pipeline.preflight.stage_code import validate_stage_code
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.interrupts import stop_with_parent
from ovd.pipeline.runtime.startup import exit_on_user_error

name = sys.argv[1]


def run_stage() -> None:
    """Import the stage module that the command line names, and call its `run` with the validated settings."""
    importlib.import_module(f"{__package__}.{name}").run(settings)


with exit_on_user_error():
    environment = read_environment()
    if environment.dvc_stage or environment.local_rank is not None:
        stop_with_parent()
    validate_stage_code(name)
    settings = load_checked_settings()
    is_relabeling = name == "relabel" and importlib.import_module(f"{__package__}.relabel").needs_model(settings)
    if is_relabeling or name == "evaluate" or name.startswith("train_"):
        from ovd.pipeline.runtime.launcher import launch_stage

        max_processes = settings.batches.micro_batches if name.startswith("train_") else sys.maxsize
        launch_stage(run_stage, [__package__, name], max_processes=max_processes)
    else:
        run_stage()
