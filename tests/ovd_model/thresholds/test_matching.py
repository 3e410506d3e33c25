import numpy as np
import torch

from ovd_model.core.structures import Detections
from ovd_model.thresholds.matching import match_detections


def test_match_detections_takes_each_object_once_within_its_class():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 4], [0, 0, 10, 5], [0, 0, 10, 10]])
    detections = Detections(boxes, torch.linspace(0.9, 0.1, 4), torch.tensor([1, 0, 0, 0]))
    assert match_detections(detections, boxes[:1].numpy(), np.array([0])).tolist() == [False, False, True, False]
    assert not match_detections(detections, boxes[:0].numpy(), np.array([])).any()
