import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from ovd.pipeline.config import reader
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.imports.released import ReleasedLabels
from ovd.pipeline.storage import shards
from tests import coco_dataset
from tests.project import Project

EMBEDDINGS = torch.randn(7, 512, generator=torch.Generator().manual_seed(0))
FILES = ["a.jpg", "b.v2.jpg", "n01/c.jpg", "d.jpg"]


@pytest.fixture
def project(tmp_path):
    coco_dataset.write_dataset(tmp_path / "photos", coco_dataset.make_instances(FILES))
    (tmp_path / "project").mkdir()
    project = Project.create(tmp_path / "project")
    project.configure({"paths.data": str(tmp_path / "photos"), "ingest.novel": ["cat"], "propose.names": "captions"})
    return project


@pytest.fixture
def released(tmp_path):
    """Lists that are long, short and empty, NumPy types, and all that the authors' own loader trips over."""
    pickles = {
        "classagnostic_distilfeats/a": [([i, -2, 30, 40], EMBEDDINGS[i : i + 1]) for i in range(7)],
        "classagnostic_distilfeats/b.v2": [(np.array([1, 2, 30, 40]), EMBEDDINGS[6:].half().requires_grad_())],
        "classagnostic_distilfeats/n01/c": [],
        "class_specific/a": {
            np.int64(2): ([[np.int32(5), 6, 40, 41], [0, 0, 9, 9]], [np.float32(0.99), 0.97]),
            1: ([[1, 1, 20, 20]], [0.5]),
            "salient": "anything",
        },
        "class_specific/b.v2": {1: ([], [])},
        "class_specific/n01/c": {},
    }
    for name, document in pickles.items():
        path = tmp_path / f"coco_props/{name}.pkl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(document))
    return tmp_path / "coco_props"


def read_rows(project, table, *columns):
    return [tuple(row.values()) for row in shards.read_table(project.directory / table).select(columns).to_pylist()]


def test_import_proposals_trains_without_teacher_and_survives_later_runs(project, released):
    without_mavl = {"propose.proposer": "mavl", "propose.weights": "sha256:unset", "paths.proposer": "missing.pth"}
    project.configure({"paths.data": str(released.parent / "photos"), "ingest.novel": ["cat"], **without_mavl})
    output = project.run(f"ovd import proposals {released}")
    assert "2 of 4 training images" in output and "Regions: 2 of 4 images; none for 2, such as train/d.jpg" in output
    assert "Boxes with a class: 1 of 4 images" in output
    output = project.run("dvc repro")
    assert "new queries" not in output and "1 pseudo-boxes on 1 images" in output
    assert "boxes from MAVL (OC-OVD's released labels)" in output
    named = [row for row in read_rows(project, "data/proposals", "image", "label", "box") if row[1]]
    assert named == [("train/a.jpg", "cat", [5, 6, 40, 41]), ("train/a.jpg", "horse", [1, 1, 20, 20])]
    regions = read_rows(project, "data/regions", "box", "embedding")
    assert [box for box, _ in regions] == [[i, -2, 30, 40] for i in range(5)] + [[1, 2, 30, 40]]
    assert [embedding for _, embedding in regions] == EMBEDDINGS[:5].tolist() + EMBEDDINGS[6:].half().tolist()

    before = project.read_teacher_outputs()
    project.commit()
    project.run("rm -r imports/coco_props && dvc checkout && dvc repro --force embed_regions")
    assert project.read_teacher_outputs() == before and "parquet" not in project.run("git ls-files")


def test_import_proposals_rejects_half_a_release_and_moved_images(project, released, tmp_path):
    assert "no pickles under classagn" in project.run(f"ovd import proposals {released}/class_specific", fails=True)
    project.run(f"ovd import proposals {released} && mkdir ../photos/images && mv ../photos/train ../photos/images")
    assert "Import again" in project.run("dvc repro propose", fails=True)


