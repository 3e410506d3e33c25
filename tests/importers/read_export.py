"""Reads exports with Datumaro and Label Studio's converter. Runs in the environment of `requirements.txt`.

Usage: python read_export.py COCO_DIRECTORY YOLO_DIRECTORY OUTPUT_FILE
The output maps "TOOL FORMAT" to each image's file, and its boxes as [class, x1, y1, x2, y2] in pixels.
"""

import json
import sys
from pathlib import Path
from urllib.parse import unquote

import datumaro
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
from label_studio_sdk.converter.imports.yolo import convert_yolo_to_ls


def read_with_datumaro(directory, format_name):
    dataset = datumaro.Dataset.import_from(str(directory), format_name)
    categories = dataset.categories()[datumaro.AnnotationType.label]
    return {
        item.media.path: [[categories[box.label].name, *map(float, box.points)] for box in item.annotations]
        for item in dataset
    }


def read_with_label_studio(convert, source, image_directory, tasks_file):
    convert(str(source), str(tasks_file), image_root_url="images")
    images = {}
    for task in json.loads(tasks_file.read_bytes()):
        path = image_directory / unquote(task["data"]["image"]).removeprefix("images/")
        images[str(path)] = [convert_rectangle(result) for result in task["annotations"][0]["result"]]
    return images


def convert_rectangle(result):
    """Label Studio's coordinates are in percent."""
    box = result["value"]
    x_scale = result["original_width"] / 100
    y_scale = result["original_height"] / 100
    x1 = box["x"] * x_scale
    y1 = box["y"] * y_scale
    return [*box["rectanglelabels"], x1, y1, x1 + box["width"] * x_scale, y1 + box["height"] * y_scale]


if __name__ == "__main__":
    coco, yolo, output_file = map(Path, sys.argv[1:])
    tasks_file = output_file.with_name("tasks.json")
    annotation_file = coco / "annotations/instances_train.json"
    readings = {
        "datumaro coco": read_with_datumaro(coco, "coco_instances"),
        "datumaro yolo": read_with_datumaro(yolo, "yolo"),
        "label-studio coco": read_with_label_studio(
            convert_coco_to_ls, annotation_file, coco / "images/train", tasks_file
        ),
        "label-studio yolo": read_with_label_studio(convert_yolo_to_ls, yolo, yolo / "images", tasks_file),
    }
    output_file.write_text(json.dumps(readings))
