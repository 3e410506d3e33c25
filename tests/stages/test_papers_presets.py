"""The papers' four presets on real images. Only sizes, step counts and the values in the weight files differ."""

import importlib
import json
import os
import pickle
import re
import shutil

import pytest
import torch

from benchmarks import sample_images
from ovd.pipeline.config import editing, reader
from ovd.pipeline.runtime import layout
from ovd.pipeline.teachers.proposers.mavl import proposer as mavl_proposer
from tests import lvis_dataset, tiny_model
from tests.commands import run_ovd
from tests.pipeline.teachers.test_mavl import GOLDEN_DIRECTORY, golden_weight
from tests.project import Project

SIZES = {
    "train_base.steps": 0,  # train_rkd has all of its losses
    "train_rkd.steps": 1,
    "train_final.steps": 1,
    "model.depth": 18,
    "model.fpn.channels": 32,
    "model.fpn.head_width": 64,
    "model.rpn_train": [100, 20],
    "model.rpn_test": [50, 5],
    "model.rois": 8,
    "batches.micro_batches": 4,
    "batches.box.images": 1,
    "batches.box.short_side": 96,
    "batches.box.long_side": 160,
    "train_final.image_batch.images": 1,
    "train_final.image_batch.short_side": 64,
    "train_final.image_batch.long_side": 96,
    "evaluate.detections": 20,
}
LVIS_SIZES = {"batches.jitter": [64, 96]}
COCO_NOVEL_CLASSES = ["cat", "bus"]
LOSS_NAMES = {"ocovd": ["cls", "l1", "irm", "pms"], "cake": ["cls", "pms", "cd", "align"]}


@pytest.fixture(scope="module")
def weights_directory(tmp_path_factory):
    """Synthetic weights in the released layouts. This MAVL gives every box a score near 1."""
    directory = tmp_path_factory.mktemp("weights")
    state = {}
    for key, shape in json.loads((GOLDEN_DIRECTORY / "mavl_keys.json").read_bytes()).items():
        # Most parameters are in the text encoder. A matrix that repeats one row is stored as that row.
        stored_shape = [1, shape[1]] if "text_encoder" in key and len(shape) == 2 else shape
        state[key] = torch.tensor(golden_weight(key, stored_shape), dtype=torch.float16).expand(shape)
    state |= {key: -value for key, value in state.items() if re.fullmatch(r"class_embed\.\d\.bias", key)}
    torch.save({"model": state}, directory / "MDef_DETR_r101_epoch20.pth")
    blobs = {}
    resnet_state = tiny_model.build_detector(hardware=None).backbone.bottom_up.state_dict()
    resnet_state["stem.conv1.norm.weight"].fill_(0.02)  # MSRA's convention does not divide pixels by their deviation
    for name, value in resnet_state.items():
        name = re.sub(r"^(res\d)\.(\d)\.", r"\1_\2_", name).replace("stem.conv1.norm", "res_conv1_bn")
        for old, new in {"conv1.": "branch2a.", "conv2.": "branch2b."}.items():
            name = name if name.startswith("stem") else name.replace(old, new)
        name = name.replace("stem.", "").replace("shortcut", "branch1").replace(".norm", "_bn")
        if "running" not in name:
            blobs[name.replace("_bn.weight", "_bn_s").replace(".bias", "_b").replace(".weight", "_w")] = value.numpy()
    (directory / "R-50.pkl").write_bytes(pickle.dumps(blobs))
    yield directory
    shutil.rmtree(directory)


def write_coco_subset(real_data, directory):
    """Write two training images and one validation image, with 7 classes."""
    sample_images.write_subset(real_data / "coco-mini", directory, 2)
    class_names = {"person", "bear", "chair", "oven", "refrigerator", *COCO_NOVEL_CLASSES}
    for path in directory.glob("annotations/instances_*.json"):
        document = json.loads(path.read_bytes())
        categories = [category for category in document["categories"] if category["name"] in class_names]
        category_ids = {category["id"] for category in categories}
        boxes = [box for box in document["annotations"] if box["category_id"] in category_ids]
        path.write_text(json.dumps(document | {"categories": categories, "annotations": boxes}))


