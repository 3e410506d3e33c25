"""Golden outputs, in fp32 on the CPU. MAVL's are in `test_mavl.py`, which builds its checkpoint.

A network is compared before NMS, where rounding cannot reorder boxes. What follows it is compared on fixed candidates.
"""

import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from ovd.pipeline.cache.versions import OUTPUT_VERSIONS
from ovd.pipeline.images.decoding import ImageInfo, decode
from ovd.pipeline.labeling.detection_task import ALL_CLASSES, DetectionTask
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.labeling.region_task import RegionTask, format_box_query
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers import names
from ovd.pipeline.teachers.proposer import Candidates, Proposals
from ovd.pipeline.teachers.proposers import owlvit
from ovd.pipeline.teachers.protocols import ANY_OBJECT, InferenceRequest
from tests.golden_outputs import assert_matches_golden, make_block_image

FP32 = Hardware(torch.device("cpu"), "fp32")
CLIP_MODEL = "ViT-B-32-quickgelu"


class FixedProposer:
    """Its candidates depend only on the prompt. They overlap, and some reach outside the image."""

    precision = "fp32"

    def prepare(self, image):
        return torch.empty(0)

    def propose(self, inputs, labels):
        return [Proposals(self.make_candidates(""), {t: self.make_candidates(t) for t in texts}) for texts in labels]

    def make_candidates(self, text):
        values = torch.tensor(np.random.RandomState(zlib.crc32(text.encode())).rand(150, 5), dtype=torch.float32)
        origins = values[:, :2] * 0.75 - 0.125
        return Candidates(torch.cat([origins, origins + 0.25 + values[:, 2:4] / 4], dim=1), values[:, 4])


class PixelSeededProposer(FixedProposer):
    """Its candidates also depend on the pixels, so that no two tiles have equal scores."""

    def prepare(self, image):
        return str(zlib.crc32(image.tobytes()))

    def propose(self, inputs, labels):
        return [
            Proposals(self.make_candidates(seed), {text: self.make_candidates(seed + text) for text in texts})
            for seed, texts in zip(inputs, labels, strict=True)
        ]


@pytest.fixture
def image_info(tmp_path):
    image = make_block_image()
    image.save(tmp_path / "blocks.png")
    return ImageInfo(tmp_path, "blocks.png", "", *image.size, True)


def run_task(task, image_info, queries):
    teacher = task.load(FP32)
    request = InferenceRequest(image_info, queries)
    return teacher.run_inference([request], [teacher.prepare(request)])


def test_decoding_matches_golden(tmp_path):
    rgb = make_block_image((48, 32))
    ramp = np.linspace(0, 1, 48 * 32).reshape(32, 48)
    translucent = rgb.copy()
    translucent.putalpha(Image.fromarray((255 * ramp).astype(np.uint8)))
    images = {
        "rgb.png": rgb,
        "gray.png": rgb.convert("L"),
        "palette.png": rgb.convert("P", dither=Image.Dither.NONE),
        "alpha.png": translucent,
        "cmyk.tif": rgb.convert("CMYK"),
        "flat.jpg": Image.new("RGB", rgb.size, (200, 90, 30)),
        "16_bit.png": Image.fromarray((9000 + 40000 * ramp).astype(np.uint16)),
        "12_bit.png": Image.fromarray((4095 * ramp).astype(np.uint16)),
        "unit.tif": Image.fromarray((0.1 + 0.8 * ramp).astype(np.float32)),
        "celsius.tif": Image.fromarray((18 + 19 * ramp).astype(np.float32)),
    }
    for name, image in images.items():
        image.save(tmp_path / name)
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        rgb.save(tmp_path / f"orientation_{orientation}.png", exif=exif)
    outputs = {path.name: np.asarray(decode(path))[::5, ::5] for path in tmp_path.iterdir()}
    assert_matches_golden("decoding", outputs, atol=1)  # JPEG codecs differ in rounding


