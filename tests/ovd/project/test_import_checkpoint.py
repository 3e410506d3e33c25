import json
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from PIL import Image
from safetensors.torch import load_file

from benchmarks.ablations import run_stages
from ovd.pipeline.config import reader
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.hardware import CPU, Hardware
from ovd.pipeline.storage import shards, tables
from ovd.stages import train_base, train_rkd
from ovd_model.architectures.faster_rcnn.model import BOX_CODER
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.core.structures import Detections
from ovd_model.inference.prediction import predict_batch
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import TEXT_WEIGHT, read_model
from tests import coco_dataset, lvis_dataset
from tests.commands import run_ovd
from tests.project import ROOT

GOLDEN = load_file(ROOT / "tests/golden/oc_ovd_heads.safetensors")
IMAGE = ShortestEdgeResizer(64, 96)(
    coco_dataset.make_noise_image(0, (12, 9)).resize((96, 64), Image.Resampling.BICUBIC)
)
PROPOSALS = 12


@pytest.fixture(scope="module")
def models():
    """The golden heads read 48 features."""
    return {
        "coco": lvis_dataset.build_stock_model("c4"),
        "lvis": lvis_dataset.build_stock_model("fpn", masks=True, channels=16, head_width=48),
    }


def head(data, transfer):
    """The golden weights. For C4 they are padded to 2,048 features, and for LVIS more classes follow theirs."""
    weights = {
        name[2:]: value for name, value in GOLDEN.items() if name.startswith("w.") and (transfer or ".fc" not in name)
    }
    text = GOLDEN["text"]
    if data == "coco":
        del weights["cls_score.cls_bias"]
        weights = {
            name: F.pad(w, [n for side in w.shape[::-1] for n in (0, 2000 * (side == 48))])
            for name, w in weights.items()
        }
    else:
        text = torch.cat([text, torch.randn(1123, 32, generator=torch.Generator().manual_seed(0))])
    return weights | {"cls_score.zs_weight": F.pad(F.normalize(text).T, (0, 1)), "freq_weight": torch.ones(len(text))}


@torch.no_grad()
def detect_with_reference(model, weights):
    """By detectron2's modules and the equations of the heads."""

    def linear(x, name):
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    images = model.preprocess_image([{"image": IMAGE.flip(0)}])
    heads = model.roi_heads
    features = model.backbone(images.tensor)
    proposals = model.proposal_generator(images, features)[0][0].proposal_boxes[:PROPOSALS]
    maps = [features[name] for name in heads.in_features]
    x = (
        heads._shared_roi_transform(maps, [proposals]).mean((2, 3))
        if hasattr(heads, "res5")
        else heads.box_head(heads.box_pooler(maps, [proposals]))
    )
    embedded = linear(x, "cls_score.linear")
    if "cls_score.fc1.weight" in weights:
        projection = linear(
            F.leaky_relu(linear(weights["cls_score.linear.weight"], "cls_score.fc1"), 0.1), "cls_score.fc2"
        )
        embedded = x @ projection.T + linear(F.leaky_relu(linear(x, "cls_score.fc3"), 0.1), "cls_score.fc4")
    logits = 50 * F.normalize(embedded) @ weights["cls_score.zs_weight"] + weights.get("cls_score.cls_bias", 0)
    boxes = BOX_CODER.apply_deltas(linear(linear(x, "bbox_pred.0").relu(), "bbox_pred.2"), proposals.tensor)
    detections, _ = fast_rcnn_inference_single_image(boxes, logits.sigmoid(), (64, 96), 0.05, 0.5, 10_000)
    return heads.forward_with_given_boxes(features, [detections])[0] if heads.mask_on else detections


