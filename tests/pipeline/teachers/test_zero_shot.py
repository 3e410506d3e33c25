from pathlib import Path

import torch

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.teachers.prompting import PromptedProposer
from ovd.pipeline.teachers.proposer import Candidates, Proposals
from ovd.pipeline.teachers.zero_shot import select_detections


def test_select_detections_clips_and_suppresses_within_class():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.45], [0.75, 0.5, 1.5, 1]])
    actual = [Candidates(boxes, torch.tensor([0.5, 0.75, 0.25])), Candidates(boxes[:1], torch.tensor([0.625]))]
    rows = select_detections(actual, ImageInfo(Path(), "", "", 200, 100, True), max_detections=5).tolist()
    assert rows == [[0, 0, 100, 45, 0.75, 0], [0, 0, 100, 50, 0.625, 1], [150, 50, 200, 100, 0.25, 0]]


def test_prompted_proposer_maps_prompts_back_to_labels():
    class Echo:
        precision = "fp32"

        def propose(self, inputs, labels):
            return [Proposals(None, {text: text for text in texts}) for texts in labels]

    [actual] = PromptedProposer(Echo(), "a {name} {here}").propose([None], [["cat", "{x}"]])
    assert actual.named == {"cat": "a cat {here}", "{x}": "a {x} {here}"}
