"""`ovd export labels`: the pseudo-boxes and their images, for correction in a labeling tool."""

import json
import logging
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.datasets.discovery.ignore_rules import NO_MEDIA_FILE
from ovd.pipeline.datasets.export_record import ExportedBox, write_export_record
from ovd.pipeline.datasets.exported_images import ExportedImage, copy_image
from ovd.pipeline.datasets.formats.writers import LABEL_WRITERS, LabelWriter
from ovd.pipeline.images import drawing
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.detection import Detection
from ovd.pipeline.preflight.settings import load_checked_settings, validate_outputs_outside
from ovd.pipeline.pseudo_labels import selection
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage import manifest, shards
from ovd.pipeline.storage.joins import Row, join_image_rows
from ovd.project.export_summary import summarize_export

logger = logging.getLogger(__name__)


def export_labels(output_directory: Path, format_name: str, *, draw: bool) -> None:
    """Run the pipeline up to `propose` and, if `base` labels any image, `relabel`. Then call `write_export`.

    Args:
        output_directory: A new or empty directory outside the data.
        format_name: A key of `LABEL_WRITERS`.
        draw: Whether to add each image with its boxes drawn.
    """
    settings = load_checked_settings()
    validate_outputs_outside(settings.paths.data, output_directory)
    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(f"{output_directory} is not empty, and may hold your corrections. Choose another --out.")
    _reproduce_stage("propose")
    if selection.needs_relabeled_table(settings):
        logger.info("train_final.labeler is base, so that model is trained first if it is out of date.")
        _reproduce_stage("relabel")
    write_export(settings, output_directory, format_name, draw=draw)


def write_export(settings: Settings, output_directory: Path, format_name: str, *, draw: bool) -> None:
    """Write the training images and their pseudo-boxes to `output_directory`, all or nothing, and print a summary.

    Args:
        settings: The project's settings, which locate the images and select the pseudo-boxes.
        output_directory: A new or empty directory.
        format_name: A key of `LABEL_WRITERS`.
        draw: Whether to add each image with its boxes drawn.
    """
    writer = LABEL_WRITERS[format_name]
    pseudo_boxes = selection.select_confident_boxes(settings)
    images = _collect_images(settings, pseudo_boxes, writer)

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent, prefix=".unfinished-") as temporary_directory:
        directory = Path(temporary_directory, "labels")

        def write_image(image: ExportedImage) -> None:
            copy_image(image.info, directory / writer.image_directory / image.file_name)
            if draw:
                drawing_directory = directory / writer.drawing_directory
                drawing.save_drawing(image.info.open(), image.detections, drawing_directory, image.file_name)

        list(track_progress(prefetch(write_image, images), title="export", total=len(images), unit="images"))
        if draw:
            (directory / "drawn" / NO_MEDIA_FILE).touch()
        labelers = selection.describe_labelers(pseudo_boxes)
        notes = writer.write_labels(directory, images, manifest.read_class_ids(layout.MANIFEST, "train"), labelers)
        record = {f"{writer.image_directory}/{image.file_name}": _normalize_boxes(image) for image in images}
        write_export_record(directory, record)
        directory.replace(output_directory)

    labels = [detection.label for image in images for detection in image.detections]
    logger.info(f"Wrote {len(labels)} model-labelled boxes on {len(images)} images to {output_directory}.")
    logger.info("\n".join([*summarize_export(settings, labels, pseudo_boxes), *notes]))


def _reproduce_stage(name: str) -> None:
    if subprocess.run([sys.executable, "-m", "dvc", "repro", name], check=False).returncode:
        raise InputError(f"The labels need `dvc repro {name}`, which failed.")


def _collect_images(settings: Settings, pseudo_boxes: pa.Table, writer: LabelWriter) -> list[ExportedImage]:
    infos = list(manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data)))
    file_names = writer.assign_file_names([info.image for info in infos])
    ids = map(json.loads, shards.read_table(layout.MANIFEST / "train_images")["id"].to_pylist())
    return [
        ExportedImage(info, file_name, image_id, _clip_boxes(info, rows))
        for (info, rows), file_name, image_id in zip(
            join_image_rows(infos, [pseudo_boxes]), file_names, ids, strict=True
        )
    ]


def _clip_boxes(image: ImageInfo, rows: list[Row]) -> list[Detection]:
    """Clip and drop boxes as `ingest` would."""
    detections = []
    for row in rows:
        x1, y1, x2, y2 = row["box"]
        box = x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, image.width), min(y2, image.height)
        if min(x2 - x1, y2 - y1) > 1:
            detections.append(Detection(row["label"], row["score"], box))
    return detections


def _normalize_boxes(image: ExportedImage) -> list[ExportedBox]:
    width = image.info.width
    height = image.info.height
    boxes = ((detection.label, detection.box) for detection in image.detections)
    return [(label, (x1 / width, y1 / height, x2 / width, y2 / height)) for label, (x1, y1, x2, y2) in boxes]
