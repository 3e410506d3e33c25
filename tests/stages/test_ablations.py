"""Every command of docs/method/published-results.md, for a few steps, in this process to save start-up time."""

import hashlib
import json
import re
import shutil

import pytest
from ruamel.yaml import YAML

from benchmarks.ablations import run_stages
from ovd.pipeline.config import reader
from ovd.pipeline.datasets import demo
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards
from ovd_model.serialization.model_directory import TEXT_WEIGHT, read_model
from tests.project import ROOT, TINY, Project

# So that a detector of a few steps fills the bank, and every run has both kinds of batch.
QUICK = {
    "ingest.demo_scenes": [4, 2],
    "batches.micro_batches": 1,
    "batches.box.short_side": 128,
    "train_final.image_batch.short_side": 96,
    "train_final.steps": 5,
    "cake.label_by": "teacher",
    "cake.bank.min_quality": 0.0,
    "cake.bank.min_iou": 0.2,
    "cake.rpn.refresh_steps": 1,
}


def run(project, changes, stages):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.directory)
        patch.setenv("OVD_DEVICE", "cpu")
        patch.setattr(demo, "MENTIONED", 1)  # so that a few scenes have labels of every kind
        run_stages(TINY | QUICK | changes, stages)


def trained(project, name="final"):
    """A hash of each weight but the class names' embeddings."""
    weights = read_model(project.directory / layout.MODELS / name).weights
    return {k: hashlib.sha256(v.numpy().tobytes()).digest() for k, v in weights.items() if k != TEXT_WEIGHT}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("prepared"))
    run(project, {}, "ingest tag embed_text propose embed_regions train_base train_rkd")
    return project


@pytest.fixture
def project(prepared, tmp_path):
    yield prepared.copy(tmp_path / "project")
    shutil.rmtree(tmp_path / "project")


def test_ablations_every_documented_row_runs_and_gives_its_own_weights(project):
    rows = re.findall(r"`dvc exp run([^`]*)` \|", (ROOT / "docs/method/published-results.md").read_text())
    rows = [row.replace("-S train_final.steps=720000", "").replace("1280", "160") for row in rows]  # the 8x, in small
    settings = [{k: YAML(typ="safe").load(v) for k, v in re.findall(r"-S '?(\S+)=([^\s']+)", row)} for row in rows]
    assert len(settings) >= 17

    def earlier_stages(changes):
        if changes.get("benchmark") == "c-ovd":
            return "tag propose train_rkd"
        return "train_rkd" if any(key.startswith(("beta", "train_rkd")) for key in changes) else ""

    results = []
    for changes in sorted(settings, key=lambda changes: len(earlier_stages(changes))):
        run(project, changes, f"{earlier_stages(changes)} train_final")
        results.append((changes, trained(project)))
    # Only weights that all rows have, so that a layer which does nothing cannot tell two apart.
    shared = sorted(set.intersection(*(set(weights) for _, weights in results)))
    distinct = {tuple(weights[name] for name in shared): changes for changes, weights in results}
    assert list(distinct.values()) == [changes for changes, _ in results]


def test_ablations_renaming_novel_classes_matters_only_where_training_may_know_them(project):
    def weights(changes, *benchmarks):
        actual = {}
        for benchmark in benchmarks:
            run(project, changes | {"benchmark": benchmark, "cake.enabled": True}, "tag propose train_final")
            actual[benchmark] = trained(project)
        return actual

    before = weights({}, "v-ovd", "c-ovd", "ws-ovd")
    novel = reader.load_settings(project.directory / "params.yaml").ingest.novel
    scenes = shutil.copytree(project.directory / "data/manifest/scenes", project.directory / "scenes")
    for path in scenes.glob("annotations/instances_*.json"):
        document = json.loads(path.read_bytes())
        for category in document["categories"]:
            category["name"] = f"thing {category['name'][::-1]}" if category["name"] in novel else category["name"]
        path.write_text(json.dumps(document))
    renamed = {"paths.data": str(scenes), "ingest.novel": [f"thing {name[::-1]}" for name in novel]}
    run(project, renamed, "ingest embed_text train_base train_rkd")

    after = weights(renamed, "v-ovd", "ws-ovd", "c-ovd")
    assert {name: before[name] == after[name] for name in before} == {"v-ovd": True, "c-ovd": True, "ws-ovd": False}
    assert set(shards.read_table(project.directory / layout.TAGS)["label"].to_pylist()) & set(
        novel
    )  # as everyday words
    assert "thing tac" in project.read_json("data/models/final/model.json")["classes"]


@pytest.mark.parametrize("component", ["cd", "bank", "rpn"])
def test_ablations_each_part_of_cake_runs_alone_and_is_evaluated(project, component):
    switches = {f"cake.{name}.enabled": name == component for name in ("cd", "bank", "rpn")}
    others = {"cake.cd.form": "printed", "cake.rpn.form": "printed", "cake.rpn.box_loss": "giou"}
    run(project, {"cake.enabled": True, **switches, **others}, "train_final evaluate report")
    history = project.read_json("data/models/final/losses.json")
    logged = {name for name in ("cd", "bank_fill", "align") if any(record[name] for record in history)}
    assert logged == {{"cd": "cd", "bank": "bank_fill", "rpn": "align"}[component]}
    assert list(project.read_json(layout.RECALL)["final"]) == [
        "novel_at_10",
        "novel_at_100",
        "base_at_10",
        "base_at_100",
    ]
    assert "data:image/png;base64,iVBOR" in (project.directory / layout.REPORT).read_text()
