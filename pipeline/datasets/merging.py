"""One merged image for each file content, however many sources list it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.inspection import ImageFile, inspect_images
from ovd.pipeline.datasets.records import UNLABELED, AnnotationSource, BoxRecord, Dataset, ImageRecord
from ovd.pipeline.images import masks

type BoxFilter = Callable[[AnnotationSource, str], bool]  # whether a source's boxes of a class count


class ImageLabels(NamedTuple):
    """What one source says about an image."""

    source: AnnotationSource
    record: ImageRecord
    file: ImageFile
    boxes: list[BoxRecord]  # in pixels, with the classes' names in the vocabulary


@dataclass(slots=True, eq=False)
class MergedImage:
    labels: list[ImageLabels]  # annotated ones first; the first gives the path and the id
    split: str | None

    @property
    def file(self) -> ImageFile:
        return self.labels[0].file

    @property
    def record(self) -> ImageRecord:
        return self.labels[0].record

    @property
    def annotations(self) -> list[ImageLabels]:
        """Those of `labels` that have boxes, or that list the image as background."""
        return [labels for labels in self.labels if labels.record.is_annotated]

    @property
    def is_ground_truth(self) -> bool:
        """Whether a person has annotated it."""
        return any(not labels.record.is_model_labeled for labels in self.annotations)

    def select_boxes(self, is_counted: BoxFilter) -> list[BoxRecord]:
        """Return each class's boxes from one source: a corrected image's first, and model-labelled ones last.

        Boxes are (x1, y1, x2, y2) in pixels. `is_counted(source, class_name)` selects the eligible sources of a class.
        """
        boxes: list[BoxRecord] = []
        for labels in sorted(
            self.labels, key=lambda labels: (labels.record.is_model_labeled, not labels.source.is_correction)
        ):
            if labels.file.upright == self.file.upright:
                taken_classes = {box.label for box in boxes}
                classes = {
                    name
                    for name in {box.label for box in labels.boxes} - taken_classes
                    if is_counted(labels.source, name)
                }
                boxes += [box for box in labels.boxes if box.label in classes]
        return boxes


def merge_images(dataset: Dataset, vocabulary: Vocabulary) -> list[MergedImage]:
    """Return the usable images of `dataset`, sorted by path, with the class names of `vocabulary` on their boxes.

    Copies within one export stay apart, as COCO's do. An unusable image is an error if a label file lists it, and is
    otherwise ignored with a warning. Both go into `dataset.problems`.
    """
    files = inspect_images(dataset.root, [source.images for source in dataset.sources])
    _report_unusable_images(dataset, files)
    all_labels = [
        build_image_labels(source, record, file, vocabulary)
        for source in dataset.sources
        for record in source.images
        if isinstance(file := files[record], ImageFile)
    ]
    all_labels.sort(
        key=lambda labels: (not labels.record.is_annotated, labels.source.is_correction, not labels.source.categories)
    )
    images = []
    by_path: dict[str, MergedImage] = {}
    by_hash: dict[str, MergedImage] = {}
    for labels in all_labels:
        image = by_path.get(labels.file.path)
        copy = by_hash.get(labels.file.sha256)
        if (
            image is None
            and copy
            and all(known.source.export != labels.source.export for known in copy.annotations or copy.labels[:1])
        ):
            image = copy
        if image is None:
            image = MergedImage([], labels.record.split)
            images.append(image)
            by_hash.setdefault(labels.file.sha256, image)
        elif labels.source.categories and labels.record.split in ("val", "test") and image.split != "val":
            image.split = labels.record.split
        image.labels.append(labels)
        by_path[labels.file.path] = image
    return sorted(images, key=lambda image: image.file.path)


def build_image_labels(
    source: AnnotationSource, record: ImageRecord, file: ImageFile, vocabulary: Vocabulary
) -> ImageLabels:
    """Return the labels that `source` gives in `record`.

    The boxes are (x1, y1, x2, y2) in the pixels of `file`, with the class names of `vocabulary`.
    """
    boxes = [_scale_box(box, file.width, file.height) for box in record.boxes] if record.relative else record.boxes
    names = {name: vocabulary[name].label for name in {box.label for box in boxes}}
    if any(name != label for name, label in names.items()):
        boxes = [box._replace(label=names[box.label]) for box in boxes]
    return ImageLabels(source, record, file, boxes)


def _scale_box(box: BoxRecord, width: int, height: int) -> BoxRecord:
    x1, y1, x2, y2 = box.box
    mask = box.mask and masks.scale_mask(box.mask, width, height)
    return box._replace(box=(x1 * width, y1 * height, x2 * width, y2 * height), mask=mask)


def _report_unusable_images(dataset: Dataset, files: dict[ImageRecord, ImageFile | str]) -> None:
    errors: set[str] = set()
    for source in dataset.sources:
        messages = {record: message for record in source.images if isinstance(message := files[record], str)}
        if source.format == UNLABELED:
            dataset.problems.add_warning(
                "Unlabeled images that cannot be read, and are ignored", list(messages.values())
            )
            dataset.ignored |= dict.fromkeys((record.path for record in messages), "an image that cannot be read")
            source.images = [record for record in source.images if record not in messages]
        else:
            errors.update(messages.values())
    dataset.problems.errors += sorted(errors)
