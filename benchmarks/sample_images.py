"""The images that benchmarks run on: `coco-mini` in `OVD_TEST_DATA`, or else drawn scenes."""

import json
import os
import shutil
from pathlib import Path

from ovd.pipeline.datasets import demo


def locate_dataset(scratch: Path, images: int) -> Path:
    if directory := os.environ.get("OVD_TEST_DATA"):
        return Path(directory, "coco-mini").resolve()
    print("OVD_TEST_DATA is not set, so this runs on drawn scenes, which decode faster than images.")
    demo.draw_dataset(scratch / "scenes", train_scenes=images, val_scenes=images)
    return scratch / "scenes"


def write_subset(data: Path, target: Path, images: int) -> list[Path]:
    """Makes `target` a data set of the first training images of `data`, and returns their files."""
    (target / "annotations").mkdir(parents=True, exist_ok=True)
    for pattern, count in (("val*", 1), ("train*", images)):
        [path] = data.glob(f"annotations/instances_{pattern}.json")
        split = path.stem.removeprefix("instances_")
        kept = json.loads(path.read_bytes())["images"][:count]
        ids = {image["id"] for image in kept}
        for file in data.glob(f"annotations/*_{split}.json"):
            document = json.loads(file.read_bytes())
            document |= {"images": kept, "annotations": [a for a in document["annotations"] if a["image_id"] in ids]}
            (target / "annotations" / file.name).write_text(json.dumps(document))
        (target / split).mkdir(exist_ok=True)
        files = [shutil.copyfile(data / split / i["file_name"], target / split / i["file_name"]) for i in kept]
    return files
