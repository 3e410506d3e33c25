"""Trains the detector on base-class boxes alone, from pretrained weights or an earlier model."""

from ovd.pipeline.config.schema import Settings
from ovd_model.plans.execution import execute_plan
from ovd_model.plans.initialization import create_initial_model
from ovd_model.plans.supervised import create_supervised_plan


def run(settings: Settings) -> None:
    """Train the `base` model with the supervised plan that `settings.train_base` configures."""
    plan = create_supervised_plan("base", settings, settings.train_base, create_initial_model(settings))
    execute_plan(plan, settings)