@pytest.mark.parametrize("transfer", [False, True])
@pytest.mark.parametrize("data", ["coco", "lvis"])
def test_import_checkpoint_matches_reference_detections(models, data, transfer):
    weights = head(data, transfer)
    run_ovd(f"import checkpoint {lvis_dataset.write_checkpoint(models[data], weights, Path('theirs.pth'))}")
    model = read_model(Path("weights/theirs"))
    detector = load_detector(model, Hardware(CPU, "fp32"))
    detector.eval_proposal_limits = (detector.eval_proposal_limits[0], PROPOSALS)
    [(actual, _)] = predict_batch(detector, [IMAGE], score_threshold=0.05, max_detections=10_000)
    expected = detect_with_reference(models[data], weights)

    def rows(detections, masks):
        table = torch.column_stack([detections.class_indices, detections.boxes, 10 * detections.scores, *masks])
        return torch.tensor(sorted(table.tolist(), key=lambda row: (row[0], sum(row[1:5]))))

    masks = ([10 * actual.masks.flatten(1)], [10 * expected.pred_masks.flatten(1)]) if data == "lvis" else ([], [])
    assert len(actual) > 5
    torch.testing.assert_close(
        rows(actual, masks[0]),
        rows(Detections(expected.pred_boxes.tensor, expected.scores, expected.pred_classes), masks[1]),
        atol=0.02,
        rtol=0,
    )
    classes = model.config.classes
    assert (list(classes)[2], list(classes.values()).count("novel")) == {
        "coco": ("car", 17),
        "lvis": ("airplane", 337),
    }[data]


def test_import_checkpoint_rejects_mismatched_keys_and_runs_no_code(models):
    weights = head("lvis", True)
    weights["extra.weight"] = weights.pop("cls_score.fc3.bias")
    message = run_ovd(
        f"import checkpoint {lvis_dataset.write_checkpoint(models['lvis'], weights, Path('a.pth'))}", fails=True
    )
    assert (
        "missing: roi_heads.box_predictor.cls_score.fc3.bias" in message
        and "unexpected: roi_heads.box_predictor.extra.weight" in message
    )

    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"model": {}, "trainer": CreatesDirectory()}, "b.pth")
    assert (
        "not opened" in run_ovd("import checkpoint b.pth", fails=True)
        and not Path("ran").exists()
        and not Path("weights").exists()
    )


def test_import_checkpoint_replaces_stage_and_predicts_masks(models, tmp_path):
    file = lvis_dataset.write_checkpoint(models["lvis"], head("lvis", False), Path("lvis_ovd_rkd.pth"))
    root = lvis_dataset.write_dataset(tmp_path / "lvis", [lvis_dataset.DOG, lvis_dataset.RARE])
    small = {
        "paths.data": str(root),
        "ingest.novel": [lvis_dataset.RARE],
        "model.fpn.channels": 16,
        "model.fpn.head_width": 48,
    }
    run_stages(small, "", "coco-ocovd")
    assert "Run `ovd use lvis-ocovd` first" in run_ovd(f"import checkpoint {file} --as rkd", fails=True)
    run_stages(small, "ingest", "lvis-ocovd")
    assert "train_rkd.steps: 0" in run_ovd(f"import checkpoint {file} --as rkd")
    imported = read_model(Path("weights/lvis_ovd_rkd"))
    settings = reader.load_settings(layout.PARAMS)
    text = [{"label": name, "embedding": row.tolist()} for name, row in zip("ab", GOLDEN["text"], strict=False)]
    shards.write_table(layout.TEXT, [tables.TEXT.empty_table().from_pylist(text, tables.TEXT)], imported.config.text)
    for stage in (train_base, train_rkd):
        stage.run(settings)
    parent = read_model(layout.MODELS / "rkd")
    assert all(
        torch.equal(value, parent.weights[name]) for name, value in imported.weights.items() if name != TEXT_WEIGHT
    )

    model_config = json.loads(Path("data/models/rkd/model.json").read_bytes()) | {
        "test_size": {"short_side": 64, "long_side": 96}
    }
    Path("data/models/rkd/model.json").write_text(json.dumps(model_config))
    run_ovd("predict lvis/train2017/1.jpg --model data/models/rkd --out out --min-score 0")
    [image] = json.loads(Path("out/predictions.json").read_bytes())
    assert model_config["format_version"] == 3 and {
        tuple(detection["mask"]["size"]) for detection in image["detections"]
    } == {(48, 64)}
    assert "mask_ap_r" in json.loads(run_ovd("evaluate --data lvis --model data/models/rkd --json"))
