"""`ovd predict`: detections in files and directories, as JSON and as drawn images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ovd.pipeline.datasets.discovery.paths import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, get_suffix
from ovd.pipeline.datasets.discovery.walking import FAULTS, walk_directory
from ovd.pipeline.datasets.inspection import inspect_images
from ovd.pipeline.datasets.records import ImageRecord
from ovd.pipeline.images import drawing
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.detection import Detection
from ovd.pipeline.reporting import prediction_files
from ovd.pipeline.reporting.legacy_predictions import back_up_predictions, find_legacy_outputs
from ovd.pipeline.reporting.prediction_files import DRAWINGS_DIRECTORY, MARKER_NAME, PREDICTIONS_NAME
from ovd.pipeline.runtime.errors import InputError, format_bullets
from ovd.pipeline.runtime.memory import keep_freed_memory
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.storage.output_directory import OutputDirectory
from ovd.project import class_names, context

MAX_LISTED_CLASSES = 10

type ImageDetections = tuple[ImageInfo, list[Detection]]


def predict_files(
    inputs: list[Path],
    out: Path,
    *,
    model: Path,
    classes: str | None,
    min_score: float | None,
    draw: bool,
    tile_size: int | None,
) -> None:
    """Detect objects in `inputs`, and replace the outputs of the previous run in `out`.

    Args:
        inputs: Image files, and directories to search.
        out: The output directory. Files that ovd did not write there are never replaced or deleted.
        model: A model's directory.
        classes: Comma-separated class names in place of the model's.
        min_score: A detection must score above this, or above its class's threshold if this is None.
        draw: Whether to write a drawing of each image.
        tile_size: The side of a tile in pixels; None for the model's, and 0 for whole images.

    Raises:
        InputError: Before the model is loaded, if a user's file would be replaced. After the results are written, if
            some inputs were unreadable.
    """
    context.validate_output_path(out)
    legacy_outputs = find_legacy_outputs(out)
    output = OutputDirectory(out, legacy_outputs)
    output.validate_targets([PREDICTIONS_NAME])
    if draw and any((out / DRAWINGS_DIRECTORY).glob("*")) and not (out / MARKER_NAME).exists():
        raise InputError(f"{out / DRAWINGS_DIRECTORY} exists, and ovd did not make it. Choose another --out.")
    images, read_errors = _read_images(inputs, output)
    if not images:
        raise InputError(format_bullets("No input can be read:", read_errors))
    model_directory = context.require_model_directory(model)
    drawing_names = prediction_files.assign_drawing_names(images) if draw else {}
    output.validate_targets(drawing_names.values())

    with output.replace_outputs() as staging_directory:
        detections = _detect_and_draw(
            images, model_directory, classes, min_score, staging_directory, drawing_names, tile_size
        )
        predictions = prediction_files.format_predictions(images, detections)
        (staging_directory / PREDICTIONS_NAME).write_text(predictions, encoding="utf-8")
        prediction_files.stage_marker(output, staging_directory)
        if legacy_outputs:
            print(f"The previous {PREDICTIONS_NAME} had no checksum, so it is kept as {back_up_predictions(out)}")

    threshold = "each class's threshold" if min_score is None else f"a score of {min_score}"
    print(f"Found in {len(images)} images, above {threshold}: {_format_counts(detections)}")
    print(f"Wrote {out / PREDICTIONS_NAME}" + (f" and {out / DRAWINGS_DIRECTORY}/" if draw else ""))
    if read_errors:
        raise InputError(format_bullets("These files were left out:", read_errors))


def _read_images(inputs: list[Path], output: OutputDirectory) -> tuple[list[ImageInfo], list[str]]:
    """Return the readable images among `inputs`, without ovd's drawings, and a message for each unreadable file."""
    paths = []
    errors = []
    suffixes = IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not path.is_dir():
            paths.append(path)
            continue
        tree = walk_directory(path, for_training=False)
        names = [name for name in tree.files if get_suffix(name) in suffixes]
        skipped = {
            name: reason for name, reason in tree.ignored.items() if name.endswith("/") or get_suffix(name) in suffixes
        }
        errors += [f"{path / name}: {reason}" for name, reason in skipped.items() if reason in FAULTS]
        if not names:
            raise InputError(f"{path} holds no images.")
        paths += [path / name for name in names]
    paths = prediction_files.exclude_drawings({path.absolute(): path for path in paths}.values(), output)
    if not paths:
        raise InputError("Every input is a drawing that `ovd predict` wrote. Give the original images.")
    files = inspect_images(Path(), [[ImageRecord(str(path)) for path in paths]]).values()
    errors += [file for file in files if isinstance(file, str)]
    return [file.to_image_info(Path()) for file in files if not isinstance(file, str)], errors


def _detect_and_draw(
    images: Sequence[ImageInfo],
    model_directory: Path,
    classes: str | None,
    min_score: float | None,
    staging_directory: Path,
    drawing_names: Mapping[ImageInfo, str],
    tile_size: int | None,
) -> dict[ImageInfo, list[Detection]]:
    from ovd_model.predictor import Predictor  # imports torch, which takes seconds

    keep_freed_memory()
    names = None if classes is None else class_names.parse_class_names(classes)
    predictor = Predictor(
        model_directory, names, min_score=min_score, clip_file=context.get_path_setting("clip"), tile_size=tile_size
    )

    def save_drawing(result: ImageDetections) -> ImageDetections:
        image, detections = result
        if image in drawing_names:
            drawing.save_drawing(image.open(), detections, staging_directory, drawing_names[image])
        return result

    results = prefetch(save_drawing, predictor.predict_images(images))
    return dict(track_progress(results, title="predict", total=len(images), unit="images"))


def _format_counts(detections: Mapping[ImageInfo, list[Detection]]) -> str:
    counts = Counter(detection.label for image_detections in detections.values() for detection in image_detections)
    listed = [f"{count} {label}" for label, count in counts.most_common(MAX_LISTED_CLASSES)]
    if len(counts) > MAX_LISTED_CLASSES:
        listed.append("…")
    return ", ".join(listed) or "nothing; try a lower --min-score"
