"""The readers of all label formats. Each yields the sources that it finds, and marks their files as parsed."""

from ovd.pipeline.datasets.formats import coco, image_labels, imagenet, open_images, voc
from ovd.pipeline.datasets.formats.yolo import reader as yolo

READERS = (
    coco.read_sources,
    yolo.read_sources,
    voc.read_sources,
    open_images.read_sources,
    image_labels.read_sources,
    imagenet.read_sources,
)
