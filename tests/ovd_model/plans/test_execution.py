from dataclasses import replace
from pathlib import Path

import pytest

from ovd.pipeline.config import presets, reader
from ovd.pipeline.runtime import layout
from ovd_model.plans import execution
from ovd_model.plans.plan import TrainingPlan
from ovd_model.serialization.model_directory import SavedModel, read_config
from ovd_model.thresholds import matching
from ovd_model.training.schedule import Schedule
from tests import tiny_model, tiny_vit

PARENT_THRESHOLDS = {"red": 0.9999}


@pytest.mark.parametrize(("step_count", "threshold_images"), [(0, 4), (1, 0), (1, 4)])
def test_execute_plan_replaces_thresholds_only_if_it_trains(tmp_path, monkeypatch, step_count, threshold_images):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    monkeypatch.setattr(execution, "compute_stage_key", lambda *_: "key")
    monkeypatch.setattr(execution, "create_live_writer", lambda _: None)
    monkeypatch.setattr(matching, "MIN_IOU", 0.01)  # so that a random model has true positives
    changes = {"threshold_images": threshold_images, "batches.micro_batches": 1}
    Path("params.yaml").write_text(presets.render_preset("quick", changes))
    settings = reader.load_settings(Path("params.yaml"))
    config = replace(tiny_vit.CONFIG, thresholds=PARENT_THRESHOLDS)
    parent = SavedModel(config, tiny_vit.build_detector().state_dict())
    dataset = tiny_model.draw_squares(tmp_path)
    plan = TrainingPlan(
        model_name="final",
        train_config=settings.train_final,
        schedule=Schedule(step_count=step_count, learning_rate=1e-4, warmup_steps=0),
        initial_model=parent,
        model_config=config,
        dataset=dataset,
        sources=(replace(tiny_model.create_source("box", dataset), resizer=tiny_vit.RESIZER),),
        losses=(tiny_model.create_detection_loss(criterion="aligned"),),
        finalize_model=lambda model: model.replace_classes(config.classes, parent.text_embeddings),
    )
    execution.execute_plan(plan, settings)
    thresholds = read_config(layout.MODELS / "final").thresholds
    assert (thresholds == PARENT_THRESHOLDS) == (step_count == 0)
    assert bool(thresholds) == bool(threshold_images)
