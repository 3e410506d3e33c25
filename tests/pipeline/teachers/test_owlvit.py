from collections import Counter

import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou
from transformers import AutoProcessor, OwlViTForObjectDetection

from ovd.pipeline.datasets import demo
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.teachers.proposers.owlvit import MODEL, REVISION, load
from ovd.pipeline.teachers.protocols import ANY_OBJECT, InferenceRequest
from ovd.pipeline.teachers.selection import ProposalTeacher

LONG_NAME = " ".join(["very"] * 24 + ["long"])


def draw_banana(size, corner):
    """A banana on white, and its box."""
    banana = demo._render_sprites()[demo.EMOJI["banana"]]
    image = Image.new("RGB", size, "white")
    image.paste(banana, corner, banana)
    return image, [*corner, corner[0] + banana.width, corner[1] + banana.height]


def test_owlvit_matches_transformers_in_fp32():
    image, _ = draw_banana((300, 200), (100, 40))
    proposer = load(None, Hardware(torch.device("cpu"), "fp32"))
    [proposals] = proposer.propose([proposer.prepare(image)], [["banana", "a spaceship"]])
    inputs = AutoProcessor.from_pretrained(MODEL, revision=REVISION)(
        text=[list(proposals.named)], images=image, return_tensors="pt"
    )
    with torch.no_grad():
        expected = OwlViTForObjectDetection.from_pretrained(MODEL, revision=REVISION)(**inputs)
    scores = torch.stack([actual.scores for actual in proposals.named.values()], dim=1)
    torch.testing.assert_close(scores, expected.logits[0].sigmoid(), atol=2e-3, rtol=0)
    best = scores[:, 0].argmax()
    expected_box = box_convert(expected.pred_boxes[0, best], "cxcywh", "xyxy")
    torch.testing.assert_close(proposals.objects.boxes[best], expected_box, atol=1e-3, rtol=0)


def test_owlvit_localizes_in_wide_and_tall_images_in_one_pass(hardware, tmp_path):
    image_infos = []
    gt_boxes = {}
    for name, size, corner in (("tall.png", (200, 500), (30, 340)), ("wide.png", (500, 200), (340, 30))):
        image, gt_boxes[name] = draw_banana(size, corner)
        image.save(tmp_path / name)
        image_infos.append(ImageInfo(tmp_path, name, "", *size, True))
    proposer = load(None, hardware)
    passes = Counter()
    proposer.image_encoder.encoder.register_forward_hook(lambda *_: passes.update(["image"]))
    proposer.model.owlvit.text_model.register_forward_hook(lambda *_: passes.update(["text"]))

    teacher = ProposalTeacher(proposer, 1)
    inference_requests = [InferenceRequest(image_info, [ANY_OBJECT, "banana", LONG_NAME]) for image_info in image_infos]
    outputs = teacher.run_inference(
        inference_requests, [teacher.prepare(inference_request) for inference_request in inference_requests]
    )
    assert passes == {"image": 1, "text": 2}
    for box, actual in zip(gt_boxes.values(), (outputs[:2], outputs[3:5]), strict=True):
        assert all(box_iou(torch.tensor(rows[:, :4]), torch.tensor([box])) > 0.8 for rows in actual)
