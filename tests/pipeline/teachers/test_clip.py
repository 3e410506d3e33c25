from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms

from ovd.pipeline.datasets import demo
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.kernels.transformer import FusedTransformer
from ovd.pipeline.labeling.region_task import RegionTask, format_box_query
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import Hardware, detect_hardware
from ovd.pipeline.runtime.weights import Weights, compute_fingerprint
from ovd.pipeline.teachers.clip_model import load_clip
from ovd.pipeline.teachers.protocols import InferenceRequest
from ovd.pipeline.teachers.region_encoders.clip import ClipRegionEncoder, crop_region
from ovd.pipeline.teachers.text_encoders.clip import embed_names
from tests.coco_dataset import make_noise_image

MODEL = "ViT-B-32-quickgelu"
OPENAI = Weights("openai")
BOXES = [(0, 0, 224, 224), (-10, 40, 200, 150)]
TEXTS = ["a photo of a cat", "word " * 100]


@given(st.integers(-20, 50), st.integers(-20, 40), st.integers(1, 70), st.integers(1, 70))
def test_crop_region_matches_resize_and_center_crop(x, y, width, height):
    image = make_noise_image(0)
    box = (x, y, x + width, y + height)
    resize = transforms.Resize(32, transforms.InterpolationMode.BICUBIC)
    expected = transforms.Compose([resize, transforms.CenterCrop(32), transforms.PILToTensor()])(image.crop(box))
    assert (crop_region(image, box, 32).permute(2, 0, 1).int() - expected).abs().max() <= 2


def test_crop_region_accepts_empty_box():
    assert crop_region(make_noise_image(0), (5, 5, 5, 5), 224).shape == (224, 224, 3)


@pytest.fixture(scope="module")
def inference_request(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scene")
    demo.draw_dataset(directory, train_scenes=1, val_scenes=1)
    return InferenceRequest(
        ImageInfo(directory, "train/00000.jpg", "", 224, 224, True), [format_box_query(box) for box in BOXES]
    )


def embed_texts(model, weights, texts, hardware):
    return embed_names(model, weights, texts, hardware, prompt="{name}", ensemble=False)


def test_embed_names_ensemble_is_unit_mean_of_unit_embeddings(monkeypatch):
    monkeypatch.setattr(open_clip, "OPENAI_IMAGENET_TEMPLATES", open_clip.OPENAI_IMAGENET_TEMPLATES[:2])
    each = F.normalize(
        embed_texts(MODEL, OPENAI, [t("cat") for t in open_clip.OPENAI_IMAGENET_TEMPLATES], detect_hardware())
    )
    actual = embed_names(MODEL, OPENAI, ["cat"], detect_hardware(), prompt="unused {name}", ensemble=True)
    torch.testing.assert_close(actual, F.normalize(each[:1] + each[1:]), atol=1e-4, rtol=0)


def embed(teacher, inference_request):
    return torch.tensor(np.stack(teacher.run_inference([inference_request], [teacher.prepare(inference_request)])))


def test_clip_encoders_match_open_clip(hardware, inference_request):
    model, _, preprocess = open_clip.create_model_and_transforms(MODEL, pretrained="openai")
    with torch.no_grad():
        regions = model.eval().encode_image(
            torch.stack([preprocess(inference_request.image_info.open().crop(box)) for box in BOXES])
        )
        texts = model.encode_text(open_clip.tokenize(TEXTS))
    torch.testing.assert_close(embed_texts(MODEL, OPENAI, TEXTS, hardware), texts, rtol=1e-3, atol=1e-3)

    task = RegionTask(MODEL, OPENAI)
    exact = embed(task.load(Hardware(hardware.device, "fp32")), inference_request)
    assert F.cosine_similarity(exact, regions).min() > 0.9999
    teacher = task.load(hardware)
    assert isinstance(teacher.image_encoder.transformer, FusedTransformer)
    fast = embed(teacher, inference_request)
    assert F.cosine_similarity(fast, regions).min() > 0.995
    torch.testing.assert_close(fast.norm(dim=1), regions.norm(dim=1), rtol=0.02, atol=0)


def test_load_clip_from_file_matches_load_by_name(inference_request):
    file = Path(open_clip.download_pretrained(open_clip.get_pretrained_cfg(MODEL, "openai")))
    both = (OPENAI, Weights(compute_fingerprint(file), file))
    assert torch.equal(*(embed_texts(MODEL, weights, TEXTS, detect_hardware()) for weights in both))
    assert torch.equal(
        *(embed(RegionTask(MODEL, weights).load(detect_hardware()), inference_request) for weights in both)
    )


@pytest.mark.parametrize("name", ["RN50-quickgelu", "ViT-S-32"])
def test_clip_region_encoder_runs_other_architectures_unchanged(name, inference_request):
    model, _, preprocess = open_clip.create_model_and_transforms(name)
    with torch.no_grad():
        expected = model.eval().encode_image(preprocess(inference_request.image_info.open())[None])
    assert (
        F.cosine_similarity(embed(ClipRegionEncoder(model, detect_hardware()), inference_request)[:1], expected) > 0.995
    )


@pytest.mark.parametrize(
    ("model", "tag", "nearest"), [("ViT-B-32-quickgleu", "openai", MODEL), (MODEL, "opnai", "openai")]
)
def test_load_clip_suggests_nearest_name(model, tag, nearest):
    with pytest.raises(InputError, match=f"Did you mean '{nearest}'"):
        load_clip(model, Weights(tag))
