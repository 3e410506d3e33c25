"""`ingest` on made-up data of COCO's size, and on the same images with ten times the boxes.

The images are copies of one JPEG of COCO's usual size, some with a comment of their own. The rest are hard links, so
that the set fits any disk, and they are read from memory.
"""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.table import Row
from ovd.pipeline.config import presets
from ovd.pipeline.images.decoding import decode
from ovd.pipeline.vocabulary import ov_coco

IMAGES = {"train": 118_000, "val": 5_000}
BOXES = 860_000
CAPTIONS = 5
DISTINCT = 2_000
WIDTH = 640
HEIGHT = 480
POLYGON_VERTICES = 25


def run(scratch: Path) -> list[Row]:
    data = scratch / "images"
    images = sum(IMAGES.values())
    files = _list_images(data)
    split = {"ingest.novel": ov_coco.NOVEL, "ingest.unscored": ov_coco.UNSCORED}
    (scratch / "params.yaml").write_text(presets.render_preset("quick", {"paths.data": str(data), **split}))
    seconds = []
    for times, vertex_count in (
        (1, POLYGON_VERTICES),
        (10, 0),
    ):  # with polygons, the second would pass the limit on a file
        _write_labels(data, times * BOXES, vertex_count)
        start = time.perf_counter()
        stage = subprocess.Popen([sys.executable, "-m", "ovd.stages", "ingest"], cwd=scratch, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(stage.pid, 0)
        assert status == 0
        seconds.append(time.perf_counter() - start)
        print(f"{times * BOXES} boxes: {seconds[-1]:.0f} s, and {usage.ru_maxrss / 1e6:.1f} GB at most", flush=True)
    start = time.perf_counter()
    for file in files[:500]:
        decode(file)
    return [
        Row(
            "`ingest` at COCO's size",
            "only decoding each image",
            (time.perf_counter() - start) / 500,
            seconds[0] / images,
        )
    ]


def _list_images(data: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    files = []
    coarse = Image.fromarray(rng.integers(256, size=(HEIGHT // 4, WIDTH // 4, 3), dtype=np.uint8))
    coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(document := io.BytesIO(), "JPEG", quality=88)
    print(f"Each image takes {document.tell() // 1000} kB")
    for split, count in IMAGES.items():
        (data / split).mkdir(parents=True)
        for index in range(count):
            files.append(file := data / f"{split}/{index}.jpg")
            if index < DISTINCT:
                comment = b"\xff\xfe\x00\x12" + rng.bytes(16)
                file.write_bytes(document.getvalue()[:2] + comment + document.getvalue()[2:])
            else:
                file.hardlink_to(file.with_stem(str(index % DISTINCT)))
    return files


def _write_labels(data: Path, boxes: int, vertex_count: int) -> None:
    (data / "annotations").mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    categories = [{"id": n, "name": name} for n, name in enumerate(sorted(ov_coco.ALL))]
    polygon = json.dumps([(400 * rng.random(2 * vertex_count)).round(2).tolist()] * bool(vertex_count))
    for split, count in IMAGES.items():
        images = [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(count)]
        with (data / f"annotations/instances_{split}.json").open("w") as file:
            file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
            for n in range(boxes * count // IMAGES["train"]):
                box = f"[{n % 397}.25, {n % 251}.5, {9 + n % 211}.75, {9 + n % 199}.5]"
                fields = (
                    f'"id": {n}, "image_id": {7919 * n % count}, "category_id": {n % 79}, "area": 99.5, "iscrowd": 0'
                )
                file.write(f'{"," * bool(n)}{{"segmentation": {polygon}, "bbox": {box}, {fields}}}')
            file.write("]}")
        captions = [
            {"image_id": n % count, "caption": f"A man walks dog number {n} along a street."}
            for n in range(CAPTIONS * count)
        ]
        (data / f"annotations/captions_{split}.json").write_text(
            json.dumps({"images": images, "annotations": captions})
        )
