import json
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest
from ovd.pipeline.vocabulary import ov_coco
from ovd_model.inference.validation_set import ValidationSet
from ovd_model.serialization.model_directory import SavedModel, write_model
from tests import coco_dataset, tiny_vit
from tests.commands import run_ovd, write_proposals, write_results

LEFT = [8, 6, 16, 12]
RIGHT = [40, 30, 16, 12]
STAGE_RESULTS = layout.RESULTS / "predictions/final.json"


def evaluate_results(rows, options="", *, data="set", fails=False):
    """Return AP50 of (image_id, category_id, bbox) `rows` in descending order of score, or the error."""
    results = [
        {"image_id": image, "category_id": category, "bbox": box, "score": 1 / rank}
        for rank, (image, category, box) in enumerate(rows, start=1)
    ]
    Path("results.json").write_text(json.dumps(results))
    output = run_ovd(f"evaluate --data {data} --predictions results.json --json {options}", fails=fails)
    return output if fails else json.loads(output)["ap50_all"]


def write_yolo(names, stems=("a", "b")):
    """Class 0 at `LEFT` and class 1 at `RIGHT` in every image."""
    root = coco_dataset.write_images(Path("set"), *(f"images/{stem}.jpg" for stem in stems))
    labels = {f"labels/{stem}.txt": "0 0.25 0.25 0.25 0.25\n1 0.75 0.75 0.25 0.25\n" for stem in stems}
    return coco_dataset.write_files(root, labels | {"classes.txt": "\n".join(names)})


def build_rows(first_class, second_class, images=("a", "b")):
    return [row for image in images for row in ((image, first_class, LEFT), (image, second_class, RIGHT))]


