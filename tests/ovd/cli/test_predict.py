import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from ovd.pipeline.images import drawing
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage.output_directory import INDEX_NAME
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.serialization.model_directory import SavedModel, write_model
from tests import coco_dataset, tiny_vit
from tests.commands import run_ovd
from tests.project import read_code_examples


@pytest.fixture(autouse=True)
def model(empty_directory, monkeypatch):
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    write_model(Path("data/models/final"), SavedModel(tiny_vit.CONFIG, tiny_vit.build_detector().state_dict()), [])


def read_detections(out="out"):
    return {row["image"]: row["detections"] for row in json.loads(Path(out, "predictions.json").read_bytes())}


def test_predict_writes_json_and_one_drawing_per_image(tmp_path):
    coco_dataset.write_images(tmp_path, "new/a/1.jpg", "new/b/1.jpg", "new/b/1.png", "é x.JPG")
    for _ in range(2):  # the second time its own drawings lie among the inputs
        run_ovd("predict new 'é x.JPG' new/a/1.jpg --out new/out --min-score 0.01")
        assert list(read_detections("new/out")) == ["new/a/1.jpg", "new/b/1.jpg", "new/b/1.png", "é x.JPG"]
    assert all(read_detections("new/out").values()) and len(list(Path("new/out/drawn").rglob("*.[jJ][pP][gG]"))) == 4


def test_predict_keeps_labels_when_classes_are_reordered(tmp_path):
    coco_dataset.write_images(tmp_path, "a.jpg")
    run_ovd("predict a.jpg --out all --min-score 0.01 --no-draw")
    run_ovd("predict a.jpg --out out --min-score 0.01 --classes blue,red")
    assert (
        read_detections()["a.jpg"]
        == [detection for detection in read_detections("all")["a.jpg"] if detection["label"] != "lime"]
        != []
    )


def test_predict_uses_stored_thresholds_by_default(tmp_path):
    config = replace(tiny_vit.CONFIG, thresholds={"red": 1, "lime": 0.001, "blue": 1})
    write_model(Path("data/models/final"), SavedModel(config, tiny_vit.build_detector().state_dict()), [])
    coco_dataset.write_images(tmp_path, "a.jpg")
    assert "above each class's threshold" in run_ovd("predict a.jpg --out out --no-draw --classes LIME,red")
    assert {detection["label"] for detection in read_detections()["a.jpg"]} == {"LIME"}


def test_predict_applies_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    coco_dataset.make_noise_image(0).save("a.png")
    coco_dataset.make_noise_image(0).rotate(180).save("b.png", exif=exif)
    run_ovd("predict a.png b.png --out out --min-score 0.01")
    assert read_detections()["a.png"] == read_detections()["b.png"] != []


def test_predict_names_unreadable_file_and_keeps_other_results(tmp_path):
    coco_dataset.write_files(coco_dataset.write_images(tmp_path, "new/a.jpg"), {"new/b.jpg": ""})
    assert "new/b.jpg: empty" in run_ovd("predict new --out out", fails=True) and list(read_detections()) == [
        "new/a.jpg"
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict gone.jpg --out out", "gone.jpg does not exist"),
        ("predict data --out out", "holds no images"),
        ("predict photos --out out --model none", "no model in none"),
        ("predict photos --out out --classes ,", "at least one name"),
        ("predict photos --out photos/out", "inside your data"),
        ("predict photos --out mine", "ovd did not make it"),
        ("export onnx --out photos/a.onnx", "inside your data"),
    ],
)
def test_commands_reject_invalid_arguments(tmp_path, line, message):
    coco_dataset.write_files(
        coco_dataset.write_images(tmp_path, "photos/a.jpg", "mine/drawn/a.jpg"),
        {"params.yaml": "paths: {data: photos}"},
    )
    assert message in run_ovd(line, fails=True)


def test_documented_python_and_onnx_match_predict(tmp_path):
    coco_dataset.write_images(tmp_path, "street.jpg")
    run_ovd("predict street.jpg --out out --classes red,blue")
    run_ovd("export onnx --classes red,blue")
    python, onnx = read_code_examples("docs/how-to/use-a-model.md", "python")
    exec(python.replace('"cat", "traffic cone"', '"red", "blue"'), python_globals := {})
    exec(onnx, onnx_globals := {})
    expected = read_detections()["street.jpg"]
    assert expected and [detection.label for detection in python_globals["detections"]] == [
        detection["label"] for detection in expected
    ]
    assert [onnx_globals["names"][label] for label in onnx_globals["labels"]] == [
        detection["label"] for detection in expected
    ]
    np.testing.assert_allclose(onnx_globals["boxes"], [detection["box"] for detection in expected], atol=0.2)
    assert isinstance(onnx_globals["session"], onnxruntime.InferenceSession)


def read_files(directory="out"):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def append_space(path):
    Path(path).write_bytes(Path(path).read_bytes() + b" ")


@pytest.mark.parametrize("name", ["predictions.json", "drawn/a.jpg"])
def test_predict_rejects_to_replace_edited_file_before_loading_model(tmp_path, monkeypatch, name):
    coco_dataset.write_images(tmp_path, "a.jpg")
    run_ovd("predict a.jpg --out out")
    append_space(f"out/{name}")
    expected = read_files()
    monkeypatch.delattr("ovd_model.predictor.Predictor")
    assert f"out/{name}: changed since ovd wrote it" in run_ovd("predict a.jpg --out out", fails=True)
    assert read_files() == expected


