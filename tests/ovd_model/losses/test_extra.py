import sys
from types import SimpleNamespace

import pytest
import torch

import ovd_model.losses
from ovd.pipeline.config import extra_losses as extra_files
from ovd.pipeline.runtime.errors import InputError
from ovd_model.losses import extra
from ovd_model.training.forward import Forward
from tests import tiny_model, tiny_vit
from tests.project import read_code_examples


@pytest.fixture
def losses_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "losses").mkdir()
    return tmp_path / "losses"


def test_load_extra_loss_runs_documented_example_from_the_project(losses_directory, tmp_path):
    (losses_directory / "cosine.py").write_text(read_code_examples("docs/how-to/add-a-loss.md", "python")[0])
    forward = Forward(tiny_model.build_detector(), tiny_model.load_batch("box", tiny_model.draw_squares(tmp_path)))
    expected = 0.5 * (1 - torch.cosine_similarity(forward.student_embeddings, forward.teacher_embeddings)).mean()
    torch.testing.assert_close(extra.load_extra_loss("cosine", 0.5)(forward), {"cosine": expected})
    assert [path.name for path in losses_directory.iterdir()] == ["cosine.py"]


def test_load_extra_loss_prefers_the_project_to_the_package(losses_directory, tmp_path, monkeypatch):
    package_directory = tmp_path / "package"
    package_directory.mkdir()
    monkeypatch.setattr(ovd_model.losses, "__path__", [str(package_directory)])
    for module in (extra, extra_files):
        monkeypatch.setattr(module, "PACKAGE_DIRECTORY", package_directory)
    (package_directory / "constant.py").write_text("def loss(forward):\n    return 1")
    assert extra.load_extra_loss("constant", 2)(SimpleNamespace()) == {"constant": 2}
    del sys.modules[f"{ovd_model.losses.__name__}.constant"]
    (losses_directory / "constant.py").write_text("def loss(forward):\n    return None")
    assert extra.load_extra_loss("constant", 2)(SimpleNamespace()) == {}


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("cosin", "def loss(forward): ...", "losses/cosin.py does not exist. Did you mean 'cosine'"),
        ("cosine", "def loss(forward:", "losses/cosine.py, line 1"),
        ("cosine", "def other(forward): ...", "losses/cosine.py defines no `loss"),
    ],
)
def test_find_loss_file_names_the_problem(losses_directory, name, source, message):
    (losses_directory / "cosine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        extra_files.find_loss_file(name)


@pytest.mark.parametrize("module", [tiny_model, tiny_vit], ids=["faster_rcnn", "dense_vit"])
def test_forward_has_the_documented_attributes(module, tmp_path):
    forward = Forward(module.build_detector(), tiny_model.load_batch("box", tiny_model.draw_squares(tmp_path)))
    width = forward.detector.classifier.linear.in_features
    assert (
        [len(objects.gt_boxes) for objects in forward.objects] == list(map(len, forward.batch.truth.values)) == [2, 2]
    )
    assert all(level.dim() == 4 for level in forward.features.values())
    assert forward.region_features(forward.batch.pseudo.boxes).shape == forward.teacher_features.shape == (4, width)
    assert forward.scan.logits[0].requires_grad and not forward.survey.logits[0].requires_grad
    assert all(len(proposals.proposal_boxes) for proposals in forward.proposals)
    assert forward.sampled.x.shape == (sum(map(len, forward.sampled.rois)), width)
