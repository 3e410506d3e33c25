"""Reads the pseudo-labels that OC-OVD's authors released: a class-agnostic and a class-specific pickle per image."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ovd.pipeline.cache.teacher_outputs import TeacherOutput
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.imports.pickle_index import CLASS_AGNOSTIC, CLASS_SPECIFIC, index_pickles, match_pickles
from ovd.pipeline.labeling.region_task import format_box_query
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import safe_pickle
from ovd.pipeline.teachers.protocols import ANY_OBJECT

LABEL_FILE_PATTERN = "*_pis.json"
SYNSET_PATTERN = re.compile(r"n\d{8}")
CLIP = {"model": "ViT-B-32-quickgelu", "revision": "openai"}
REGIONS_PER_IMAGE = 5
EMBEDDING_WIDTH = 512
PRECISION = "imported"

type ScoredBoxes = dict[str, np.ndarray]  # class name: (x1, y1, x2, y2, score)


class ReleasedLabels:
    """The authors' files, matched to the training images by file name.

    Args:
        directory: Holds the pickles, in a layout of `pickle_index`, and optionally the authors' `*_pis.json`.
        images: The training images, at least one.
        class_names: By the data set's category id.
        lvis: Whether those ids are LVIS's. If so, class-specific pickles with COCO's ids are not read.

    Raises:
        InputError: If no class-agnostic pickle matches an image.
    """

    def __init__(
        self, directory: Path, images: Sequence[ImageInfo], class_names: Mapping[int, str], *, lvis: bool = False
    ) -> None:
        self.directory = directory
        self.class_names = class_names
        self.lvis = lvis
        image_paths = [image.image for image in images]
        agnostic_pickles = index_pickles(directory, CLASS_AGNOSTIC)
        if not agnostic_pickles:
            raise InputError(f"{directory} has no pickles under {CLASS_AGNOSTIC}/. Give the directory that holds it.")
        self._agnostic_paths = match_pickles(agnostic_pickles, image_paths)
        if not self._agnostic_paths:
            raise InputError(
                f"None of the {len(agnostic_pickles)} pickles under {CLASS_AGNOSTIC}/ is named after a training image. "
                f"The first pickle is {min(agnostic_pickles.values())}, and the first image {image_paths[0]}."
            )
        self.unmatched_pickle_count = len(agnostic_pickles) - len(self._agnostic_paths)
        self._specific_paths = match_pickles(index_pickles(directory, CLASS_SPECIFIC), image_paths)
        self.image_labels, self._label_file_boxes = _read_label_files(directory, class_names)

    def read_regions(self, image: ImageInfo) -> list[TeacherOutput]:
        """Return the image's class-agnostic boxes, each with its [EMBEDDING_WIDTH] CLIP embedding, best first."""
        if image.image not in self._agnostic_paths:
            return []
        path = Path(self._agnostic_paths[image.image])
        regions = []
        try:
            for box, embedding in safe_pickle.load_pickle(path)[:REGIONS_PER_IMAGE]:
                query = format_box_query(_parse_vector(box, 4).tolist())
                regions.append(
                    TeacherOutput(image.image_hash, query, _parse_vector(embedding, EMBEDDING_WIDTH), PRECISION)
                )
        except (TypeError, ValueError, LookupError):
            raise InputError(f"{path} should hold a list of (box, [1, {EMBEDDING_WIDTH}] embedding) pairs.") from None
        return regions

    def read_proposals(self, image: ImageInfo, region_boxes: list[list[float]]) -> list[TeacherOutput]:
        """Return the image's class-agnostic boxes, then one box for each of its labels.

        Args:
            image: A training image.
            region_boxes: The (x1, y1, x2, y2) of its regions, in pixels. They were released without scores.
        """
        agnostic_boxes = np.array([[*box, np.nan] for box in region_boxes], np.float32)
        class_boxes = self._label_file_boxes.get(PurePosixPath(image.image).name) or self._read_class_boxes(image)
        boxes_by_query = [(ANY_OBJECT, agnostic_boxes), *sorted(class_boxes.items())]
        return [TeacherOutput(image.image_hash, query, boxes, PRECISION) for query, boxes in boxes_by_query]

    def _read_class_boxes(self, image: ImageInfo) -> ScoredBoxes:
        image_path = PurePosixPath(image.image)
        has_coco_ids = self.lvis and not SYNSET_PATTERN.fullmatch(image_path.parent.name)
        if has_coco_ids or image.image not in self._specific_paths:
            return {}
        path = Path(self._specific_paths[image.image])
        class_boxes = {}
        try:
            predictions = {int(key): value for key, value in safe_pickle.load_pickle(path).items() if key != "salient"}
            for category_id, (boxes, scores) in predictions.items():
                if category_id not in self.class_names:
                    raise InputError(f"{path} has category id {category_id}, which the training data lacks.")
                is_label = not self.image_labels or category_id in self.image_labels.get(image_path.name, ())
                if len(boxes) and len(scores) and is_label:
                    scored_box = np.append(_parse_vector(boxes[0], 4), _parse_vector(scores[0], 1))
                    class_boxes[self.class_names[category_id]] = scored_box
        except (TypeError, ValueError, LookupError, AttributeError):
            raise InputError(f"{path} should hold a dict from category id to (boxes, scores).") from None
        return class_boxes


def _read_label_files(
    directory: Path, class_names: Mapping[int, str]
) -> tuple[dict[str, list[int]], dict[str, ScoredBoxes]]:
    """Return the authors' thresholded category ids, and the boxes that ImageNet's file has, by image file name."""
    image_labels = {}
    boxes = defaultdict[str, ScoredBoxes](dict)
    for path in sorted(directory.glob(LABEL_FILE_PATTERN)):
        try:
            document = json.loads(path.read_bytes())
            file_names = {}
            for image in document["images"]:
                file_name = PurePosixPath(image["file_name"]).name
                file_names[image.get("id")] = file_name
                image_labels[file_name] = image["pos_category_ids"]
            for annotation in document.get("annotations", ()):
                file_name = file_names[annotation["image_id"]]
                label = class_names.get(annotation.get("category_id") or image_labels[file_name][0])
                if label:
                    corners = _parse_vector(annotation["bbox"], 4)  # x1, y1, x2, y2, unlike COCO's `bbox`
                    boxes[file_name][label] = np.append(corners, np.float32(1))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{path} should list `images`, each with file_name and pos_category_ids.") from None
    return image_labels, boxes


def _parse_vector(raw_vector: object, length: int) -> np.ndarray:
    vector = np.asarray(raw_vector, np.float32).reshape(length)
    if not np.isfinite(vector).all():
        raise ValueError("not finite")
    return vector
