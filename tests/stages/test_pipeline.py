"""The whole pipeline through DVC, with the real teachers, on a few scenes."""

import json
import re
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load

from ovd.pipeline.storage import shards
from tests.project import Project, read_code_examples

FROM_FINAL = ["train_final", "evaluate", "report"]
MODELS = ["base", "rkd", "final"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("finished"))
    output = project.run("dvc repro")
    assert output.count("> python -m ovd.stages") == 11 and "Could not" not in output
    project.commit()
    return project


@pytest.fixture
def project(finished, tmp_path):
    yield finished.copy(tmp_path / "project")
    shutil.rmtree(tmp_path / "project")


def test_pipeline_results(finished):
    metrics = finished.read_json("data/results/metrics.json")
    assert list(metrics) == MODELS
    assert all(
        list(scores) == ["ap50_novel", "ap50_base", "ap50_all", "ap", "validation"] for scores in metrics.values()
    )
    assert len({finished.read_weights(model) for model in MODELS}) == 3
    assert "ap50_novel" in finished.run("dvc metrics show")
    plots = json.loads(finished.run("dvc plots show --json"))
    assert "errors" not in plots and len(plots["data"]) == 5
    printed = finished.run("ovd results")
    assert "Novel AP50" in printed and "google/owlvit-base-patch32" in printed and "results/report.html" in printed
    regions = shards.read_table(finished.directory / "data/regions")
    assert regions["rank"].to_pylist() == [0, 1, 2, 3, 4] * 8


def test_pipeline_second_repro_runs_nothing(finished):
    assert finished.list_executed_stages("dvc repro") == []


def test_pipeline_experiment_reruns_only_what_its_setting_reaches(project):
    assert project.list_executed_stages("dvc exp run -S beta1=0.2") == ["train_rkd", *FROM_FINAL]
    [command] = [
        line
        for line in read_code_examples("docs/how-to/run-experiments.md", "sh")[0].splitlines()
        if "exp show" in line
    ]
    table = project.run(command)
    assert {"beta1", "5", "0.2", "final.ap50_novel"} <= set(table.split())
    assert max(map(len, table.splitlines())) <= 120


def test_pipeline_queued_experiment_with_zero_steps_passes_parent_on(project):
    project.run("dvc exp run --queue -n skip -S train_rkd.steps=0 -S train_final.steps=0 && dvc exp run --run-all")
    project.run("dvc exp apply skip")
    assert project.read_weights("base") == project.read_weights("rkd") == project.read_weights("final")
    assert project.read_json("data/models/final/model.json") == project.read_json("data/models/base/model.json")
    metrics = project.read_json("data/results/metrics.json")
    assert metrics["final"] == metrics["base"]
    assert "errors" not in json.loads(project.run("dvc plots show --json"))


def test_pipeline_stray_key_is_rejected_though_no_stage_reads_it(project):
    project.configure({"beta_1": 0.2})
    assert "beta_1 is not a setting. Did you mean 'beta1'?" in project.run("dvc repro", fails=True)


def test_pipeline_novel_training_boxes_change_no_weight(project, finished, tmp_path):
    """The same scenes in another folder, with every novel box replaced by a wrong one in every image."""
    data = shutil.copytree(
        project.directory / "data/manifest/scenes", tmp_path / "scenes", copy_function=shutil.copyfile
    )
    path = data / "annotations/instances_train.json"
    document = json.loads(path.read_bytes())
    novel = [
        row["train_id"]
        for row in shards.read_table(project.directory / "data/manifest/classes").to_pylist()
        if row["role"] == "novel"
    ]
    base = [box for box in document["annotations"] if box["category_id"] not in novel]
    assert len(base) < len(document["annotations"])
    wrong = [{"image_id": i["id"], "category_id": c, "bbox": [9, 9, 99, 99]} for i in document["images"] for c in novel]
    path.write_text(json.dumps(document | {"annotations": wrong + base}))
    project.configure({"paths.data": str(data)})

    assert project.list_executed_stages("dvc repro") == ["ingest", "report"]
    retrain = "dvc repro --force --single-item train_base train_rkd train_final"
    assert project.list_executed_stages(retrain) == ["train_base", "train_rkd", "train_final"]
    assert all(project.read_weights(model) == finished.read_weights(model) for model in MODELS)


