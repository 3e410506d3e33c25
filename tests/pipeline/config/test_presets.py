from pathlib import Path

import pytest
from pydantic import BaseModel

from ovd.pipeline.config import presets, reader
from ovd.pipeline.runtime.errors import InputError


def load_preset_settings(tmp_path, name):
    (tmp_path / "params.yaml").write_text(presets.render_preset(name, {}))
    return reader.load_settings(tmp_path / "params.yaml")


@pytest.mark.parametrize("name", presets.NAMES)
def test_render_preset_is_valid_and_keeps_comments(tmp_path, name):
    load_preset_settings(tmp_path, name)
    assert presets.render_preset(name, {}).count("#") == (presets.PRESETS / "demo.yaml").read_text().count("#")


@pytest.mark.parametrize("name", [name for name in presets.NAMES if name != "demo" and "lvis" not in name])
def test_presets_keep_paper_loss_weights_except_demo(tmp_path, name):
    settings = load_preset_settings(tmp_path, name)
    assert (settings.beta1, settings.beta2, settings.alpha, settings.cake.lambda2) == (0.15, 0.15, 0.1, 0.15)


def test_coco_ocovd_matches_paper(tmp_path):
    settings = load_preset_settings(tmp_path, "coco-ocovd")
    model = settings.model
    final = settings.train_final
    assert (model.kind, model.depth, model.rois, model.anchor_sizes) == ("c4", 50, 512, [32, 64, 128, 256, 512])
    assert (model.rpn_train, model.rpn_test) == ((12000, 2000), (6000, 1000))
    assert (settings.batches.micro_batches, settings.train_rkd.teacher_boxes) == (8, 5)
    assert settings.batches.box.model_dump() == {"images": 2, "short_side": 800, "long_side": 1333}
    assert final.image_batch.model_dump() == {"images": 8, "short_side": 400, "long_side": 667}
    for stage in (settings.train_base, settings.train_rkd, final):
        assert (stage.steps, stage.lr, stage.warmup_steps, stage.max_grad_norm) == (90000, 0.02, 1000, None)
    assert (settings.propose.proposer, final.min_score) == ("mavl", 0.95)
    assert (settings.tag.mining, settings.propose.names, settings.ingest.unlisted) == ("oc-ovd", "captions", False)
    assert (final.parent, final.rkd, final.pis, final.transfer) == ("rkd", True, True, True)
    assert (settings.clip.model, settings.embed_text.prompt) == ("ViT-B-32-quickgelu", "a photo of a {name}")
    assert (settings.evaluate.min_score, settings.evaluate.detections) == (0.05, 100)


def test_coco_cake_extends_coco_ocovd_with_cake_settings(tmp_path):
    baseline = load_preset_settings(tmp_path, "coco-ocovd")
    settings = load_preset_settings(tmp_path, "coco-cake")
    cake = settings.cake
    assert settings.model_copy(update={"cake": baseline.cake}) == baseline and not baseline.cake.enabled
    assert (cake.lambda1, cake.lambda2, cake.lambda3, cake.bank.capacity, cake.rpn.tau) == (1, 0.15, 0.5, 10, 5)
    assert cake.enabled and cake.cd.enabled and cake.bank.enabled and cake.rpn.enabled
    assert settings.benchmark == "ws-ovd"


def list_differences(first, second, prefix=""):
    for name, value in second:
        if isinstance(value, BaseModel):
            yield from list_differences(getattr(first, name), value, f"{prefix}{name}.")
        elif value != getattr(first, name):
            yield prefix + name, value


def test_lvis_ocovd_differs_from_coco_by_paper_settings(tmp_path):
    coco = load_preset_settings(tmp_path, "coco-ocovd")
    lvis = load_preset_settings(tmp_path, "lvis-ocovd")
    assert (coco.federated_classes, coco.model.masks, coco.model.logit_bias, coco.batches.jitter) == (
        0,
        False,
        None,
        None,
    )
    assert lvis.model.fpn.model_dump() == {"first_level": 2, "channels": 256, "head_width": 1024}
    assert dict(list_differences(coco, lvis)) == {
        "beta1": 0.25,
        "beta2": 0.13,
        "seed": 9112072,
        "federated_classes": 50,
        "paths.data": Path("datasets/lvis"),
        "model.kind": "fpn",
        "model.rpn_train": (2000, 1000),
        "model.rpn_test": (1000, 1000),
        "model.masks": True,
        "model.logit_bias": -4.6,
        "batches.jitter": (640, 800),
        "batches.repeat_threshold": 0.001,
        "train_final.min_score": 0,
        "evaluate.min_score": 0.0001,
        "evaluate.detections": 300,
        "evaluate.teacher": False,
    }


def test_lvis_cake_extends_lvis_ocovd_with_cake_settings(tmp_path):
    actual = dict(
        list_differences(load_preset_settings(tmp_path, "lvis-ocovd"), load_preset_settings(tmp_path, "lvis-cake"))
    )
    assert actual == {"beta1": 0.2, "beta2": 0.2, "cake.enabled": True, "cake.lambda2": 0.2, "cake.lambda3": 0.25}


def test_render_preset_suggests_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'quick-ocovd'"):
        presets.render_preset("quick_ocovd", {})


@pytest.mark.parametrize("changes", [{"train_final.pis": False}, {"benchmark": "g-ovd"}, {"benchmark": "v-ovd"}])
def test_settings_disable_weight_transfer_without_pseudo_boxes(tmp_path, changes):
    assert load_preset_settings(tmp_path, "demo").uses_transfer
    (tmp_path / "params.yaml").write_text(presets.render_preset("demo", changes))
    settings = reader.load_settings(tmp_path / "params.yaml")
    assert not settings.uses_pseudo_boxes and not settings.uses_transfer
