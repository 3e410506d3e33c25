import os
import pickle
import re
from dataclasses import replace

import pytest
import timm
import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from safetensors.torch import save_file

from ovd.pipeline.runtime.errors import InputError
from ovd_model.architectures.faster_rcnn import pretrained
from tests.tiny_model import C4, FPN, build_detector

IMAGE = torch.randint(256, (3, 64, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def build_c4(weights, depth):
    detector = build_detector(replace(C4, depth=depth, convention=weights.convention), hardware=None)
    weights.load_into(detector)
    return detector


def compute_res5_features(detector):
    return detector.box_head.transform_bins(detector.extract_features([IMAGE]).levels["res4"])


def compute_timm_features(model):
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return model.eval().forward_features((IMAGE[None] / 255 - mean) / std).mean((2, 3))


def test_download_timm_resnet_matches_timm():
    expected = compute_timm_features(timm.create_model("resnet18.a1_in1k", pretrained=True))
    weights = pretrained.download_timm_resnet("resnet18.a1_in1k")
    torch.testing.assert_close(compute_res5_features(build_c4(weights, 18)), expected, atol=1e-3, rtol=1e-3)
    with_fpn = build_detector(FPN, hardware=None)
    weights.load_into(with_fpn)
    assert torch.equal(with_fpn.backbone.bottom_up.res5[1].conv2.weight, weights.tensors["res5.1.conv2.weight"])


@pytest.mark.parametrize(("name", "save"), [("r.pth", torch.save), ("r.safetensors", save_file)])
def test_read_resnet_file_matches_timm(tmp_path, name, save):
    model = timm.create_model("resnet50", zero_init_last=False)
    save(model.state_dict(), tmp_path / name)
    actual = compute_res5_features(build_c4(pretrained.read_resnet_file(tmp_path / name), 50))
    torch.testing.assert_close(actual, compute_timm_features(model), atol=1e-2, rtol=1e-3)


def test_read_resnet_file_matches_detectron2_for_msra(tmp_path):
    config = get_cfg()
    config.MODEL.DEVICE = "cpu"
    stock = build_model(config)
    blobs = {"fc1000_w": torch.zeros(1000, 2048).numpy()}
    for name, tensor in stock.state_dict().items():
        if match := re.search(r"(stem|res\d\.\d+)\.(conv\d|shortcut)\.(weight|norm.weight|norm.bias)", name):
            branch = {"conv1": "branch2a", "conv2": "branch2b", "conv3": "branch2c", "shortcut": "branch1"}[match[2]]
            layer = f"{match[1].replace('.', '_')}_{branch}"
            if match[1] == "stem":
                layer = "conv1" if match[3] == "weight" else "res_conv1"
            suffix = {"weight": "w", "norm.weight": "bn_s", "norm.bias": "bn_b"}[match[3]]
            blobs[f"{layer}_{suffix}"] = (tensor if suffix == "w" else torch.rand_like(tensor) / 2).numpy()
    (tmp_path / "R-50.pkl").write_bytes(pickle.dumps(blobs, protocol=2))
    tensors = {name: torch.tensor(array) for name, array in blobs.items()}
    stock.load_state_dict(stock.state_dict() | align_and_update_state_dicts(stock.state_dict(), tensors), strict=False)

    res4 = stock.backbone(stock.preprocess_image([{"image": IMAGE.flip(0)}]).tensor)["res4"]  # it takes BGR
    actual = compute_res5_features(build_c4(pretrained.read_resnet_file(tmp_path / "R-50.pkl"), 50))
    torch.testing.assert_close(actual, stock.roi_heads.res5(res4).mean((2, 3)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("name", "depth"), [("resnet18", 34), ("resnet34", 18), ("resnet18", 50)])
def test_load_into_rejects_other_depth(tmp_path, name, depth):
    torch.save(timm.create_model(name).state_dict(), tmp_path / "r.pth")
    with pytest.raises(InputError, match=r"r\.pth.*model\.depth"):
        build_c4(pretrained.read_resnet_file(tmp_path / "r.pth"), depth)


@pytest.mark.parametrize("name", ["r.pkl", "r.pth"])
def test_read_resnet_file_runs_no_code(tmp_path, name):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / name).write_bytes(pickle.dumps({"conv1_w": MakesDirectory()}, protocol=2))
    with pytest.raises(InputError, match=name):
        pretrained.read_resnet_file(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("resnet34.ra4_e3600_r224_in1k", (127.5,) * 3, (127.5,) * 3),
        ("resnet18.a1_in1k", pretrained.TORCHVISION.pixel_mean, pretrained.TORCHVISION.pixel_std),
    ],
)
def test_download_timm_resnet_uses_config_normalization(monkeypatch, name, mean, std):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create_model(name))
    convention = pretrained.download_timm_resnet(name).convention
    assert (convention.pixel_mean, convention.pixel_std) == (mean, std)
