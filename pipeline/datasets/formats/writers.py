"""The formats that `ovd export labels` writes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ovd.pipeline.datasets.exported_images import ExportedImage
from ovd.pipeline.datasets.formats import coco_writer, yolo_writer


class LabelWriter(NamedTuple):
    image_directory: str  # relative to the export
    drawing_directory: str
    assign_file_names: Callable[[Sequence[str]], list[str]]
    write_labels: Callable[[Path, Sequence[ExportedImage], Mapping[str, int], str], list[str]]


LABEL_WRITERS = {
    "coco": LabelWriter(coco_writer.IMAGE_DIRECTORY, "drawn", coco_writer.assign_file_names, coco_writer.write_labels),
    # Datumaro would take drawn/a.jpg for images/a.jpg, which is at the same depth.
    "yolo": LabelWriter(
        yolo_writer.IMAGE_DIRECTORY, "drawn/boxes", yolo_writer.assign_file_names, yolo_writer.write_labels
    ),
}
