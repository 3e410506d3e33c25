"""`run_ovd` in this process, and a finished project's tables without any training."""

import contextlib
import io
import json
import shlex

import pyarrow as pa
import pytest

from benchmarks.ablations import run_stages
from ovd.cli import app as cli
from ovd.pipeline.evaluation.box_tables import DetectionTable
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.startup import exit_on_user_error
from ovd.pipeline.storage import manifest, shards, tables
from ovd.stages import evaluate
from ovd_model.inference.validation_set import Predictions, ValidationSet


def run_ovd(line, *, fails=False):
    """Standard output, and the error if there is one."""
    with (
        contextlib.redirect_stdout(printed := io.StringIO()),
        pytest.raises(SystemExit) as ending,
        exit_on_user_error(),
    ):
        cli.app(shlex.split(line), prog_name="ovd")
    code = ending.value.code
    assert bool(code) == fails, (code, printed.getvalue())
    return printed.getvalue() + (code if isinstance(code, str) else "")


def write_proposals(data, detections, changes):
    """Run `quick` up to `propose` in the working directory. `detections` are (image, label, box, score).

    The labeler is the teacher, unless `changes` names another.
    """
    defaults = {"paths.data": str(data), "ingest.novel": ["cat"], "train_final.labeler": "teacher"}
    settings = run_stages(defaults | changes, "ingest tag", "quick")
    provenance = {"model": "a/teacher", "revision": "1", "names": "all"}
    shards.write_table(layout.PROPOSALS, [build_proposals(detections)], provenance)
    return settings


def write_relabeled(detections, thresholds):
    """Write what `relabel` would, if `base` had `thresholds` and detected those (image, label, box, score)."""
    shards.write_table(layout.RELABELED, [build_proposals(detections)], {"model": "base", "thresholds": thresholds})


def build_proposals(detections):
    rows = [dict(zip(("image", "label", "box", "score"), row, strict=True), rank=0) for row in sorted(detections)]
    return pa.Table.from_pylist(rows, tables.PROPOSALS)


def write_results(settings, detections):
    """Writes what `evaluate` would, if every model found those (image, label, box, score)."""
    validation = ValidationSet.from_manifest(settings)
    names = manifest.read_class_names(layout.MANIFEST)
    images = [image.image for image in validation.images]
    rows = [
        [images.index(i), x, y, x2 - x, y2 - y, score, names.index(label)]
        for i, label, (x, y, x2, y2), score in detections
    ]
    evaluate._write_scores(
        settings, validation, dict.fromkeys(layout.MODEL_NAMES, Predictions(DetectionTable.from_array(rows)))
    )
    recall = dict.fromkeys(f"{role}_at_{k}" for role in ("novel", "base") for k in (10, 100))
    layout.RECALL.write_text(json.dumps(dict.fromkeys(layout.MODEL_NAMES, recall)))
    for name in layout.MODEL_NAMES:
        (directory := layout.MODELS / name).mkdir(parents=True, exist_ok=True)
        (directory / "losses.json").write_text(
            json.dumps([{"step": step, "total": 1 / step} for step in range(1, 101)])
        )
        (directory / "model.json").write_text(json.dumps({"text": {"model": "a/reader"}, "proposer": "a/teacher"}))
    return json.loads(layout.METRICS.read_bytes())["final"]
