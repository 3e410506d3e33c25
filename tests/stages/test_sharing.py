"""A fresh clone with the images in another directory reuses the shared teacher outputs and models."""

import json
import shutil

import boto3
import pytest
from moto.server import ThreadedMotoServer

from ovd.pipeline.datasets import demo
from tests.project import Project

NO_DOWNLOADS = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    images = tmp_path_factory.mktemp("photos")
    demo.draw_dataset(images, train_scenes=12, val_scenes=2)
    project = Project.create(tmp_path_factory.mktemp("author"))
    project.use_small_shards()
    project.configure({"paths.data": str(images), "evaluate.teacher": True})
    project.run(
        f"dvc repro && dvc remote add --default team {tmp_path_factory.mktemp('remote')} && dvc push --run-cache"
    )
    project.commit()
    project.image_directory = images
    return project


@pytest.fixture
def teammate(author, tmp_path):
    author.run(f"git clone -q . {tmp_path / 'clone'}")
    project = Project(tmp_path / "clone")
    project.image_directory = shutil.copytree(author.image_directory, tmp_path / "elsewhere")
    project.run("git config user.name test && git config user.email test@example.com")
    yield project
    shutil.rmtree(project.directory)


@pytest.fixture
def s3(author, teammate, monkeypatch):
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name, value in {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1").create_bucket(Bucket="team")
    for project in (author, teammate):
        project.run(f"dvc remote add --local s3 s3://team/ovd && dvc remote modify --local s3 endpointurl {endpoint}")
    author.run("dvc push --run-cache --remote s3")
    yield
    server.stop()


def test_sharing_experiment_after_pull_runs_and_downloads_no_teacher(teammate, s3, tmp_path):
    teammate.variables |= NO_DOWNLOADS | {"HF_HOME": str(tmp_path / "no-weights")}
    teammate.configure({"paths.data": str(teammate.image_directory), "evaluate.teacher": True})
    ran = teammate.list_executed_stages("dvc pull --remote s3 && dvc exp run -S beta1=0.2")
    assert ran == ["ingest", "train_rkd", "train_final", "evaluate", "report"]
    assert "teacher" in teammate.read_json("data/results/metrics.json")


def test_sharing_added_images_and_edited_captions_cost_only_themselves(teammate, author, tmp_path):
    demo.draw_dataset(tmp_path / "more", train_scenes=14, val_scenes=1)
    (teammate.image_directory / "train/new").mkdir()
    captions = json.loads((teammate.image_directory / "annotations/captions_train.json").read_bytes())
    for index in (12, 13):
        shutil.copy(tmp_path / f"more/train/{index:05d}.jpg", teammate.image_directory / "train/new")
        captions["images"].append({"id": index, "file_name": f"new/{index:05d}.jpg"})
    captions["annotations"][0]["caption"] += " and a pangolin"
    (teammate.image_directory / "annotations/captions_train.json").write_text(json.dumps(captions))
    teammate.configure({"paths.data": str(teammate.image_directory), "ingest.novel": ["cat", "pangolin"]})

    # One new label, and for two new photos without captions any object and all 28 classes; then five crops of each.
    assert teammate.count_new_queries("dvc pull && dvc repro embed_regions") == {
        "propose": 1 + 2 * 29,
        "embed_regions": 10,
    }
    before, after = (
        {k: v for k, v in p.read_teacher_outputs().items() if "regions/part" in str(k)} for p in (author, teammate)
    )
    assert len(before) > 3 and len(set(before.values()) - set(after.values())) <= 1
