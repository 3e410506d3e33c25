import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ovd.pipeline.cache.release_0_3 import decodes_as_in_release_0_3
from ovd.pipeline.cache.teacher_outputs import TeacherOutput, open_teacher_output_cache
from ovd.pipeline.cache.versions import OUTPUT_VERSIONS
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.labeling.region_task import RegionTask
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers import proposers
from ovd.pipeline.teachers.protocols import ANY_OBJECT

OWLVIT_TASK = ProposalTask("owlvit", Weights(None), 10)
USER_TASK = ProposalTask("user_proposer", Weights(None), 10)


@pytest.fixture(autouse=True)
def user_proposer_path(tmp_path, monkeypatch):
    path = tmp_path / "proposers/user_proposer.py"
    path.parent.mkdir()
    path.write_text('MODEL = "user"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(proposers, "__path__", list(proposers.__path__))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    yield path
    sys.modules.pop(f"{proposers.__name__}.user_proposer", None)


def get_keys(task):
    return [key.value for key in task.get_cache_keys()]


@pytest.mark.parametrize(
    ("task", "expected_prefix"),
    [
        (OWLVIT_TASK, "a81db49aa0066259"),
        (ProposalTask("owlvit", Weights(None), 7, "a {name}"), "5cca6357e8d7bdf5"),
        (ProposalTask("mavl", Weights("sha256:0"), 10), "60b0d9c7adc29b69"),
        (USER_TASK, "c1c68a38a5e66d43"),
        (RegionTask("RN50-quickgelu", Weights("openai")), "2669533992edb01e"),
    ],
)
def test_get_cache_keys_includes_key_that_release_0_3_computed(task, expected_prefix):
    assert get_keys(task)[-1].startswith(expected_prefix)


def test_get_cache_keys_is_stable():
    """A change here discards every user's outputs."""
    assert get_keys(OWLVIT_TASK)[0].startswith("eef27273a1645b0f")
    assert get_keys(RegionTask("ViT-B-32-quickgelu", Weights("openai")))[0].startswith("2ad750b0ac3d2d4d")


@pytest.mark.parametrize("keep_above", [None, 0.2])
def test_get_cache_keys_shares_no_key_between_tile_sizes(keep_above):
    tasks = [replace(OWLVIT_TASK, keep_above=keep_above, tile_size=tile_size) for tile_size in (None, 384, 768)]
    tasks += [DetectionTask(task, ("cat",), 100) for task in tasks]
    keys = [key for task in tasks for key in get_keys(task)]
    assert len(set(keys)) == len(keys)
    assert ["tile_size" in task.get_provenance()["recipe"] for task in tasks] == [False, True, True] * 2


@pytest.mark.parametrize(
    ("component", "is_reused"), [("owlvit", False), ("decoding", False), ("mavl", True), ("tiling", True)]
)
def test_get_cache_keys_follows_only_versions_of_task_components(monkeypatch, component, is_reused):
    before = get_keys(OWLVIT_TASK)
    monkeypatch.setitem(OUTPUT_VERSIONS, component, OUTPUT_VERSIONS[component] + 1)
    assert set(before) & set(get_keys(OWLVIT_TASK)) == (set(before) if is_reused else set())


def test_get_cache_keys_follows_user_proposer_code_but_not_comments(user_proposer_path):
    before = get_keys(USER_TASK)
    user_proposer_path.write_text("MODEL='user'  # a comment\n")
    assert get_keys(USER_TASK) == before
    user_proposer_path.write_text('MODEL = "user"\nSIZE = 2\n')
    assert not set(get_keys(USER_TASK)) & set(before)


@pytest.mark.parametrize(
    ("query", "scores", "is_reused"),
    [("cat", [0.9, 0.5], False), ("cat", [0.9, 0.1], True), ("cat", [0.9], True), (ANY_OBJECT, [0.9, 0.5], True)],
)
def test_keep_above_reuses_capped_output_only_if_complete(tmp_path, monkeypatch, query, scores, is_reused):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.delenv("OVD_PRECISION", raising=False)
    output = TeacherOutput("hash", query, np.array([[0, 0, 1, 1, score] for score in scores]), "fp32")
    keys = ProposalTask("owlvit", Weights(None), 2, keep_above=0.2).get_cache_keys()
    with open_teacher_output_cache() as cache:
        cache.put_outputs(get_keys(ProposalTask("owlvit", Weights(None), 2))[0], [output])
        assert bool(cache.get_output(keys, ImageInfo(tmp_path, "a.jpg", "hash", 9, 9, True), query)) == is_reused


@pytest.mark.parametrize(
    ("dtype", "high", "expected"),
    [
        (np.uint8, 15, True),
        (np.uint16, 65535, True),
        (np.float32, 255, True),
        (np.uint16, 4095, False),
        (np.float32, 1, False),
    ],
)
def test_decodes_as_in_release_0_3_is_false_only_for_rescaled_images(tmp_path, dtype, high, expected):
    Image.fromarray(np.linspace(0, high, 600).reshape(20, 30).astype(dtype)).save(tmp_path / "a.tif")
    assert decodes_as_in_release_0_3(tmp_path / "a.tif") == expected
