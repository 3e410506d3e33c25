"""Which box an image-level label is applied to. OC-OVD takes the teacher's box; the others are its ablations.

Each selector returns, for each image, one box for each label in `batch.pseudo`.
"""

from collections.abc import Callable

import torch
from detectron2.structures import Boxes

from ovd_model.training.forward import Forward

MAX_PROPOSALS = 32  # of an image that are considered

type BoxSelector = Callable[[Forward], list[Boxes]]


def select_teacher_boxes(forward: Forward) -> list[Boxes]:
    """Return, for each image of `forward.batch`, the teacher's pseudo-box for each label, in resized pixels."""
    return forward.batch.pseudo.boxes


def select_largest_teacher_boxes(forward: Forward) -> list[Boxes]:
    """Return, for each image of `forward.batch`, its largest class-agnostic teacher box, repeated for each label.

    Boxes are in resized pixels. An image without teacher boxes gets a box that covers it.
    """
    return _select_largest(forward, forward.batch.teacher.boxes)


def select_largest_proposals(forward: Forward) -> list[Boxes]:
    """Return, for each image, the largest of its first `MAX_PROPOSALS` in `forward.proposals`, repeated for each label.

    Boxes are in resized pixels. An image without proposals gets a box that covers it.
    """
    return _select_largest(forward, _get_top_proposals(forward))


def select_highest_scoring_proposals(forward: Forward) -> list[Boxes]:
    """Return, for each image, the proposal that the classifier scores highest for each label, in resized pixels.

    Candidates are an image's first `MAX_PROPOSALS` in `forward.proposals` or, if it has none, a box that covers it.
    """
    candidates = _fill_with_whole_image(forward, _get_top_proposals(forward))
    with torch.no_grad():
        logits = forward.detector.classifier(forward.region_features(candidates)).split(list(map(len, candidates)))
    images = zip(candidates, logits, forward.batch.pseudo.values, strict=True)
    return [boxes[scores[:, labels].argmax(dim=0)] for boxes, scores, labels in images]


def _get_top_proposals(forward: Forward) -> list[Boxes]:
    return [proposals.proposal_boxes[:MAX_PROPOSALS] for proposals in forward.proposals]


def _select_largest(forward: Forward, candidates: list[Boxes]) -> list[Boxes]:
    images = zip(_fill_with_whole_image(forward, candidates), forward.batch.pseudo.values, strict=True)
    return [boxes[boxes.area().argmax().repeat(len(labels))] for boxes, labels in images]


def _fill_with_whole_image(forward: Forward, candidates: list[Boxes]) -> list[Boxes]:
    """Give each image without candidates one box that covers it."""
    images = zip(candidates, forward.backbone_output.image_sizes, strict=True)
    return [boxes if len(boxes) else Boxes(boxes.tensor.new_tensor([[0, 0, w, h]])) for boxes, (h, w) in images]


BOX_SELECTORS: dict[str, BoxSelector] = {  # by the setting `train_final.label_box`
    "teacher": select_teacher_boxes,
    "teacher_largest": select_largest_teacher_boxes,
    "rpn_largest": select_largest_proposals,
    "rpn_max_score": select_highest_scoring_proposals,
}