def write_crowded_coco(class_names):
    """One image with 192 objects of the first class."""
    boxes = [[index % 16 * 4, index // 16 * 4, 3, 3] for index in range(192)]
    document = coco_dataset.make_instances(["a.jpg"])
    document["categories"] = [{"id": index, "name": name} for index, name in enumerate(class_names, start=1)]
    document["annotations"] = [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes]
    coco_dataset.write_dataset(Path("set"), document, document)
    return boxes


@pytest.mark.parametrize(("class_names", "expected"), [(["bolt"], 100), (ov_coco.IN_ORDER, 52.48)])
def test_evaluate_scores_more_than_100_objects_except_on_coco(class_names, expected):
    assert evaluate_results([(1, 1, box) for box in write_crowded_coco(class_names)]) == expected


def test_evaluate_predicts_more_than_100_objects(capsys):
    write_model(layout.MODELS / "final", SavedModel(tiny_vit.CONFIG, tiny_vit.build_detector().state_dict()), [])
    write_crowded_coco(["red"])
    run_ovd("evaluate --data set")
    assert "has 192 objects, so up to 384 detections" in capsys.readouterr().err


def test_evaluate_stage_scores_more_than_100_objects():
    boxes = write_crowded_coco(["bolt"])
    settings = write_proposals(Path("set").absolute(), [], {})
    detections = [("val/a.jpg", "bolt", (x, y, x + width, y + height), 0.5) for x, y, width, height in boxes]
    assert (settings.evaluate.detections, ValidationSet.from_manifest(settings).max_detections) == (100, 384)
    assert write_results(settings, detections)["ap50_all"] == 100


def test_evaluate_ignores_difficult_voc_objects():
    objects = "".join(
        f"<object><name>bolt</name><difficult>{flag}</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>"
        for flag, (x, y, width, height) in enumerate([LEFT, RIGHT])
    )
    document = f"<annotation><filename>a.jpg</filename>{objects}</annotation>"
    coco_dataset.write_files(
        coco_dataset.write_images(Path("set"), "JPEGImages/a.jpg"), {"Annotations/a.xml": document}
    )
    assert evaluate_results([("a", "bolt", LEFT)]) == 100
    assert evaluate_results([("a", "bolt", RIGHT), ("a", "bolt", RIGHT), ("a", "bolt", LEFT)]) == 100


@pytest.mark.parametrize(
    "rows",
    [
        build_rows(0, 1),
        build_rows(1, 2),  # only ids from 1 have a 2
        build_rows("BOLT", " Nut "),
        build_rows("0", "1", ["a.jpg", "images\\b.jpg"]),
        build_rows(0, 1, ["/mnt/set/images/a.jpg", "/mnt/set/images/b.jpg"]),
    ],
)
def test_evaluate_reads_unambiguous_ids(rows):
    write_yolo(["bolt", "nut"])
    assert evaluate_results(rows) == 100


@pytest.mark.parametrize(
    ("names", "rows", "option"),
    [
        (["bolt", "nut", "washer"], build_rows(1, 2), "--class-ids from-1"),
        (["1", "0"], build_rows("1", "0"), "--class-ids name"),
        (["bolt", "nut"], build_rows(0, 1, [1, 2]), "--image-ids from-1"),
        (
            ["bolt", "nut"],
            [(i, c, [x, y, x + w, y + h]) for i, c, (x, y, w, h) in build_rows(0, 1)],
            "--box-format xyxy",
        ),
        (
            ["bolt", "nut"],
            [(i, c, [x + 8, y + 6, w, h]) for i, c, (x, y, w, h) in build_rows(0, 1)],
            "--box-format cxcywh",
        ),
    ],
)
def test_evaluate_rejects_ambiguous_results_with_an_option_that_scores_them(names, rows, option):
    write_yolo(names)
    first_choice = evaluate_results(rows, fails=True).splitlines()[1]
    assert option in first_choice
    assert evaluate_results(rows, option) == 100


def test_evaluate_rejects_positions_that_are_also_file_names():
    stems = sorted(str(index) for index in range(1, 11))
    write_yolo(["bolt", "nut"], stems)
    coco_dataset.write_files(
        Path("set"), {f"labels/{n}.txt": f"0 {(n * 6 - 3) / 64} 0.5 {6 / 64} 1" for n in range(1, 11)}
    )
    rows = [(position, 0, [int(stem) * 6 - 6, 0, 6, 48]) for position, stem in enumerate(stems, start=1)]
    assert "--image-ids from-1 --class-ids id --box-format xywh (matches 10" in evaluate_results(rows, fails=True)
    assert evaluate_results([(int(stems[position - 1]), 0, box) for position, _, box in rows]) == 100


@pytest.mark.parametrize(
    ("rows", "message", "option"),
    [
        (
            [(i, c, [10 * value for value in box]) for i, c, box in build_rows(0, 1)],
            "overlap 0 of 4",
            "--box-format xywh",
        ),
        (build_rows(1, 0), "none has the object's class", "--class-ids id"),
    ],
)
def test_evaluate_gives_zero_only_on_request(rows, message, option):
    write_yolo(["bolt", "nut"])
    assert message in evaluate_results(rows, fails=True)
    assert evaluate_results(rows, option) == 0


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (["bolt", "nut"], {"ingest.novel": ["nut", "écrou"]}),
        (["1", "0"], {"ingest.novel": []}),
        (["bolt", "nut"], {"ingest.novel": [], "ingest.synonyms": {"bolt": ["nut"]}, "ingest.val_share": 0.5}),
        (["bolt", "nut"], {"ingest.novel": [], "ingest.unscored": ["nut"]}),
    ],
)
def test_evaluate_reproduces_the_stages_metrics(names, changes):
    root = write_yolo(names, [str(index) for index in range(1, 11)])
    settings = write_proposals(root.absolute(), [], changes)
    images = [image.image for image in ValidationSet.from_manifest(settings).images]
    classes = manifest.read_class_names(layout.MANIFEST)
    detections = [(image, name, (8, 6, 24, 17), 0.5) for image in images for name in classes]
    expected = write_results(settings, [(images[0], classes[0], (0, 0, 5, 5), 0.9), *detections])
    STAGE_RESULTS.rename("moved.json")
    layout.PARAMS.unlink()
    assert json.loads(run_ovd("evaluate --data set --predictions moved.json --json")) == expected
    assert 0 < expected["ap50_all"] < 100


def test_evaluate_scores_the_stages_results_on_the_validation_file_alone():
    train = coco_dataset.make_instances()
    train["categories"].append({"id": 3, "name": "zèbre"})
    root = coco_dataset.write_dataset(Path("set").absolute(), train)
    detections = [("val/a.jpg", name, (4, 4, 24, 34), 0.5) for name in ("horse", "zèbre")]
    expected = write_results(write_proposals(root, [], {}), detections)
    actual = json.loads(
        run_ovd(f"evaluate --data set/annotations/instances_val.json --predictions {STAGE_RESULTS} --json")
    )
    assert actual | {"validation": None} == expected | {"validation": None}

    reference = COCO()
    reference.dataset = coco_dataset.make_instances() | {"info": {}, "annotations": []}
    reference.createIndex()
    assert len(reference.loadRes(str(STAGE_RESULTS)).anns) == 2 and STAGE_RESULTS.read_bytes().isascii()
