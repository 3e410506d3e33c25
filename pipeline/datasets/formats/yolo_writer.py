"""Writes labels as YOLO text files, which Datumaro (CVAT), Label Studio, Ultralytics and ovd read.

The layout is flat, because Label Studio's converter does not descend into subdirectories of `images/`.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from ovd.pipeline.datasets.exported_images import ExportedImage, format_credit, write_lines

IMAGE_DIRECTORY = "images"
LABEL_STUDIO_SUFFIXES = {".jpg", ".jpeg", ".png"}  # its converter's default, which is case-sensitive
RESERVED_STEM = "classes"  # other tools take labels/classes.txt for the class list
MAX_PREFIX_CHARACTERS = 40  # of the directory names in a file name


def assign_file_names(paths: Sequence[str]) -> list[str]:
    """Return the name of the copy of each image in `paths`, with a distinct stem and a lower-case suffix.

    It is the image's own file name, after its directories' names if images in several directories have that stem.
    """
    originals = [PurePosixPath(path) for path in paths]
    directory_counts = Counter(stem for _, stem in {(path.parent, path.stem.casefold()) for path in originals})
    names: list[str] = []
    used_stems = {RESERVED_STEM}
    for path in originals:
        stem = path.stem
        prefix = "_".join(component for component in path.parent.parts if component not in ("/", "..", "images"))
        if prefix and directory_counts[stem.casefold()] > 1:
            stem = f"{prefix[-MAX_PREFIX_CHARACTERS:].lstrip('.')}_{stem}"
        if stem.casefold() in used_stems:
            stem = f"{stem}_{len(names) + 1}"
        while stem.casefold() in used_stems:
            stem += "_"
        used_stems.add(stem.casefold())
        names.append(stem + path.suffix.lower())
    return names


def write_labels(
    directory: Path, images: Sequence[ExportedImage], class_ids: Mapping[str, int], teacher: str
) -> list[str]:
    """Write the class lists and `labels/`.

    Boxes are written as (center x, center y, width, height) in fractions of the image size.

    Args:
        directory: The root directory of the export.
        images: The images with their detections, whose boxes are (x1, y1, x2, y2) in image pixels.
        class_ids: The user's id of each class, by name. Classes are numbered from 0 in that order, without gaps.
        teacher: The name of the model that made the boxes.

    Returns:
        Notes on importing the files.
    """
    class_indices = {name: index for index, name in enumerate(sorted(class_ids, key=class_ids.__getitem__))}
    names = [" ".join(name.split()) for name in class_indices]
    write_lines(directory / "classes.txt", names)
    # Ultralytics requires `val`, and resolves paths against this file's directory only if there is no `path`.
    header = [f"# {format_credit(teacher)}", f"train: {IMAGE_DIRECTORY}", f"val: {IMAGE_DIRECTORY}", "names:"]
    name_lines = [f"  {index}: {json.dumps(name, ensure_ascii=False)}" for index, name in enumerate(names)]
    write_lines(directory / "data.yaml", header + name_lines)

    for image in images:
        width = image.info.width
        height = image.info.height
        lines = []
        for detection in image.detections:
            x1, y1, x2, y2 = detection.box
            coordinates = ((x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height)
            lines.append(f"{class_indices[detection.label]} {' '.join(f'{value:.8f}' for value in coordinates)}")
        write_lines((directory / "labels" / image.file_name).with_suffix(".txt"), lines)

    suffixes = {PurePosixPath(image.file_name).suffix for image in images}
    if suffixes <= LABEL_STUDIO_SUFFIXES:
        return []
    return [f"Label Studio's converter needs --image-ext {','.join(sorted(suffixes))} to find every image."]
