import json
from pathlib import Path

import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from benchmarks.lvis import generate_dataset
from ovd.pipeline.evaluation import scored_set
from ovd.pipeline.images import masks
from ovd.pipeline.vocabulary import ov_coco, ov_lvis
from ovd_model.serialization.model_directory import SavedModel, write_model
from tests import coco_dataset, tiny_vit
from tests.commands import run_ovd

HEADER = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf\n"
TREE = {
    "LabelName": "/m/0",
    "Subcategory": [{"LabelName": "/m/a", "Subcategory": [{"LabelName": "/m/d"}, {"LabelName": "/m/c"}]}],
}


def score_results(data, results):
    Path("results.json").write_text(json.dumps(results))
    return json.loads(run_ovd(f"evaluate --data {data} --predictions results.json --json"))


def build_results(*rows):
    return [dict(zip(("image_id", "category_id", "bbox", "score"), row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("kind", "key", "value"), [("bbox", "ap", 50.5), ("bbox", "ap50_all", 69.7), ("segm", "mask_ap", 32.0)]
)
def test_evaluate_matches_the_cocoapi_example(real_data, kind, key, value):
    directory = real_data / "formats/cocoapi-results"
    detections = run_ovd(
        f"evaluate --data {directory} --predictions {directory}/instances_val2014_fake{kind}100_results.json --json"
    )
    assert json.loads(detections)[key] == pytest.approx(value, abs=0.06)


def compute_reference_metrics(ground_truth, detections, kind):
    expected = COCO(json.loads(json.dumps(ground_truth)))
    best = sorted(detections, key=lambda row: -row["score"])  # LVIS's cap on each image comes before all else
    kept = [row for image in ground_truth["images"] for row in [r for r in best if r["image_id"] == image["id"]][:300]]
    evaluation = COCOeval_faster(expected, expected.loadRes(json.loads(json.dumps(kept))), kind, lvis_style=True)
    evaluation.params.maxDets = [300]
    evaluation.run()
    keys = {"ap": "AP_all", "ap50_all": "AP_50", "ap_r": "APr", "ap_c": "APc", "ap_f": "APf"}
    return {
        actual: None if (value := evaluation.stats_as_dict[reference]) < 0 else 100 * value
        for actual, reference in keys.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_evaluate_matches_faster_coco_eval_on_lvis(seed):
    ground_truth, detections = generate_dataset(images=6, classes=15, detections=330, seed=seed)
    detections = list(detections)
    for row in (*ground_truth["annotations"], *detections):
        x, y, width, height = row["bbox"]
        row["segmentation"] = [[x, y, x + width, y, x + width / 3, y + height]]
    for row in detections:
        row["segmentation"] = masks.encode_mask(
            masks.decode_mask(masks.convert_to_rle(json.dumps(row["segmentation"]), 120, 160))
        )
    Path("lvis_val.json").write_text(json.dumps(ground_truth))
    actual = score_results("lvis_val.json", detections)
    for prefix, kind in (("", "bbox"), ("mask_", "segm")):
        expected = compute_reference_metrics(ground_truth, detections, kind)
        assert {key: actual[prefix + key] for key in expected} == pytest.approx(expected, abs=0.006) and expected[
            "ap_r"
        ]


def test_evaluate_gives_null_for_a_frequency_group_without_boxes(real_data):
    path = real_data / "lvis-mini/annotations/lvis_v0.5_as_v1_val.json"
    ground_truth = json.loads(path.read_bytes())
    rng = np.random.default_rng(0)
    detections = build_results(
        *(
            (a["image_id"], a["category_id"], (a["bbox"] * rng.uniform(0.9, 1.1, 4)).tolist(), rng.random())
            for a in ground_truth["annotations"]
        )
    )
    actual = score_results(path, detections)
    expected = compute_reference_metrics(ground_truth, detections, "bbox")
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=0.006) and actual["ap_r"] is None


@pytest.fixture
def open_images(tmp_path):
    """In `a` a dog and a group of cats. `b` is known to have no animal, and `c` to have no cat."""
    texts = {
        "validation-annotations-bbox.csv": f"{HEADER}a,x,/m/d,1,0,0.25,0,0.5,0,0,0\na,x,/m/c,1,0.5,1,0,1,0,0,1.0\n",
        "validation-annotations-human-imagelabels.csv": "ImageID,Source,LabelName,Confidence\nb,v,/m/a,0\nc,v,/m/c,0\n",
        "class-descriptions-boxable.csv": "/m/a,Animal\n/m/d,Dog\n/m/c,Cat\n",
        "bbox_labels_600_hierarchy.json": json.dumps(TREE),
    }
    return coco_dataset.write_files(
        coco_dataset.write_images(tmp_path / "oi", *(f"validation/{name}.jpg" for name in "abc")), texts
    )


DOG = [0, 0, 16, 24]
CAT = [34, 0, 8, 8]
OTHER_CAT = [50, 20, 8, 8]


@pytest.mark.parametrize(
    ("rows", "animal", "dog", "cat"),
    [
        ([("a", "/m/d", DOG, 0.5)], 0, 100, 0),
        ([("a", "/m/d", [0, 0, 0.25, 0.5], 0.5)], 0, 100, 0),  # in fractions
        ([("a", "Animal", DOG, 0.5), ("a", 1, CAT, 0.5)], 100, 0, 0),  # both are animals too
        ([("a", 3, CAT, 0.9), ("a", 3, OTHER_CAT, 0.8), ("a", 3, DOG, 0.1)], 0, 0, 100),  # a group is found once
        ([("a", 2, DOG, 0.5), ("c", 2, DOG, 0.9)], 0, 100, 0),  # nobody looked for dogs in c
        ([("a", 2, DOG, 0.5), ("b", 2, DOG, 0.9)], 0, 50, 0),  # without an animal there is no dog
    ],
)
def test_evaluate_matches_worked_open_images_examples(open_images, rows, animal, dog, cat):
    detections = score_results(open_images, build_results(*rows))
    assert detections["ap50_all"] == pytest.approx((animal + dog + cat) / 3, abs=0.01) and detections["ap"] is None


@pytest.mark.parametrize(
    ("file", "images"),
    [("sub-validation-annotations-bbox.csv", 693), ("user-made/voc-as-openimages-decimal-comma.csv", 8)],
)
def test_evaluate_scores_real_open_images_boxes_against_themselves(real_data, file, images):
    path = real_data / "formats/openimages" / file
    [subset] = coco_dataset.read_dataset(path).sources
    boxes = (
        (image.id, label, annotation.box)
        for image in subset.images
        for annotation in image.boxes
        for label in (annotation.label, *subset.ancestors.get(annotation.label, ()))
    )
    detections = score_results(
        path, build_results(*((image, label, [x, y, x2 - x, y2 - y], 1) for image, label, (x, y, x2, y2) in boxes))
    )
    assert detections["ap50_all"] == pytest.approx(100, abs=0.5) and len(subset.images) >= images


def test_evaluate_gives_a_model_the_score_of_its_predictions(tmp_path):
    write_model(Path("data/models/final"), SavedModel(tiny_vit.CONFIG, tiny_vit.build_detector().state_dict()), [])
    document = coco_dataset.make_instances() | {"categories": [{"id": 1, "name": "Blue"}, {"id": 2, "name": "red"}]}
    coco_dataset.write_dataset(tmp_path / "set", document, document)
    run_ovd("predict set/val --out out --classes Blue,red --min-score 0.001")
    rows = [
        (Path(image["image"]).name, annotation["label"], [x, y, x2 - x, y2 - y], annotation["score"])
        for image in json.loads(Path("out/predictions.json").read_bytes())
        for annotation in image["detections"]
        for x, y, x2, y2 in [annotation["box"]]
    ]
    document["annotations"][0]["bbox"] = rows[2][2]
    document["annotations"][0]["category_id"] = 1 + (rows[2][1] == "red")
    coco_dataset.write_dataset(tmp_path / "set", document, document)
    detections = json.loads(run_ovd("evaluate --data set --json"))
    assert (
        detections["ap50_base"] == score_results("set", build_results(*rows))["ap50_base"] > 0
        and detections["ap50_novel"] is None
    )
    from_predict = json.loads(run_ovd("evaluate --data set --predictions out/predictions.json --json"))
    assert from_predict["ap50_base"] == detections["ap50_base"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((9, 1, DOG, 1), "[0].image_id is 9"),
        ((1, 7, DOG, 1), "[0].category_id is 7"),
        ((1, 1, None, 1), "neither a bbox"),
    ],
)
def test_evaluate_rejects_results_for_other_data(tmp_path, row, message):
    coco_dataset.write_files(
        coco_dataset.write_dataset(tmp_path / "set").parent, {"r.json": json.dumps(build_results(row))}
    )
    assert message in run_ovd("evaluate --data set --predictions r.json", fails=True)


def test_evaluate_matches_only_the_best_box_in_open_images(open_images):
    with (open_images / "validation-annotations-bbox.csv").open("a") as file:
        file.write("a,x,/m/d,1,0,0.25,0,0.6,0,0,0\n")
    assert score_results(open_images, build_results(("a", 2, DOG, 0.9), ("a", 2, DOG, 0.8)))[
        "ap50_all"
    ] == pytest.approx(50 / 3, abs=0.01)


def test_build_keeps_lvis_base_classes_under_coco_names(tmp_path):
    document = coco_dataset.make_instances() | {
        "categories": [{"id": n, "name": name} for n, name in enumerate(ov_coco.IN_ORDER)]
    }
    roles = {record.name: "novel" if record.frequency == "r" else "base" for record in ov_lvis.read_classes()}
    scored = scored_set.build_scored_set(
        coco_dataset.read_dataset(coco_dataset.write_dataset(tmp_path, document, document)), roles, needs_images=False
    )
    assert {record.label for record in scored.vocabulary.classes if record.role == "novel"} == set()