def test_import_proposals_prefers_authors_label_file(project, released):
    (released / "tags_pis.json").write_text(json.dumps({"images": [{"file_name": "a.jpg", "pos_category_ids": [1]}]}))
    project.run(f"ovd import proposals {released} --name mine")
    assert {label for (label,) in read_rows(project, "imports/mine/proposals", "label")} == {None, "horse"}
    assert reader.load_settings(project.directory / "params.yaml").train_final.min_score == 0
    project.run("sed -i 's/names: captions/names: all/' params.yaml")
    assert "only for the authors' caption labels" in project.run("dvc repro propose", fails=True)


def test_import_proposals_rejects_class_boxes_without_any_region(project, released):
    for stem in ("a", "b.v2"):
        (released / f"classagnostic_distilfeats/{stem}.pkl").write_bytes(pickle.dumps([]))
    assert "no region for any training image" in project.run(f"ovd import proposals {released}", fails=True)
    assert not list(project.directory.glob("imports/*"))


@pytest.mark.parametrize("fault", ["code", "nested code", "shape", "id"])
def test_import_proposals_names_bad_pickle_and_changes_nothing(project, released, tmp_path, fault):
    class Calls:
        def __init__(self, function, argument):
            self.call = (function, (argument,))

        def __reduce__(self):
            return self.call

    code = Calls(os.mkdir, str(tmp_path / "ran"))
    nested = Calls(torch.storage._load_from_bytes, pickle.dumps(code, protocol=2))
    document = {"code": code, "nested code": nested, "shape": {1: ([[1, 2]], [1])}, "id": {77: ([], [])}}[fault]
    (released / "class_specific/d.pkl").write_bytes(pickle.dumps(document))
    before = (project.directory / "params.yaml").read_text()
    assert "class_specific/d.pkl" in project.run(f"ovd import proposals {released}", fails=True)
    assert not (tmp_path / "ran").exists() and not list(project.directory.glob("imports/*"))
    assert (project.directory / "params.yaml").read_text() == before


def test_import_proposals_embeds_boxes_of_results_file(project, tmp_path):
    results = [
        (1, 2, [5, 6, 20, 20], 0.5),
        (1, 2, [6, 6, 20, 20], 0.75),
        ("2", 2, [1, 1, 9, 9], 0.5),
        (2, 99, [30, 0, 9, 9], 1),
    ]
    keys = ("image_id", "category_id", "bbox", "score")
    (tmp_path / "yolo.json").write_text(json.dumps([dict(zip(keys, result, strict=True)) for result in results]))
    assert project.count_new_queries("ovd import proposals ../yolo.json && dvc repro embed_regions") == {
        "embed_regions": 3
    }
    # Only the first image's caption names a cat.
    assert read_rows(project, "data/proposals", "image", "label", "box") == [
        ("train/a.jpg", None, [6, 6, 26, 26]),
        ("train/a.jpg", "cat", [6, 6, 26, 26]),
        ("train/b.v2.jpg", None, [30, 0, 39, 9]),
        ("train/b.v2.jpg", None, [1, 1, 10, 10]),
    ]
    assert [len(embedding) for (embedding,) in read_rows(project, "data/regions", "embedding")] == [512] * 3


def test_read_proposals_uses_imagenet_label_file_and_ignores_coco_ids_on_lvis(released):
    image_infos = [
        ImageInfo(Path(), name, "", 64, 48, True) for name in ("train2017/a.jpg", "imagenet/n02084071/x.JPEG")
    ]
    images = [
        {"id": 7, "file_name": "n02084071/x.JPEG", "pos_category_ids": [2]},
        {"file_name": "a.jpg", "pos_category_ids": [2]},
    ]
    document = {"images": images, "annotations": [{"image_id": 7, "category_id": 2, "bbox": [5, 6, 40, 41]}]}
    (released / "imagenet_lvis_image_info_pis.json").write_text(json.dumps(document))
    labels = ReleasedLabels(released, image_infos, {1: "aerosol_can", 2: "dog"}, lvis=True)
    outputs = [labels.read_proposals(image, [])[1:] for image in image_infos]
    actual = [[(output.query, output.array.tolist()) for output in image_outputs] for image_outputs in outputs]
    assert actual == [[], [("dog", [5, 6, 40, 41, 1])]]
