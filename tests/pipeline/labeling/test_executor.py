"""Caching, with a teacher that only records its queries."""

import shutil
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.executor import run_labeling
from ovd.pipeline.labeling.region_task import RegionTask, format_box_query
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.storage import shards
from ovd.pipeline.teachers.protocols import InferenceRequest

QUERIES = []


class Recorder:
    precision = "fp32+int8"
    cpu_batch_size = 4

    def prepare(self, request):
        return request.image_info.image_hash

    def run_inference(self, requests, inputs):
        pairs = [
            (document, query) for request, document in zip(requests, inputs, strict=True) for query in request.queries
        ]
        QUERIES.extend(pairs)
        return [np.full(64, zlib.crc32(str(pair).encode()) % 1000, np.float32) for pair in pairs]


@dataclass(frozen=True)
class Recorded(RegionTask):
    def load(self, hardware):
        return Recorder()


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OVD_PRECISION", raising=False)


def make_request(index, boxes=2, directory="a"):
    image_info = ImageInfo(Path(), f"{directory}/{index:05d}.jpg", f"hash of {index}", 9, 9, True)
    return InferenceRequest(image_info, [format_box_query([0, 0, 1, side]) for side in range(boxes)])


def label_requests(requests, model="one"):
    """Return the count of computed queries, and the table."""
    QUERIES.clear()
    shutil.rmtree("out", ignore_errors=True)  # as DVC does
    run_labeling(Recorded(model, Weights("tag")), lambda: requests, Path("out"), title="test", provenance={})
    return len(QUERIES), shards.read_table(Path("out"))


REQUESTS = [make_request(index) for index in range(1000)]


def test_run_labeling_computes_only_new_queries_and_matches_fresh_run():
    assert label_requests(REQUESTS)[0] == 2000
    grown = [
        make_request(0, boxes=3),
        *REQUESTS[1:],
        *(make_request(index, directory="b") for index in range(1000, 1010)),
    ]
    query_count, table = label_requests(grown)
    layout.TEACHER_OUTPUT_CACHE.unlink()
    assert (query_count, table) == (21, label_requests(grown)[1])


def test_run_labeling_reuses_moved_and_duplicate_images():
    assert label_requests([make_request(1), make_request(1, directory="b")])[0] == 2
    query_count, table = label_requests([make_request(1, directory="c")])
    assert (query_count, table["image"].to_pylist()) == (0, ["c/00001.jpg"] * 2)


def test_run_labeling_reuses_no_stale_output(monkeypatch):
    label_requests([make_request(1)])
    assert label_requests([make_request(1)], model="two")[0] == 2
    for change in ({"sha256": "edited"}, {"upright": False}):
        assert (
            label_requests([replace(make_request(1), image_info=replace(make_request(1).image_info, **change))])[0] == 2
        )
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    monkeypatch.setattr(Recorder, "precision", "fp32")
    query_count, table = label_requests([make_request(1)])
    assert (query_count, table["precision"].to_pylist()) == (2, ["fp32"] * 2)


def test_run_labeling_rejects_teacher_in_other_precision(monkeypatch):
    monkeypatch.setenv("OVD_PRECISION", "bf16")
    with pytest.raises(InputError, match="OVD_PRECISION is bf16, but the teacher runs in fp32"):
        label_requests(REQUESTS)


def test_run_labeling_evicts_oldest_outputs(monkeypatch):
    monkeypatch.setenv("OVD_REUSE_GB", "0.0003")
    assert len(label_requests(REQUESTS)[1]) == 2000
    assert layout.TEACHER_OUTPUT_CACHE.stat().st_size <= 300_000
    assert (label_requests(REQUESTS[-10:])[0], label_requests(REQUESTS[:10])[0]) == (0, 20)


def test_run_labeling_names_damaged_cache():
    layout.TEACHER_OUTPUT_CACHE.parent.mkdir()
    layout.TEACHER_OUTPUT_CACHE.write_text("not a database, but long enough to be taken for one" * 9)
    with pytest.raises(InputError, match=r"reuse\.sqlite.*Delete it"):
        label_requests(REQUESTS)


def test_run_labeling_streams_requests(monkeypatch):
    monkeypatch.setattr(shards, "MEAN_SHARD_IMAGES", 16)
    alive = [0]

    class Counted(list):
        def __del__(self):
            alive.append(alive[-1] - 1)

    def requests():
        for old in REQUESTS:
            alive.append(alive[-1] + 1)
            yield InferenceRequest(old.image_info, Counted(old.queries))

    run_labeling(Recorded("one", Weights("tag")), requests, Path("out"), title="test", provenance={})
    assert max(alive) < len(REQUESTS) / 4
