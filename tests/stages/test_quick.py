"""The `quick` preset with the real OWL-ViT, on a few scenes. The stages run in this process."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from benchmarks.ablations import run_stages
from ovd.pipeline.config import presets, reader
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.weights import compute_fingerprint
from ovd.pipeline.storage import shards
from ovd.pipeline.teachers.weight_settings import get_start_weights
from ovd_model.predictor import Predictor
from ovd_model.serialization.model_directory import read_model
from tests.commands import run_ovd

SMALL = {
    "paths.data": str(layout.DEMO_DATA[0]),
    "ingest.demo_scenes": [3, 2],
    "batches.box.images": 2,
    "batches.box.short_side": 192,
    "batches.box.long_side": 192,
    "train_base.min_steps": 0,
    "train_final.min_steps": 0,
}
FROZEN = {"finetune.encoder_lr": 0, "finetune.distill": 0, "batches.zoom": None, "batches.flip": False}
PROJECTION = "classifier.linear.weight"


def run(stages, changes=None):
    return run_stages(SMALL | (changes or {}), stages, "quick")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("quick"))
        patch.setenv("OVD_DEVICE", "cpu")
        run("ingest tag propose embed_regions embed_text train_base relabel train_rkd train_final evaluate report")
        yield directory
    shutil.rmtree(directory)


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "project"))
    yield
    shutil.rmtree(tmp_path / "project")


def read(path):
    return json.loads(Path(path).read_bytes())


def test_quick_it_finds_objects_and_is_scored_beside_its_teacher(finished):
    metrics = read(layout.METRICS)
    assert list(metrics) == ["base", "rkd", "final", "teacher"] and list(metrics["teacher"]) == list(metrics["final"])
    assert metrics["teacher"]["ap50_all"] > 10 and metrics["final"]["ap50_all"] > 10
    report = layout.REPORT.read_text()
    assert "<td>teacher</td>" in report and "<button>teacher</button>" in report and "Similarity" not in report
    assert read(layout.MODELS / "final/model.json")["proposer"] == "google/owlvit-base-patch32"


def test_quick_evaluate_scores_stages_predictions_as_in_metrics_json(finished):
    for name, expected in read(layout.METRICS).items():
        options = f"--data {layout.MANIFEST}/scenes --predictions {layout.RESULTS}/predictions/{name}.json --json"
        assert json.loads(run_ovd(f"evaluate {options}")) == expected


def list_changed_weights():
    base, final = (read_model(layout.MODELS / name).weights for name in ("base", "final"))
    return {name for name in base if not torch.equal(base[name], final[name])}


def test_quick_fine_tunes_encoder_with_distillation_and_stores_its_choices(finished):
    base_history, history = (read(layout.MODELS / name / "losses.json") for name in ("base", "final"))
    assert (base_history[-1]["step"], history[-1]["step"]) == (2, 5)
    assert all(record[term] > 0 for record in history for term in ("cls", "l1", "scores"))
    assert {PROJECTION, "encoder.blocks.0.qkv.weight", "encoder.box_head.2.weight"} <= list_changed_weights()
    config = read(layout.MODELS / "final/model.json")
    assert config["test_size"] == {"patches": 36} and config["thresholds"]


def test_quick_with_frozen_encoder_trains_heads_on_cached_features(project):
    shutil.rmtree(layout.FEATURES)
    run("train_final", FROZEN)
    assert PROJECTION in list_changed_weights() and not any("encoder" in name for name in list_changed_weights())
    assert len(list(layout.FEATURES.iterdir())) == 3


def test_quick_with_tiles_trains_and_predicts(project):
    tiled = {"tile_size": 128, "train_base.steps": 1, "train_final.steps": 0, "threshold_images": 1}
    run("train_base train_rkd train_final evaluate", tiled | {"evaluate.teacher": False})
    assert Predictor(layout.MODELS / "final").tile_size == 128
    assert read(layout.METRICS)["final"]["ap50_all"] > 10


def test_quick_any_names_can_be_predicted_in_any_order(finished):
    image = finished / "data/manifest/scenes/val/00000.jpg"
    trained = Predictor(finished / "data/models/final", min_score=0.05)
    long_name = " ".join(["very"] * 24 + ["unicorn"])
    other = Predictor(
        finished / "data/models/final", [long_name, *map(str.upper, trained.classes[::-1])], min_score=0.05
    )
    before, after = trained(image), [item for item in other(image) if item.label != long_name]
    assert before and [item.label.upper() for item in before] == [item.label for item in after]
    assert [item.score for item in before] == pytest.approx([item.score for item in after], abs=1e-4)


def test_quick_plain_images_train_from_pseudo_labels_and_say_that_ap_cannot_be_measured(project, capsys):
    shutil.copytree(layout.MANIFEST / "scenes/train", "week 1")
    present = sorted({row["label"] for row in shards.read_table(layout.MANIFEST / "train_boxes").to_pylist()})
    plain = {"paths.data": "week 1", "ingest.novel": [*present, "fire extinguisher"], "train_final.full_score": 0.1}
    run("ingest tag propose embed_regions embed_text train_base relabel train_rkd train_final evaluate report", plain)
    printed, report = capsys.readouterr().out, layout.REPORT.read_text()
    assert "train_base has no boxes" in printed and "AP cannot be measured" in printed
    assert read(layout.METRICS)["final"] == dict.fromkeys(["ap50_novel", "ap50_base", "ap50_all", "ap"]) | {
        "validation": "none"
    }
    assert all(record["cls"] > 0 for record in read(layout.MODELS / "final/losses.json"))
    assert "AP cannot be measured" in report and "fire extinguisher" in report.partition('id="unsupervised"')[2][:200]
    assert report.partition('id="predictions"')[2].count("<img") == 3


def test_quick_teacher_is_scored_once(project, monkeypatch):
    before = read(layout.METRICS)["teacher"]
    monkeypatch.delattr(DetectionTask, "detect")
    run("train_final evaluate", FROZEN)
    assert read(layout.METRICS)["teacher"] == before
    with pytest.raises(AttributeError, match="detect"):
        run("evaluate", {"propose.prompt": "{name}"})


def test_quick_training_starts_from_earlier_model_with_other_classes(project):
    earlier = shutil.copytree(layout.MODELS / "final", Path("earlier"))
    start = {"paths.start": "earlier", "train_base.start": compute_fingerprint(earlier / "weights.safetensors")}
    run("ingest embed_text train_base", start | {"ingest.novel": ["cat", "unicorn"], "train_base.steps": 0})
    base = read_model(layout.MODELS / "base")
    assert torch.equal(base.weights[PROJECTION], read_model(earlier).weights[PROJECTION])
    assert "unicorn" in base.config.classes and len(base.text_embeddings) == len(base.config.classes)

    with pytest.raises(InputError, match=r"paths.start: .*earlier has no backbone.* Give `model`"):
        run("train_base", start | {"model.kind": "fpn"})
    with pytest.raises(InputError, match="training overwrites data/models/final"):
        get_start_weights(run("", start | {"paths.start": "data/models/final"}))


def test_quick_papers_parts_run_on_its_detector(project):
    papers = {"embed_text.encoder": "clip", "embed_regions.boxes": 5, "train_rkd.steps": 1, "train_final.steps": 6}
    papers |= {f"train_final.{component}": True for component in ("rkd", "pis", "transfer")} | {"cake.enabled": True}
    papers |= {"train_final.min_score": 0.001, "train_final.image_batch.images": 2}
    run("embed_regions embed_text train_base relabel train_rkd train_final evaluate", papers)
    history = read(layout.MODELS / "final/losses.json")
    assert all(any(record[term] for record in history) for term in ("cls", "l1", "irm", "pms", "cd", "align"))


def test_quick_its_parts_run_on_papers_detector(project):
    run("train_base relabel train_rkd train_final", {"model.kind": "fpn", "batches.flip": True})
    assert all(record["box"] is not None and record["cls"] > 0 for record in read(layout.MODELS / "final/losses.json"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cake.enabled": True}, "embed_text.encoder should be clip"),
        ({"propose.names": "captions"}, "propose.names should be all"),
        ({"embed_text.ensemble": True}, "ensemble needs the encoder clip"),
        ({"batches.patches": 600}, "auto, or a whole number from 4 to 576"),
        ({"model.kind": "fpn", "batches.patches": 180}, "model.kind should be owlvit"),
        ({"batches.zoom": [2, 1]}, "the minimum and then the maximum"),
        ({"train_base.lr": "fast"}, "auto, or a number above 0"),
        ({"tile_size": True}, "auto, or a side from 128"),
        ({"train_final.steps": "3 passes"}, "such as '3 epochs'"),
    ],
)
def test_quick_settings_that_cannot_work_are_named(tmp_path, changes, message):
    (tmp_path / "params.yaml").write_text(presets.render_preset("quick", changes))
    with pytest.raises(InputError, match=message):
        reader.load_settings(tmp_path / "params.yaml")
