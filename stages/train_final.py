"""Continues from its parent with distillation, pseudo-labels, weight transfer and CAKE, each of them optional."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd_model.plans.execution import execute_plan
from ovd_model.plans.final import create_final_plan
from ovd_model.serialization.model_directory import read_model


def run(settings: Settings) -> None:
    """Train the `final` model, starting from the model that `settings.train_final.parent` names."""
    parent = read_model(layout.MODELS / settings.train_final.parent)
    with TemporaryDirectory() as temporary_directory:
        execute_plan(create_final_plan(settings, parent, Path(temporary_directory)), settings)
