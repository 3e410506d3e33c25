"""The page as Chromium shows it."""

import json
import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from playwright.sync_api import sync_playwright

from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards, tables
from ovd.stages import report
from tests import coco_dataset
from tests.commands import run_ovd, write_proposals, write_relabeled, write_results

GT_CAT = [30, 10, 50, 30]
GT_HORSE = [4, 4, 24, 34]
HOSTILE = '<b>"</script><img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(autouse=True)
def enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def open_report(browser):
    tab = browser.new_page(offline=True)
    events = []
    for event in ("pageerror", "dialog", "console"):
        tab.on(event, events.append)
    tab.on("request", lambda request: request.url.endswith("report.html") or events.append(request.url))

    def open_in_browser(settings):
        report.run(settings)
        tab.goto(layout.REPORT.resolve().as_uri())
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return tab

    yield open_in_browser
    assert events == []


def read_cells(tab, table):
    return [row.split("\t") for row in tab.locator(f"#{table} tbody tr:visible").all_inner_texts()]


def test_report_lists_diagnostics_and_escapes_names(tmp_path, open_report):
    root = coco_dataset.write_dataset(tmp_path / "photos", val=coco_dataset.make_instances(["a.jpg", "<b>.jpg"]))
    pseudo = [("train/a.jpg", "cat", GT_CAT, 0.9), ("train/b.jpg", "cat", GT_CAT, 0.5)]
    settings = write_proposals(root, pseudo, {"ingest.novel": ["cat", HOSTILE]})
    detections = [
        ("val/a.jpg", "cat", GT_CAT, 0.6),
        ("val/<b>.jpg", "cat", GT_HORSE, 0.8),
        ("val/a.jpg", HOSTILE, GT_CAT, 0.7),
    ]
    name = write_results(settings, detections)["validation"]
    tab = open_report(settings)
    assert tab.locator("h2").first.inner_text() == "What to look at first"
    assert [tab.locator(f"#{box} .names").inner_text() for box in ("unsupervised", "unmeasured")] == [HOSTILE] * 2
    assert read_cells(tab, "per-class")[1:] == [
        ["cat", "novel", "0", "2", "1", "0.35", *["50.0"] * 3],
        ["horse", "base", "2", "0", "2", "0.35", *["0.0"] * 3],
    ]
    assert read_cells(tab, "quality")[1] == ["cat", "1", "2", "50.0", "100.0"]
    assert tab.locator(".false-positive").all_inner_texts() == ["cat 0.80: labeled as horse"]
    assert [tab.locator(selector).count() for selector in ("#examples img", ".pair", "polyline")] == [2, 2, 3]
    assert all(text in tab.inner_text("body") for text in (name, "val/<b>.jpg", "model-labelled", "a/teacher"))
    tab.set_viewport_size({"width": 400, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 400


def test_report_of_1203_classes_is_small_searchable_and_sortable(tmp_path, open_report):
    """Noise is the worst case for the thumbnails' size."""
    root = coco_dataset.write_dataset(tmp_path / "photos")
    names = [f"thing number {n}" for n in range(1201)]
    for index in range(12):
        coco_dataset.make_noise_image(index, (1100, 1000)).save(root / f"{index}.jpg")
    positions = ((n % 12, 90 * (n // 12 % 11), 90 * (n // 132)) for n in range(len(names)))
    pseudo = [(f"{i}.jpg", name, [x, y, x + 80, y + 80], 0.5) for name, (i, x, y) in zip(names, positions, strict=True)]
    settings = write_proposals(root, pseudo, {"ingest.novel": ["cat", *names]})
    write_results(settings, [("val/a.jpg", "cat", GT_CAT, 0.6)])
    tab = open_report(settings)
    assert layout.REPORT.stat().st_size < 10_000_000 and tab.locator("#per-class tbody tr").count() == 1203
    tab.click("#per-class th:last-child button")
    assert tab.locator("#per-class tbody td").first.inner_text() == "horse"
    tab.fill("input >> nth=0", "NUMBER 1200")
    assert [row[0] for row in read_cells(tab, "per-class")] == ["thing number 1200"]


def edit_json(path, edit):
    document = json.loads(path.read_bytes())
    edit(document)
    path.write_text(json.dumps(document))


def append_rows(table_name, rows):
    table = shards.read_table(layout.MANIFEST / table_name)
    shards.write_table(layout.MANIFEST / table_name, [pa.Table.from_pylist(table.to_pylist() + rows, table.schema)], {})


def test_report_follows_scores_and_counts_low_weight_boxes(tmp_path, open_report):
    pseudo = [("train/a.jpg", "cat", GT_HORSE, 0.9), ("train/b.jpg", "cat", GT_CAT, 0.1)]
    settings = write_proposals(coco_dataset.write_dataset(tmp_path / "images"), pseudo, {})
    write_results(settings, [("val/a.jpg", "cat", GT_CAT, 0.6)])
    edit_json(layout.METRICS, lambda metrics: metrics.update(teacher=metrics["base"]))
    edit_json(layout.METRICS, lambda metrics: metrics["final"].update(ap50_novel=30))
    edit_json(layout.CLASS_AP, lambda rows: [row.update(teacher=row["base"], final=0.3 * row["base"]) for row in rows])
    edit_json(layout.MODELS / "final/model.json", lambda config: config.update(proposer=None))
    (layout.RESULTS / "predictions/final.json").write_text("[]")
    tab = open_report(settings)
    assert [tab.inner_text(f"#{anchor} .names") for anchor in ("near-zero", "bad-pseudo-boxes", "regressed")] == [
        "horse (0.0)",
        "cat (precision 0.0, recall 0.0)",
        "cat (base 100.0, final 30.0)",
    ]
    assert "used 2 pseudo-boxes in 2 images. 1 are confident" in tab.inner_text("#pseudo-summary")
    assert read_cells(tab, "quality")[1] == ["cat", "1", "2", "0.0", "0.0", "1", "0.0", "0.0"]
    assert "val/a.jpg: 1 detected, 2 labeled" in tab.inner_text(".scenes")  # by base
    printed = run_ovd("results")
    expected = "Use base (novel AP50 100.0, all AP50 50.0): --model data/models/base"
    assert expected in printed and expected in tab.inner_text("#recommendation")
    assert "The teacher row is a/teacher" in printed and "final was trained without a teacher's boxes" in printed

    shutil.rmtree(layout.MODELS)
    shutil.rmtree(layout.PROPOSALS)
    layout.REPORT.unlink()
    assert run_ovd("results").splitlines()[-1] == "There is no report yet. Run `dvc repro`."


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"detection_loss": "sampled"}, "used 1 pseudo-boxes"),
        ({"train_final.pis": True}, "used 2 pseudo-boxes"),
        ({"train_final.steps": 0}, "used no pseudo-box"),
    ],
)
def test_report_counts_each_trained_pseudo_box_once(tmp_path, changes, expected):
    pseudo = [("train/b.jpg", "cat", GT_CAT, 0.9), ("train/b.jpg", "cat", GT_HORSE, 0.1)]
    settings = write_proposals(coco_dataset.write_dataset(tmp_path / "images"), pseudo, changes)
    if settings.uses_pseudo_boxes:  # `labelled` gives every box the rank 0
        proposals = shards.read_table(layout.PROPOSALS)
        ranks = pa.array([int(score < 0.5) for score in proposals["score"].to_pylist()], pa.int32())
        proposals = proposals.set_column(tables.PROPOSALS.get_field_index("rank"), "rank", ranks)
        shards.write_table(layout.PROPOSALS, [proposals], shards.read_provenance(layout.PROPOSALS))
    write_results(settings, [])
    report.run(settings)
    assert expected in layout.REPORT.read_text()


def test_report_counts_background_images_and_ignores_difficult_objects(tmp_path, open_report):
    root = coco_dataset.write_images(coco_dataset.write_dataset(tmp_path / "images"), "empty.jpg", "unlabeled.jpg")
    pseudo = [(path, "cat", GT_CAT, 0.9) for path in ("empty.jpg", "train/a.jpg", "train/b.jpg", "unlabeled.jpg")]
    settings = write_proposals(root, pseudo, {})
    append_rows("train_background", [{"image": "empty.jpg"}])
    difficult_cat = {"image": "train/b.jpg", "label": "cat", "box": GT_CAT, "crowd": False, "difficult": True}
    append_rows("held_out_boxes", [difficult_cat])
    val_boxes = shards.read_table(layout.MANIFEST / "val_boxes")
    shards.write_table(layout.MANIFEST / "val_boxes", [val_boxes.filter(pc.field("image") == "val/a.jpg")], {})
    write_results(settings, [("val/b.jpg", "horse", GT_HORSE, 0.8)])
    (root / "unlabeled.jpg").unlink()
    tab = open_report(settings)
    assert read_cells(tab, "quality")[1] == ["cat", "1", "2", "50.0", "100.0"]
    assert "val/b.jpg: 1 detected, 0 labeled" in tab.inner_text(".scenes")
    assert tab.inner_text(".false-positive") == "horse 0.80: the image has no labeled object of a scored class"
    assert tab.inner_text("#omitted").startswith("1 example")


def test_report_applies_class_thresholds_and_warns_of_rising_score(tmp_path, open_report):
    settings = write_proposals(
        coco_dataset.write_dataset(tmp_path / "images"), [("train/a.jpg", "cat", GT_CAT, 0.9)], {}
    )
    detections = [("val/a.jpg", "cat", GT_CAT, 0.2), ("val/a.jpg", "horse", GT_HORSE, 0.3)]
    write_results(settings, [*detections, ("val/b.jpg", "horse", GT_HORSE, 0.4)])
    edit_json(layout.MODELS / "final/model.json", lambda config: config.update(thresholds={"cat": 0.125}))
    edit_json(layout.METRICS, lambda metrics: [metrics[name].update(ap50_base=10) for name in ("base", "rkd")])
    tab = open_report(settings)
    assert [row[5] for row in read_cells(tab, "per-class")] == ["0.125", "0.35"]
    assert all(f"val/{name}.jpg: 1 detected" in tab.inner_text(".scenes") for name in "ab")
    assert "above their class's threshold are on the left" in tab.inner_text("body")
    assert "raise train_final.min_steps above 100" in tab.inner_text("#unconverged")


def test_report_without_validation_ranks_no_model(tmp_path, open_report):
    settings = write_proposals(
        coco_dataset.write_images(tmp_path / "images", "a.jpg"), [("a.jpg", "cat", GT_CAT, 0.9)], {}
    )
    write_results(settings, [])
    layout.UNSCORED_EXAMPLES.write_text(json.dumps([{"image": "a.jpg", "label": "cat", "box": GT_CAT, "score": 0.5}]))
    tab = open_report(settings)
    assert tab.inner_text("#recommendation").startswith("No score ranks the models")
    assert tab.locator("#no-findings").count() == 0 and "a.jpg: 1 detected" in tab.inner_text("body")
    assert tab.inner_text("#unchecked") == "No held-out box measures the pseudo-boxes of: cat."
    assert run_ovd("results").startswith("AP cannot be measured")


@pytest.mark.parametrize(
    ("proposals", "expected"),
    [
        ([], "model-labelled, by this project's model base."),
        ([("c.jpg", "cat", GT_CAT, 0.9)], "model-labelled, 1 by this project's model base and 1 by a/teacher"),
    ],
)
def test_report_names_each_labeler_and_finds_no_truncation_in_boxes_of_base(tmp_path, proposals, expected):
    root = coco_dataset.write_images(coco_dataset.write_dataset(tmp_path / "images"), "c.jpg")
    settings = write_proposals(root, [*proposals, ("c.jpg", "horse", GT_HORSE, 0.9)], {"train_final.labeler": "base"})
    provenance = shards.read_provenance(layout.PROPOSALS) | {"recipe": {"candidates": 1}}
    shards.write_table(layout.PROPOSALS, [shards.read_table(layout.PROPOSALS)], provenance)
    write_relabeled([("c.jpg", "horse", GT_HORSE, 0.8)], {"horse": 0.4})
    write_results(settings, [])
    report.run(settings)
    html = layout.REPORT.read_text()
    assert expected in html and "horse 0.4." in html and "0.80, by base" in html
    assert ("Pseudo-boxes may be missing" in html) == bool(proposals)
