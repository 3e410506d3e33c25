"""Continues from `base`, and distills CLIP's region embeddings into the detector."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd_model.losses.rkd import RegionDistillationLoss
from ovd_model.plans.execution import execute_plan
from ovd_model.plans.supervised import create_supervised_plan
from ovd_model.plans.teacher_regions import read_teacher_regions
from ovd_model.serialization.model_directory import read_model


def run(settings: Settings) -> None:
    """Train the `rkd` model from `base`, with the region distillation loss unless `settings.train_rkd.steps` is 0."""
    base = read_model(layout.MODELS / "base")
    plan = create_supervised_plan("rkd", settings, settings.train_rkd, base)
    with TemporaryDirectory() as temporary_directory:
        if settings.train_rkd.steps:
            teacher = read_teacher_regions(settings, base, plan.dataset.images, Path(temporary_directory))
            plan = replace(
                plan,
                model_config=replace(base.config, proposer=teacher.proposer),
                dataset=replace(plan.dataset, teacher=teacher.regions),
                losses=(*plan.losses, RegionDistillationLoss(settings.beta1, settings.beta2)),
            )
        execute_plan(plan, settings)
