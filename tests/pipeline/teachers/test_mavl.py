import argparse
import json
import os
import re
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize

from benchmarks.authors_mavl import sample_by_grid
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.teachers.proposers import mavl
from ovd.pipeline.teachers.proposers.mavl.checkpoint import OLD_BUFFER, read_checkpoint
from ovd.pipeline.teachers.proposers.mavl.deformable import sample_features
from ovd.pipeline.teachers.proposers.mavl.proposer import GENERIC_QUERIES, MEAN, STD
from tests.coco_dataset import make_noise_image
from tests.golden_outputs import assert_matches_golden, make_block_image

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "golden"
GOLDEN = load_file(GOLDEN_DIRECTORY / "mavl.safetensors")


def golden_weight(key, shape):
    """The rule in golden/README.md."""
    name = re.sub(r"^(class_embed|bbox_embed)\.\d", r"\1.0", key)
    u = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape) - 1
    if name == "class_embed.0.bias":
        return 0.1 * u + 6 * (np.arange(len(u)) == len(u) - 1)
    for ending, (middle, spread) in {
        "running_var": (1, 0.5),
        "bn3.weight": (0.25, 0.05),
        "sampling_offsets.bias": (0, 2),
    }.items():
        if name.endswith(ending):
            return middle + spread * u
    if u.ndim == 1:
        return name.endswith("weight") + 0.1 * u
    if name.endswith(("_embeddings.weight", "query_embed.weight", "level_embed")):
        return u
    gains = {"out_proj.weight": 0.15, "in_proj_weight": 1.5}
    gains |= dict.fromkeys(["linear2.weight", "output.dense.weight", "output_proj.weight"], 0.3)
    return next((gain for ending, gain in gains.items() if name.endswith(ending)), 1) * u * np.sqrt(3 / u[0].size)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The golden weights in the released layout."""
    shapes = json.loads((GOLDEN_DIRECTORY / "mavl_keys.json").read_bytes())
    state = {key: torch.tensor(golden_weight(key, shape), dtype=torch.float32) for key, shape in shapes.items()}
    state[OLD_BUFFER] = torch.arange(514)[None]
    path = tmp_path_factory.mktemp("mavl") / "MDef_DETR_r101_epoch20.pth"
    torch.save({"model": state, "epoch": 19, "optimizer": {}, "args": argparse.Namespace(lr=1e-4)}, path)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def network(checkpoint):
    return read_checkpoint(checkpoint).eval()


@torch.no_grad()
def test_mavl_network_matches_golden_vectors(network):
    actual = {}
    encoder = network.transformer.encoder.layers
    hooks = [
        network.resnet.register_forward_hook(lambda _, x, y: actual.update(backbone_c5=y["layer4"][0])),
        encoder[0].register_forward_hook(lambda _, x, y: actual.update(encoder_in=x[0], pos=x[1])),
        encoder[-1].register_forward_hook(lambda _, x, y: actual.update(memory=y)),
    ]
    actual |= {"decoder_out": network.encode_image(GOLDEN["image"]), "reference_points": network.reference_points()}
    for hook in hooks:
        hook.remove()
    texts = [network.encode_text(GOLDEN[f"q{n}.input_ids"][0]) for n in (0, 1)]
    fused = network.fuse(actual["decoder_out"], texts)  # in one batch, though their lengths differ
    boxes, scores = network.predict(fused)
    for n in (0, 1):
        outputs = {"text_resized": texts[n], "fused_first16": fused[n, :16], "logits": network.class_embed[5](fused[n])}
        actual |= {
            f"q{n}.{name}": value for name, value in (outputs | {"boxes": boxes[n], "scores": scores[n]}).items()
        }
    for name, value in actual.items():
        torch.testing.assert_close(value, GOLDEN[name][0], atol=1e-4, rtol=0, msg=lambda text, name=name: name + text)


@pytest.mark.parametrize("exact", [True, False], ids=["fp32", "fastest"])
@torch.no_grad()
def test_mavl_proposer_matches_one_pass_per_query(checkpoint, network, hardware, exact):
    proposer = mavl.load(checkpoint, Hardware(hardware.device, "fp32") if exact else hardware)
    calls = Counter()
    proposer.network.resnet.register_forward_hook(lambda *_: calls.update(["image"]))
    proposer.network.transformer.text_encoder.register_forward_hook(lambda *_: calls.update(["text"]))
    pixels = torch.tensor(np.array(make_noise_image(0, (132, 100))))
    proposals, _ = proposer.propose([pixels, pixels], [["aerosol_can"], ["aerosol_can"]])
    assert calls == {"image": 2, "text": 5}

    def alone(*token_ids):
        objects = network.encode_image(normalize(pixels.permute(2, 0, 1)[None] / 255, MEAN, STD))
        boxes, scores = network.predict(network.fuse(objects, [network.encode_text(torch.tensor(token_ids))]))
        return box_convert(boxes[0], "cxcywh", "xyxy"), scores[0]

    tolerance = {"atol": 1e-3 if exact else 0.03, "rtol": 0}
    torch.testing.assert_close(tuple(proposals.named["aerosol_can"]), alone(*GOLDEN["q1.input_ids"][0]), **tolerance)
    generic = [(1250, 8720), (1250, 8866), (1250, 7097, 8720, 8, 8866), (1250, 23732, 8720, 8, 8866)]
    best = torch.cat([alone(0, *ids, 2)[1].topk(50).values for ids in generic])
    assert len(generic) == len(GENERIC_QUERIES) and proposals.objects.boxes.shape == (200, 4)
    torch.testing.assert_close(proposals.objects.scores, best, **tolerance)
    assert proposer.prepare(Image.new("RGB", (640, 480))).shape == (800, 1066, 3)
    assert proposer.prepare(Image.new("RGB", (100, 333))).shape == (2664, 800, 3)


def test_mavl_proposer_matches_golden(checkpoint):
    """The network runs on a small image, because a prepared one has 50 times the pixels."""
    proposer = mavl.load(checkpoint, Hardware(torch.device("cpu"), "fp32"))
    image = make_block_image()
    [proposals] = proposer.propose([torch.tensor(np.array(image))], [["cat"]])
    outputs = {
        "prepared": proposer.prepare(image)[::57, ::57] / 255,
        "boxes": proposals.named["cat"].boxes,
        "scores": proposals.named["cat"].scores,
        "object_scores": proposals.objects.scores,  # their boxes' order depends on rounding
    }
    assert_matches_golden("mavl", outputs, atol=2e-4)


@given(st.integers(0, 10_000), st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=4, max_size=4))
def test_sample_matches_grid_sample_inside_and_outside_maps(seed, shapes):
    torch.manual_seed(seed)
    values = torch.randn(sum(h * w for h, w in shapes), 256)
    arguments = (values, shapes, torch.rand(5, 2), 3 * torch.randn(5, 8, 4, 4, 2), torch.rand(5, 8, 4, 4))
    torch.testing.assert_close(sample_features(*arguments), sample_by_grid(*arguments), atol=1e-4, rtol=0)


def test_read_checkpoint_names_mismatched_keys(tmp_path):
    torch.save({"model": {"query_embed.weight": torch.zeros(1)}}, tmp_path / "other.pth")
    with pytest.raises(
        InputError, match=r"(?s)other\.pth.*1091 keys differ.*missing: backbone\.0\.body\.conv1\.weight"
    ):
        read_checkpoint(tmp_path / "other.pth")


def test_read_checkpoint_runs_no_code(tmp_path):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {}, "args": MakesDirectory()}, tmp_path / "bad.pth")
    with pytest.raises(InputError, match=r"bad\.pth.*not opened"):
        read_checkpoint(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()