@pytest.mark.parametrize(
    "document", ["", "[]\n", "{}\n", '[{"image_id": 1}]', '[{"image": "a", "width": 1, "height": 1, "detections": []}]']
)
def test_predict_rejects_to_replace_foreign_predictions(tmp_path, document):
    coco_dataset.write_files(coco_dataset.write_images(tmp_path, "a.jpg"), {"out/predictions.json": document})
    assert "predictions.json: ovd did not write it" in run_ovd("predict a.jpg --out out --no-draw", fails=True)
    assert read_files() == {"predictions.json": document.encode()}


def test_predict_deletes_only_its_stale_drawings(tmp_path):
    coco_dataset.write_images(tmp_path, "a.jpg", "b.jpg", "week/c.jpg")
    run_ovd("predict a.jpg b.jpg week --out out")
    append_space("out/drawn/b.jpg")
    shutil.copy("out/drawn/a.jpg", "out/drawn/best.jpg")
    user_files = {"drawn/b.jpg", "drawn/best.jpg"}
    for option, drawings in (("", {"drawn/a.jpg"}), ("--no-draw", set()), ("", {"drawn/a.jpg"})):
        run_ovd(f"predict a.jpg --out out {option}")
        assert set(read_files()) == {"predictions.json"} | user_files | drawings
    assert not Path("out/drawn/week").exists()
    for name in user_files:
        Path("out", name).unlink()
    run_ovd("predict a.jpg --out out --no-draw")
    assert not Path("out/drawn").exists()


def test_predict_never_reads_its_drawings(tmp_path):
    coco_dataset.write_images(tmp_path, "a.jpg")
    run_ovd("predict a.jpg --out out")
    assert "Every input is a drawing" in run_ovd("predict out/drawn --out out", fails=True)
    run_ovd("predict a.jpg out/drawn/a.jpg --out other")
    assert list(read_detections("other")) == ["a.jpg"]


def test_predict_gives_colliding_drawing_names_distinct_files(tmp_path):
    coco_dataset.write_images(tmp_path, "new/a.png", "new/a.png.jpg")
    run_ovd("predict new --out out")
    assert set(read_files("out/drawn")) == {"a.png.jpg", "a.png.jpg.jpg"}


def test_predict_keeps_previous_outputs_after_failure(tmp_path, monkeypatch):
    coco_dataset.write_files(coco_dataset.write_images(tmp_path, "a.jpg", "b.jpg"), {"empty.jpg": ""})
    run_ovd("predict a.jpg --out out")
    expected = read_files()
    assert "empty.jpg: empty" in run_ovd("predict empty.jpg --out out", fails=True)
    save_drawing = drawing.save_drawing

    def fail_on_second_image(image, detections, directory, name):
        if name.endswith("b.jpg"):
            raise InputError("No space left on device")
        save_drawing(image, detections, directory, name)

    monkeypatch.setattr(drawing, "save_drawing", fail_on_second_image)
    assert "No space" in run_ovd("predict a.jpg b.jpg --out out --min-score 0", fails=True)
    assert read_files() == expected


def test_predict_reuses_directory_of_version_0_3_0(tmp_path):
    """That version wrote the same files, without the index."""
    coco_dataset.write_images(tmp_path, "new/a.jpg", "new/b.png", "new/c.jpg")
    run_ovd("predict new --out out --min-score 0.01")
    Path("out", INDEX_NAME).unlink()
    Image.open("out/drawn/c.jpg").copy().save("out/drawn/c.jpg")  # as an image editor does
    previous = read_files()
    assert "drawn/c.jpg: ovd did not write it" in run_ovd("predict new --out out", fails=True)
    run_ovd("predict new/a.jpg --out out")
    actual = read_files()
    assert set(actual) == {"predictions.json", "predictions.backup-1.json", "drawn/a.jpg", "drawn/c.jpg"}
    assert actual["predictions.backup-1.json"] == previous["predictions.json"]


def test_predict_returns_more_than_100_detections(tmp_path):
    model_config = replace(tiny_vit.CONFIG, test_size=PatchGridResizer(192))
    write_model(Path("fine"), SavedModel(model_config, tiny_vit.build_detector().state_dict()), [])
    coco_dataset.write_images(tmp_path, "a.jpg")
    run_ovd("predict a.jpg --out out --model fine --min-score 0 --no-draw")
    assert len(read_detections()["a.jpg"]) > 100


def write_tiled_model():
    model_config = replace(tiny_vit.CONFIG, tile_size=128)
    write_model(Path("tiled"), SavedModel(model_config, tiny_vit.build_detector().state_dict()), [])


def test_predict_uses_tile_size_of_model_unless_overridden():
    write_tiled_model()
    coco_dataset.make_noise_image(0, (300, 200)).save("a.png")

    def predict_with_options(options):
        run_ovd(f"predict a.png --out out --min-score 0.01 --no-draw {options}")
        return read_detections()["a.png"]

    whole = predict_with_options("")
    assert predict_with_options("--model tiled --tile-size 0") == whole
    assert predict_with_options("--model tiled") == predict_with_options("--tile-size 128") != whole
    assert "from 128, not 5" in run_ovd("predict a.png --out out --tile-size 5", fails=True)


def test_export_onnx_requires_tile_size_0_for_tiled_model():
    write_tiled_model()
    assert "Pass --tile-size 0" in run_ovd("export onnx --model tiled", fails=True)
    assert "can only be 0" in run_ovd("export onnx --model tiled --tile-size 128", fails=True)
    assert not Path("exports").exists()
    run_ovd("export onnx --model tiled --tile-size 0")
    assert onnxruntime.InferenceSession("exports/model.onnx").get_modelmeta().custom_metadata_map["tile_size"] == "128"
