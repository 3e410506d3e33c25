import pytest

from ovd.pipeline.config import presets, reader
from ovd.pipeline.runtime.errors import InputError

DEMO = presets.render_preset("demo", {})


def load_changed_settings(tmp_path, text):
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8", newline="")
    return reader.load_settings(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"betta1": 0.2}, "betta1 is not a setting. Did you mean 'beta1'"),
        ({"train_rkd.stpes": 5}, "train_rkd.stpes is not a setting. Did you mean 'train_rkd.steps'"),
        ({"train_rkd.beta1": 5}, "train_rkd.beta1 is not a setting. Did you mean 'beta1'"),
        ({"train_final.parent": "rdk"}, "train_final.parent is 'rdk'.*Did you mean 'rkd'"),
        ({"propose.proposer": "owl-vit"}, "propose.proposer.*Did you mean 'owlvit'"),
        ({"beta1": -1}, "beta1 is -1: should be greater than or equal to 0"),
        ({"beta1": "0,2"}, "beta1 is '0,2': should be a valid number"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"train_base.steps": True}, "train_base.steps is True: should be a whole number"),
        ({"train_base.steps": 1.5}, "train_base.steps is 1.5"),
        ({"clip.model": "ViT-B-32"}, "Did you mean clip.model 'ViT-B-32-quickgelu'"),
        ({"embed_text.prompt": "a photo"}, "embed_text.prompt.*{name}"),
        ({"model.anchor_sizes": [32]}, "model.anchor_sizes needs 4 sizes"),
        ({"model.depth": 50}, "model.weights.*'resnet50.a1_in1k'"),
        ({"train_rkd.teacher_boxes": 6}, "at most embed_regions.boxes"),
        ({"evaluate": None}, "evaluate should hold"),
    ],
)
def test_load_settings_reports_invalid_key_or_value(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_changed_settings(tmp_path, presets.render_preset("demo", changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEMO + "beta1: 0.3\n", "duplicate key"),
        (DEMO + "\tx", "not valid YAML"),
        ("", "The file should hold"),
        (DEMO + "train.step: 3", "Did you mean .train_.*steps.. Write each"),
    ],
)
def test_load_settings_reports_malformed_file(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"(?s)params\.yaml.*{message}"):
        load_changed_settings(tmp_path, text)


def test_load_settings_accepts_editor_variations(tmp_path):
    typed = "\ufeff" + DEMO.replace("pis: true", "pis: yes").replace("0.05", "5e-2").replace("\n", "\r\n")
    assert load_changed_settings(tmp_path, typed) == load_changed_settings(tmp_path, DEMO)


@pytest.mark.parametrize(
    ("steps", "count"), [("3 epochs", 75), ("1 Epoch", 25), ("0.5epochs", 13), ("0 epochs", 0), (7, 7)]
)
def test_resolve_steps_scales_with_image_count(tmp_path, steps, count):
    settings = load_changed_settings(
        tmp_path, presets.render_preset("demo", {"train_base.steps": steps, "batches.micro_batches": 2})
    )
    assert settings.train_base.resolve_steps(200, settings.batches) == count
