"""Writes labels as COCO JSON, which Datumaro (CVAT), Label Studio and ovd read."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from ovd.pipeline.datasets.exported_images import ExportedImage, format_credit, write_lines

IMAGE_DIRECTORY = "images/train"
ANNOTATION_FILE = "annotations/instances_train.json"
MAX_IMAGE_ID = 2**53  # larger integers lose digits in JavaScript


def assign_file_names(paths: Sequence[str]) -> list[str]:
    """Return the name of the copy of each image in `paths`: its path, kept inside the export.

    Names differ without their suffixes, since Datumaro identifies an image that way, and on any file system.
    """
    names = []
    used_stems = set()
    for original in paths:
        path = PurePosixPath(
            *(component for component in PurePosixPath(original).parts if component not in ("/", "..", "images"))
        )
        while (stem := str(path.with_suffix("")).casefold()) in used_stems:
            path = path.with_stem(f"{path.stem}_")
        used_stems.add(stem)
        names.append(str(path))
    return names


def write_labels(
    directory: Path, images: Sequence[ExportedImage], class_ids: Mapping[str, int], teacher: str
) -> list[str]:
    """Write `ANNOTATION_FILE`, with boxes as (x, y, width, height) in image pixels.

    Args:
        directory: The root directory of the export.
        images: The images with their detections, whose boxes are (x1, y1, x2, y2) in image pixels.
        class_ids: The user's id of each class, by name.
        teacher: The name of the model that made the boxes.

    Returns:
        Notes on the user's ids that could not be kept.
    """
    category_ids = {name: class_id or max(class_ids.values()) + 1 for name, class_id in class_ids.items()}
    image_ids = assign_image_ids([image.id for image in images])
    annotations: list[dict[str, object]] = []
    for image, image_id in zip(images, image_ids, strict=True):
        for detection in image.detections:
            x1, y1, x2, y2 = detection.box
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[detection.label],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                    "segmentation": [],
                    "score": round(detection.score, 4),
                }
            )
    document = {
        "info": {"description": format_credit(teacher)},
        "licenses": [],
        "categories": [{"id": value, "name": name, "supercategory": ""} for name, value in category_ids.items()],
        "images": [
            {"id": image_id, "file_name": image.file_name, "width": image.info.width, "height": image.info.height}
            for image, image_id in zip(images, image_ids, strict=True)
        ],
        "annotations": annotations,
    }
    write_lines(directory / ANNOTATION_FILE, [json.dumps(document)])

    notes = [
        f"'{name}' has the category id {category_ids[name]}, because CVAT reads your id 0 as no class."
        for name, class_id in class_ids.items()
        if class_id == 0
    ]
    if renumbered_count := sum(str(image.id) != str(value) for image, value in zip(images, image_ids, strict=True)):
        notes.append(f"{renumbered_count} images have new ids, because CVAT reads only integer ids.")
    return notes


def assign_image_ids(ids: Sequence[int | str]) -> list[int]:
    """Return distinct integers for distinct `ids`. Integers stay, also those written as text."""
    integers = {value for value in ids if isinstance(value, int)}
    kept: dict[int | str, int] = {value: value for value in integers}
    for value in ids:
        if isinstance(value, str) and value.isdecimal() and int(value) < MAX_IMAGE_ID and int(value) not in integers:
            kept[value] = int(value)
            integers.add(int(value))
    unused = (value for value in count(1) if value not in integers)
    return [kept[value] if value in kept else next(unused) for value in ids]
