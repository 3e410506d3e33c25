"""ImageNet's directory for each synset, such as `n02084071/`."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname

from ovd.pipeline.datasets.discovery.file_index import FileIndex
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource, ImageRecord

FORMAT = "ImageNet"


def read_sources(index: FileIndex, problems: Problems, *, with_masks: bool) -> Iterator[AnnotationSource]:
    """Yield one source in which each image is tagged with its WordNet id, which `synsets` turns into a name.

    Only the images of `index` directly in a synset directory count; without any, nothing is yielded. `problems` and
    `with_masks` are unused.
    """
    directories = {path for path in set(map(dirname, index.images)) if re.fullmatch(r"n\d{8}", basename(path))}
    images = [
        ImageRecord(path, tags=[basename(dirname(path))]) for path in index.images if dirname(path) in directories
    ]
    if images:
        yield AnnotationSource(f"{len(directories)} synset directories", FORMAT, FORMAT, images)
