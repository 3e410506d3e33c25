import errno
import os
import signal
from itertools import count

import pytest
import torch

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.runtime.interrupts import Stopped
from ovd_model.training.checkpoint import Checkpoint
from tests import tiny_model
from tests.tiny_cake import train_with_all_losses


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny_model.draw_squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="module")
def uninterrupted(data):
    return train_with_all_losses(data, micro_batch_count=2, steps=5)


@pytest.fixture
def run(data, tmp_path):
    """Calls `inject_fault` as a loss of the third step."""

    def train_with_checkpoint(inject_fault=dict, interval_seconds=0, **options):
        calls = count()
        checkpoint = Checkpoint(tmp_path / "checkpoint.pt", interval_seconds=interval_seconds)
        extra = [lambda forward: (inject_fault() if next(calls) == 4 else None) or {}]
        return train_with_all_losses(
            data, micro_batch_count=2, steps=5, extra_losses=extra, checkpoint=checkpoint, **options
        )

    return train_with_checkpoint


def assert_same(result, expected):
    torch.testing.assert_close(result[0], expected[0], rtol=0, atol=0)
    assert result[1] == expected[1]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_train_detector_resumes_exactly_after_signal(run, uninterrupted, signal_number):
    with pytest.raises(Stopped, match="after step 3"):
        run(lambda: signal.raise_signal(signal_number), interval_seconds=999)
    assert_same(run(), uninterrupted)


def test_train_detector_keeps_checkpoint_on_nan(run, uninterrupted):
    with pytest.raises(InputError, match=r"step 3: the loss custom is nan.*checkpoint of step 2 is kept"):
        run(lambda: {"custom": torch.tensor(torch.nan)})
    assert_same(run(), uninterrupted)


def test_train_detector_keeps_checkpoint_on_full_disk(run, uninterrupted, monkeypatch, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(InputError, match=r"No space left.*checkpoint of step 2 is kept"):
        run(lambda: monkeypatch.setattr(os, "fsync", full))
    monkeypatch.undo()
    assert [file.name for file in tmp_path.iterdir()] == ["checkpoint.pt"]
    assert_same(run(), uninterrupted)


def test_train_detector_names_setting_on_out_of_memory(run, hardware):
    with pytest.raises(InputError, match=r"is out of memory. Lower (batches.box|train_final.image_batch).images"):
        run(lambda: torch.empty(2**50, device=hardware.device), hardware=Hardware(hardware.device, "fp32"))


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_train_detector_resumes_on_gpu(run, uninterrupted, precision):
    with pytest.raises(Stopped):
        run(lambda: signal.raise_signal(signal.SIGTERM), hardware=Hardware(torch.device("cuda", 0), precision))
    weights, records = run(hardware=Hardware(torch.device("cuda", 0), precision))
    assert [record["step"] for record in records] == [1, 2, 3, 4, 5] and weights["bank.counts"].any()
    assert records[-1]["total"] == pytest.approx(uninterrupted[1][-1]["total"], rel=0.5)


@pytest.mark.parametrize("kept", [0, 3, 100_000])
def test_checkpoint_names_damaged_file(tmp_path, kept):
    path = tmp_path / "checkpoint.pt"
    Checkpoint(path, interval_seconds=1).save_components(1, {"layer": torch.nn.Linear(300, 300)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        Checkpoint(path, interval_seconds=1)
