from pathlib import Path

from PIL import Image

from ovd_model.serialization.model_directory import SavedModel, write_model
from tests import coco_dataset, tiny_vit
from tests.project import read_code_examples


def test_api_example_runs_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    write_model(Path("data/models/final"), SavedModel(tiny_vit.CONFIG, tiny_vit.build_detector().state_dict()), [])
    annotations = coco_dataset.make_instances()
    annotations["categories"] = [{"id": 1, "name": "red"}, {"id": 2, "name": "blue"}]  # known to the model
    coco_dataset.write_dataset(tmp_path / "images", train=annotations, val=annotations)
    Image.new("RGB", (64, 48), "red").save("street.jpg")
    [source] = read_code_examples("docs/reference/api.md", "python")
    variables = {}
    exec(source, variables)
    assert variables["summary"]["usable"]
    assert variables["detection"].label in variables["predictor"].classes
    assert 0 <= variables["metrics"]["ap50_all"] <= 100
    assert variables["onnx_path"].is_file()
