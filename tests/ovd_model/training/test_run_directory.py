from pathlib import Path

import pytest

from ovd_model.training.checkpoint import Checkpoint, read_checkpoint_step
from ovd_model.training.run_directory import acquire_checkpoint_path, delete_finished_runs


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("DVC_ROOT", raising=False)
    monkeypatch.chdir(tmp_path)


def save_step(path, step):
    Checkpoint(path, interval_seconds=1).save_components(step, {})


def interrupt_run(name, step=1):
    with pytest.raises(KeyboardInterrupt), acquire_checkpoint_path(name) as path:
        save_step(path, step)
        raise KeyboardInterrupt


def finish_run(name):
    with acquire_checkpoint_path(name) as path:
        save_step(path, 9)


def read_resume_step(name):
    with acquire_checkpoint_path(name) as path:
        return read_checkpoint_step(path) or None


def test_acquire_checkpoint_path_copies_from_concurrent_run():
    with acquire_checkpoint_path("a") as first:
        save_step(first, 1)
        with acquire_checkpoint_path("a") as second:
            assert first != second and read_checkpoint_step(second) == 1


def test_delete_finished_runs_keeps_unfinished_run():
    interrupt_run("a")
    assert read_resume_step("b") is None
    delete_finished_runs()
    assert read_resume_step("a") == 1


def test_acquire_checkpoint_path_resumes_latest_attempt():
    with pytest.raises(KeyboardInterrupt), acquire_checkpoint_path("a") as dying:
        interrupt_run("a", 2)
        save_step(dying, 1)
        raise KeyboardInterrupt
    assert read_resume_step("a") == 2
    delete_finished_runs()
    assert list(Path(".ovd/runs").iterdir()) == []


def test_finished_run_is_kept_until_dvc_records_it():
    finish_run("a")
    assert read_resume_step("a") == 9
    Path("dvc.lock").write_text("recorded")
    assert read_resume_step("a") is None
