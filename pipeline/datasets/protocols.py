"""Recognizes the public benchmarks, whose own protocols say what a repeated box or an image without one means."""

from ovd.pipeline.datasets.formats import open_images
from ovd.pipeline.datasets.records import AnnotationSource
from ovd.pipeline.vocabulary import objects365, ov_coco
from ovd.pipeline.vocabulary.normalization import normalize_class_name


def is_benchmark(source: AnnotationSource) -> bool:
    """Return whether `source` is a file of COCO, LVIS, Objects365 or Open Images."""
    if source.format != "COCO":
        return source.format in ("LVIS", open_images.FORMAT)
    names = set(map(normalize_class_name, source.categories.values()))
    return names == ov_coco.ALL or len(names) == objects365.CLASSES