def write_lvis_subset(real_data, directory):
    """Write two training images, one validation image and one synset directory, with about 40 classes."""
    document = json.loads((real_data / "lvis-mini/annotations/lvis_v0.5_as_v1_val.json").read_bytes())
    names = [image["coco_url"].rpartition("/")[2] for image in document["images"]]
    for name, subdirectory in zip(names, ["val2017"] * 3 + ["imagenet/n02084071"], strict=False):
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(real_data / "lvis-mini/val2017" / name, directory / subdirectory / name)
    images = {image["id"]: image for image in document["images"][:3]}
    category_ids = {box["category_id"] for box in document["annotations"] if box["image_id"] in images}
    category_ids.update(*(image["neg_category_ids"] for image in images.values()), lvis_dataset.get_category_ids("dog"))
    category_ids.update(category["id"] for category in document["categories"][::100])
    document["categories"] = [category for category in document["categories"] if category["id"] in category_ids]
    for split, images in (("train", document["images"][:2]), ("val", document["images"][2:3])):
        boxes = [box for box in document["annotations"] if box["image_id"] in {image["id"] for image in images}]
        subset = document | {"images": images, "annotations": boxes}
        (directory / f"lvis_v1_{split}.json").write_text(json.dumps(subset))


def use_preset(dataset, method):
    novel_option = f"--novel {','.join(COCO_NOVEL_CLASSES)}" if dataset == "coco" else ""
    run_ovd(f"use {dataset}-{method} --data ../dataset {novel_option}")
    layout.PARAMS.write_text(editing.apply_changes(layout.PARAMS, SIZES | (LVIS_SIZES if dataset == "lvis" else {})))


def run_stages(stage_names):
    settings = reader.load_settings(layout.PARAMS)
    for name in stage_names:
        importlib.import_module(f"ovd.stages.{name}").run(settings)


def assert_trained_and_evaluated(project, dataset, method):
    [record] = project.read_json("data/models/final/losses.json")
    assert all(record[name] is not None for name in LOSS_NAMES[method] + ["mask"] * (dataset == "lvis"))
    assert (record.get("cd") is not None) == (method == "cake")
    metrics = project.read_json("data/results/metrics.json")["final"]
    assert metrics["ap"] is not None and ("mask_ap_r" in metrics) == (dataset == "lvis")


@pytest.mark.parametrize(
    ("dataset", "write_subset", "dvc_method", "in_process_method", "changed_stages"),
    [
        ("coco", write_coco_subset, "ocovd", "cake", ["train_final"]),
        ("lvis", write_lvis_subset, "cake", "ocovd", ["train_rkd", "train_final"]),
    ],
    ids=["coco", "lvis"],
)
def test_presets_run_every_stage(
    real_data,
    weights_directory,
    tmp_path,
    monkeypatch,
    dataset,
    write_subset,
    dvc_method,
    in_process_method,
    changed_stages,
):
    """Each dataset and each method passes through DVC once. The other preset reuses the outputs that they share."""
    write_subset(real_data, tmp_path / "dataset")
    (tmp_path / "project").mkdir()
    project = Project.create(tmp_path / "project")
    shutil.copytree(weights_directory, project.directory / "weights", copy_function=os.link)
    # MAVL's image size is no setting, so it is reduced both in this process and in the project's copy of the code.
    monkeypatch.setattr(mavl_proposer, "SHORT_SIDE", 96)
    project.run("sed -i.bak 's/^SHORT_SIDE = .*/SHORT_SIDE = 96/' pipeline/teachers/proposers/mavl/proposer.py")
    monkeypatch.chdir(project.directory)
    monkeypatch.setenv("OVD_DEVICE", "cpu")

    use_preset(dataset, dvc_method)
    # Under DVC these stages then read the teacher output cache, and do not import torch again.
    run_stages(["ingest", "tag", "propose", "embed_regions"])
    assert project.list_executed_stages("dvc repro")[-3:] == ["train_final", "evaluate", "report"]
    assert_trained_and_evaluated(project, dataset, dvc_method)

    use_preset(dataset, in_process_method)
    run_stages([*changed_stages, "evaluate", "report"])
    assert_trained_and_evaluated(project, dataset, in_process_method)
    shutil.rmtree(project.directory)
