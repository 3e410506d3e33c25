from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.datasets.formats import coco_writer, yolo_writer
from ovd.pipeline.datasets.formats.writers import LABEL_WRITERS

DIRECTORIES = st.sampled_from(["", "a/", "A/", "a/b/", "a_b/", "images/", "../a/"])
FILE_NAMES = st.sampled_from(["1.jpg", "1.JPG", "1.png", "1_.jpg", "1_2.jpg", "a_1.jpg", "classes.jpg"])


@pytest.mark.parametrize("writer", LABEL_WRITERS.values())
@given(st.lists(st.tuples(DIRECTORIES, FILE_NAMES).map("".join), unique=True))
def test_assign_file_names_gives_distinct_recognizable_stems(writer, paths):
    names = list(map(PurePosixPath, writer.assign_file_names(paths)))
    assert len({str(name.with_suffix("")).casefold() for name in names}) == len(paths)
    for path, name in zip(paths, names, strict=True):
        assert PurePosixPath(path).stem in name.stem and ".." not in name.parts


def test_yolo_file_names_have_a_directory_prefix_only_where_needed():
    paths = ["farm/1.jpg", "zoo/images/1.jpg", "zoo/IMG_7.JPG"]
    assert yolo_writer.assign_file_names(paths) == ["farm_1.jpg", "zoo_1.jpg", "IMG_7.jpg"]


def test_assign_image_ids_keeps_integers():
    assert coco_writer.assign_image_ids(["a", 1, "7", 0, "007", "b"]) == [2, 1, 7, 0, 3, 4]
