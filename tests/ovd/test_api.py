import json
import subprocess
import sys

import ovd
from tests import coco_dataset


def test_import_loads_no_library():
    script = "import sys; before = set(sys.modules); import ovd; print(*set(sys.modules) - before)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"ovd"}


def test_public_names_resolve_and_are_documented():
    assert all(getattr(ovd, name).__name__ == name and getattr(ovd, name).__doc__ for name in ovd.__all__)


def test_check_dataset_and_evaluate_take_plain_arguments(tmp_path):
    root = str(coco_dataset.write_dataset(tmp_path / "images"))
    summary = ovd.check_dataset(root, novel=["cat", "fox"], exclude=["train/b.jpg"])
    assert (summary["classes"], summary["split"]["train_images"]) == (3, 1)
    results = [annotation | {"score": 0.9} for annotation in coco_dataset.make_instances()["annotations"]]
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert ovd.evaluate(root, predictions=str(tmp_path / "results.json"))["ap50_all"] == 100
