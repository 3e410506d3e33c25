"""Reads any detector's boxes from a COCO results file."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ovd.pipeline.cache.teacher_outputs import TeacherOutput
from ovd.pipeline.datasets.formats.coco_results import read_results
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.teachers.protocols import ANY_OBJECT
from ovd.pipeline.teachers.selection import select_after_nms

CLASS_AGNOSTIC_BOX_COUNT = 20


class Results:
    """Every box is a class-agnostic candidate, and also one for its class if the data set has that id.

    `images` maps an image id as text to the image's path, and `names` maps a category id to its class name.
    """

    def __init__(self, path: Path, images: Mapping[str, str], names: Mapping[Any, str]) -> None:
        self.path = path
        self.boxes: defaultdict[str, list[tuple[str | None, list[float]]]] = defaultdict(list)
        for result in read_results(path):
            x, y, width, height = result.box
            if (image := images.get(str(result.image_id))) and min(width, height) > 0:
                row = [x, y, x + width, y + height, result.score]
                self.boxes[image].append((names.get(result.category_id), row))

    def proposals(self, image_info: ImageInfo) -> list[TeacherOutput]:
        """Return the best class-agnostic boxes of `image_info` after NMS, and all boxes of each class after NMS.

        The class-agnostic output is first, then one for each class in name order. Boxes are (x1, y1, x2, y2) in pixels.

        Raises:
            InputError: If a box extends beyond the image by more than the image's width or height.
        """
        boxes = self.boxes.get(image_info.image, [])
        width = image_info.width
        height = image_info.height
        for _, (x1, y1, x2, y2, _) in boxes:
            if min(x1 / width, y1 / height) < -1 or max(x2 / width, y2 / height) > 2:
                raise InputError(f"{self.path} has a box far outside {image_info.image} ({width}×{height}).")
        outputs = []
        for query in [ANY_OBJECT, *sorted({name for name, _ in boxes if name})]:
            rows = torch.tensor([row for name, row in boxes if query in (ANY_OBJECT, name)]).view(-1, 5)
            count = CLASS_AGNOSTIC_BOX_COUNT if query == ANY_OBJECT else len(rows)
            selected_rows = select_after_nms(rows[:, :4], rows[:, 4], count)
            outputs.append(TeacherOutput(image_info.image_hash, query, selected_rows, "imported"))
        return outputs
