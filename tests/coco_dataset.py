"""Small data sets in COCO's layout."""

import json
import zlib

import numpy as np
from PIL import Image

from ovd.pipeline.config import presets
from ovd.pipeline.datasets import reading
from ovd.pipeline.datasets.tabulation import build_manifest


def make_noise_image(seed, size=(64, 48)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def make_instances(files=("a.jpg", "b.jpg")):
    """A horse in every image, and a cat in the first."""
    boxes = [{"image_id": i + 1, "category_id": 1, "bbox": [4, 4, 20, 30]} for i in range(len(files))]
    boxes.append({"image_id": 1, "category_id": 2, "bbox": [30, 10, 20, 20]})
    return {
        "images": [{"id": i + 1, "file_name": name, "width": 64, "height": 48} for i, name in enumerate(files)],
        "categories": [{"id": 1, "name": "horse"}, {"id": 2, "name": "cat"}],
        "annotations": boxes,
    }


def write_dataset(root, train=None, val=None, captions=None):
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    for split, document in (("train", train or make_instances()), ("val", val or make_instances())):
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(document))
        for image in document["images"]:
            relative = f"{split}/{image['file_name']}".replace("\\", "/")
            (root / relative).parent.mkdir(parents=True, exist_ok=True)
            make_noise_image(zlib.crc32(relative.encode())).save(root / relative)
    captions = captions or {"annotations": [{"image_id": 1, "caption": "a cat on a horse"}]}
    (root / "annotations/captions_train.json").write_text(json.dumps(captions))
    return root


def write_images(root, *paths):
    """Each of its own noise."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        make_noise_image(zlib.crc32(path.encode())).save(root / path)
    return root


def write_files(root, texts):
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8", newline="")
    return root


def read_dataset(path, *, masks=False, **settings):
    root, only = reading.split_data_path(path)
    return reading.read_dataset(root, presets.get_default_ingest(only=only, **settings), with_masks=masks)


def run_ingest(path, novel=("cat",), *, masks=False, novel_tags=True, **settings):
    """Return the manifest's tables as lists of rows, and its counts with what `ovd check` would say."""
    settings["novel"] = list(novel)
    dataset = read_dataset(path, masks=masks, **settings)
    manifest = build_manifest(dataset, presets.get_default_ingest(**settings), novel_tags=novel_tags)
    dataset.problems.raise_errors(dataset.root)
    summary = manifest.counts | {
        "warnings": " ".join(dataset.problems.warnings),
        "notes": " ".join(dataset.problems.notes),
        "validation": manifest.split.origin,
    }
    return {name: table.to_pylist() for name, table in manifest.tables.items()}, summary


def list_boxes(tables):
    """Of both splits, as (file name, class, corners)."""
    rows = (row for name in ("train", "held_out", "val") for row in tables[f"{name}_boxes"])
    return sorted((row["image"].rpartition("/")[2], row["label"], [round(v, 1) for v in row["box"]]) for row in rows)


def list_rows(tables, name):
    return [tuple(row.values()) for row in tables[name]]