def test_selection_matches_golden(image_info, monkeypatch):
    monkeypatch.setattr(owlvit, "load", lambda file, hardware: FixedProposer())
    outputs = {}
    for keep_above in (None, 0.5):
        task = ProposalTask("owlvit", Weights(None), 10, "a {name}", keep_above)
        objects, cats = run_task(task, image_info, [ANY_OBJECT, "cat"])
        outputs |= {f"objects_{keep_above}": objects, f"cat_{keep_above}": cats}
    assert len(outputs["cat_0.5"]) > len(outputs["cat_None"]) == len(outputs["objects_0.5"]) == 10
    assert_matches_golden("selection", outputs, atol=1e-6)


def test_zero_shot_detections_match_golden(image_info, monkeypatch):
    monkeypatch.setattr(owlvit, "load", lambda file, hardware: FixedProposer())
    task = DetectionTask(ProposalTask("owlvit", Weights(None), 10, "a {name}"), ("cat", "dog", "horse"), 30)
    [detections] = run_task(task, image_info, [ALL_CLASSES])
    assert_matches_golden("zero_shot", {"detections": detections}, atol=1e-4)


def test_tiling_matches_golden(image_info, monkeypatch):
    monkeypatch.setattr(owlvit, "load", lambda file, hardware: PixelSeededProposer())
    task = ProposalTask("owlvit", Weights(None), 4, "a {name}", tile_size=64)
    [cats] = run_task(task, image_info, ["cat"])
    [detections] = run_task(DetectionTask(task, ("cat", "dog"), 30), image_info, [ALL_CLASSES])
    assert_matches_golden("tiling", {"cats": cats, "detections": detections}, atol=1e-4)


def test_owlvit_matches_golden(image_info):
    proposer = ProposalTask("owlvit", Weights(None), 10).load_proposer(FP32)
    [proposals] = proposer.propose([proposer.prepare(image_info.open())], [["a red square"]])
    outputs = {
        "boxes": proposals.objects.boxes,
        "object_log_scores": proposals.objects.scores.log() / 10,  # scaled to the tolerance of the boxes
        "label_log_scores": proposals.named["a red square"].scores.log() / 10,
        "names_checksum": [zlib.crc32("\n".join(owlvit.read_everyday_names()).encode()) % 2**16],
    }
    assert_matches_golden("owlvit", outputs, atol=1e-3)


def test_clip_regions_match_golden(image_info):
    queries = [format_box_query(box) for box in [(0, 0, 160, 112), (-10, 40, 70, 130)]]
    embeddings = run_task(RegionTask(CLIP_MODEL, Weights("openai")), image_info, queries)
    assert_matches_golden("clip_regions", {"embeddings": np.stack(embeddings)}, atol=2e-3)


def test_text_embeddings_match_golden(monkeypatch):
    monkeypatch.setenv("OVD_DEVICE", "cpu")
    encoders = {"clip": (CLIP_MODEL, "openai"), "owlvit": (owlvit.MODEL, owlvit.REVISION)}
    teacher_config = {"prompt": "a photo of a {name}", "ensemble": False}
    outputs = {
        name: names.embed_names(
            {"model": model, "revision": revision, "recipe": teacher_config}, {"cat": [], "sofa": ["couch"]}
        )
        for name, (model, revision) in encoders.items()
    }
    assert_matches_golden("text", outputs, atol=1e-3)


def test_assert_matches_golden_fails_on_changed_results_or_unrecorded_version(monkeypatch):
    monkeypatch.delenv("OVD_RECORD_GOLDEN", raising=False)
    with pytest.raises(AssertionError, match="increase OUTPUT_VERSIONS"):
        assert_matches_golden("zero_shot", {"detections": np.zeros((30, 6))}, atol=1e-4)
    monkeypatch.setitem(OUTPUT_VERSIONS, "zero_shot", 1000)
    with pytest.raises(AssertionError, match="OVD_RECORD_GOLDEN"):
        assert_matches_golden("zero_shot", {}, atol=0)
