"""The LVIS layout of the authors' docs/DATASETS.md."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.imports.released import ReleasedLabels
from ovd.pipeline.runtime.errors import InputError

IMAGE_PATHS = ["coco/train2017/000000581921.jpg", "imagenet/ImageNet-LVIS/n13000891/n13000891_995.JPEG"]
COCO_LINK = "lvis_props/classagnostic_distilfeats/coco_distil_feats"


@pytest.fixture
def root(tmp_path):
    def make_regions(value):
        return [([1, 2, 30, 40], np.full((1, 512), value, np.float32))]

    pickles = {
        "coco_props/classagnostic_distilfeats/000000581921": make_regions(1),
        "coco_props/classagnostic_distilfeats/000000581929": make_regions(2),
        "coco_props/class_specific/000000581921": {1: ([[0, 0, 9, 9]], [1.0])},
        "lvis_props/classagnostic_distilfeats/imagenet_distil_feats/n13000891/n13000891_995": make_regions(3),
        "lvis_props/class_specific/imagenet_lvis_props/n13000891/n13000891_995": {2: ([[5, 6, 40, 41]], [0.5])},
    }
    for name, document in pickles.items():
        path = tmp_path / f"{name}.pkl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(document))
    (tmp_path / COCO_LINK).symlink_to(tmp_path / "coco_props/classagnostic_distilfeats")
    return tmp_path


def open_labels(directory, image_paths=IMAGE_PATHS):
    images = [ImageInfo(Path(), path, "", 64, 48, True) for path in image_paths]
    return ReleasedLabels(directory, images, {1: "aerosol_can", 2: "mushroom"}, lvis=True), images


@pytest.mark.parametrize("subdirectory", ["lvis_props", "."])
def test_released_labels_reads_lvis_layout(root, subdirectory):
    (root / "coco_props/classagnostic_distilfeats/cycle").symlink_to(".")
    labels, images = open_labels(root / subdirectory)
    assert [[region.array[0] for region in labels.read_regions(image)] for image in images] == [[1], [3]]
    outputs = [labels.read_proposals(image, [])[1:] for image in images]
    actual = [[(output.query, output.array.tolist()) for output in image_outputs] for image_outputs in outputs]
    assert actual == [[], [("mushroom", [5, 6, 40, 41, 0.5])]]
    assert labels.unmatched_pickle_count == 1


def test_released_labels_names_broken_link(root):
    """The authors' `ln -s` command has a relative target, which is resolved against the link's directory."""
    (root / COCO_LINK).unlink()
    (root / COCO_LINK).symlink_to("datasets/MAVL_proposals/coco_props/classagnostic_distilfeats")
    with pytest.raises(InputError, match="coco_distil_feats is a broken symbolic link"):
        open_labels(root / "lvis_props")


@pytest.mark.parametrize(
    ("image_paths", "message"),
    [
        (["other.jpg"], "None of the 3 pickles .* other.jpg"),
        (["a/000000581921.jpg", "b/000000581921.jpg"], "several images"),
        (["a/n13000891/n13000891_995.jpg", "b/n13000891/n13000891_995.jpg"], "several images"),
    ],
)
def test_released_labels_rejects_unmatched_and_ambiguous_images(root, image_paths, message):
    with pytest.raises(InputError, match=message):
        open_labels(root / "lvis_props", image_paths)


def test_released_labels_rejects_two_different_pickles_for_one_image(root):
    shutil.copytree(root / "coco_props", root / "other_props")
    (root / "other_props/classagnostic_distilfeats/000000581921.pkl").write_bytes(pickle.dumps([]))
    with pytest.raises(InputError, match="are for the same image"):
        open_labels(root)
