import json
import subprocess
import sys

from tests import coco_dataset
from tests.commands import run_ovd


def test_check_prints_only_json_and_loads_no_model(tmp_path):
    coco_dataset.write_images(coco_dataset.write_dataset(tmp_path / "photos"), "new/c.jpg")
    script = "from ovd.cli.app import main; main()"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script, "check", "photos", "--json"], capture_output=True, check=True
    )
    report = json.loads(done.stdout)
    assert [report[key] for key in ("images", "boxes", "classes", "problems")] == [5, 6, 2, []]
    assert (report["split"]["train_images"], report["split"]["val_images"]) == (3, 2) and b" torch" not in done.stderr


def test_check_reports_all_problems(tmp_path):
    root = coco_dataset.write_dataset(tmp_path / "photos")
    coco_dataset.write_files(
        root, {"train/a.jpg": "", "other/result.json": '{"images": [', "new/c.heic": "", "x/a.xml": "<annotation>"}
    )
    problems = json.loads(run_ovd("check photos --json", fails=True))["problems"]
    assert [any(name in line for line in problems) for name in ("a.jpg: empty", "result.json", "c.heic", "a.xml")] == [
        True
    ] * 4
    assert "cannot be used until" in run_ovd("check photos", fails=True)


def test_check_defaults_to_project_data(tmp_path, monkeypatch):
    coco_dataset.write_dataset(tmp_path / "photos")
    run_ovd("init project --data photos --novel cat,fox")
    monkeypatch.chdir("project")
    printed = run_ovd("check")
    assert "2 novel classes: cat, fox" in printed and "AP cannot be measured: fox" in printed


def test_check_accounts_for_every_file(tmp_path):
    root = coco_dataset.write_images(
        coco_dataset.write_dataset(tmp_path / "images"), "new/c.jpg", "new/d.jpg", "runs/detect/a.jpg"
    )
    coco_dataset.write_files(root, {"README.md": "Horses", "video.mp4": ""})
    sources = json.loads(run_ovd("check images --json --exclude new/d.jpg"))["sources"]
    assert [(row["name"], row["format"], row["images"], row.get("paths")) for row in sources] == [
        ("annotations/instances_train.json", "COCO", 2, None),
        ("annotations/instances_val.json", "COCO", 2, None),
        ("annotations/captions_train.json", "COCO captions", 2, None),
        ("new/", "unlabeled images", 1, None),
        ("./", "ignored", 0, ["README.md", "video.mp4"]),
        ("new/d.jpg", "ignored", 0, ["new/d.jpg"]),
        ("runs/", "ignored", 0, ["runs/"]),
    ]
    assert "runs/: ignored: the output of another tool" in run_ovd("check images")