def test_pipeline_documented_architecture_needs_one_subpackage_and_one_registry_line(project):
    document_path = "docs/how-to/add-an-architecture.md"
    source, registry_line = read_code_examples(document_path, "python")
    (project.directory / "ovd_model/architectures/toy_grid").mkdir()
    (project.directory / "ovd_model/architectures/toy_grid/__init__.py").write_text(source)
    registry = project.directory / "pipeline/config/model_kinds.py"
    registry.write_text(registry.read_text().replace("MODEL_KINDS = {\n", "MODEL_KINDS = {\n" + registry_line))
    # Every stage depends on pipeline/config, which holds the registry. The teachers' outputs come from their cache.
    assert project.count_new_queries(read_code_examples(document_path, "sh")[0]) == {"propose": 0, "embed_regions": 0}
    assert project.read_json("data/models/final/model.json")["architecture_name"] == "toy_grid"
    losses = project.read_json("data/models/final/losses.json")
    assert all(any(record[name] for record in losses) for name in ("cls", "box", "l1", "pms"))
    assert project.read_json("data/results/predictions/final.json")


def test_pipeline_documented_loss_loads_from_project_and_reruns_train_final(project, finished):
    path = project.directory / "losses/cosine.py"
    path.write_text(read_code_examples("docs/how-to/add-a-loss.md", "python")[0])
    assert project.list_executed_stages(read_code_examples("docs/how-to/add-a-loss.md", "sh")[0]) == FROM_FINAL
    assert all(record["cosine"] > 0 for record in project.read_json("data/models/final/losses.json"))
    assert project.read_weights("final") != finished.read_weights("final")
    assert json.loads(project.run("dvc status --json")) == {}
    path.write_text(path.read_text() + "# edit\n")
    assert set(json.loads(project.run("dvc status --json"))) == {"train_final"}


def test_pipeline_regions_from_another_clip_are_rejected(project):
    directory = project.directory / "data/regions"
    shards.write_table(
        directory, [shards.read_table(directory)], shards.read_provenance(directory) | {"model": "ViT-B-16-quickgelu"}
    )
    assert "data/regions come from another CLIP" in project.run("python -m ovd.stages train_rkd", fails=True)


def test_pipeline_documented_proposer_is_one_file_and_one_setting(project):
    (project.directory / "proposers/middle.py").write_text(
        read_code_examples("docs/how-to/add-a-teacher.md", "python")[0]
    )
    ran = project.list_executed_stages(read_code_examples("docs/how-to/add-a-teacher.md", "sh")[0])
    assert ran == ["propose", "embed_regions", "train_rkd", *FROM_FINAL]
    assert shards.read_table(project.directory / "data/regions")["box"][:2].to_pylist() == [
        [56, 56, 168, 168],
        [0, 0, 224, 224],
    ]
    assert "boxes from middle of the image" in project.run("ovd results")


def test_pipeline_evaluate_runs_only_model_that_has_changed(project, finished):
    output = project.run("dvc exp run -S alpha=0.5")
    assert re.findall(r"(\w+) is unchanged", output) == ["base", "rkd"]
    before, after = (variant.read_json("data/results/metrics.json") for variant in (finished, project))
    assert before["rkd"] == after["rkd"]
    assert "is unchanged" not in project.run("dvc exp run -S evaluate.detections=5")
    assert len(project.read_json("data/results/predictions/base.json")) == 5 * 12


def test_pipeline_two_processes_give_weights_and_detections_of_one(project):
    """With both kinds of batch, and CAKE."""
    project.configure({"cake.enabled": True, "cake.bank.min_quality": 0.0, "cake.bank.min_iou": 0.2})
    weights, predictions = [], []
    for processes in (2, 1):
        project.variables |= {"OVD_PROCESSES": str(processes), "OVD_PRECISION": "fp32"}
        output = project.run("rm -rf .ovd/scores && dvc repro --force --single-item evaluate train_final")
        assert ("2 processes" in output) == (processes == 2)
        weights.append(load(project.read_weights("final")))
        predictions.append(project.read_json("data/results/predictions/rkd.json"))
    assert weights[0]["bank.counts"].any() and any(
        record["pms"] for record in project.read_json("data/models/final/losses.json")
    )
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
    assert Counter(row["image_id"] for row in predictions[0]) == dict.fromkeys(range(12), 100)
    torch.testing.assert_close(*([row["score"] for row in rows] for rows in predictions), rtol=1e-4, atol=1e-5)
