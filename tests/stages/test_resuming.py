"""`train_base` through DVC, stopped as users and clusters stop it."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tests.project import Project

LONG = {"train_base.steps": 60, "batches.micro_batches": 1}
REPRO = "dvc repro train_base"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("unbroken"), OVD_CHECKPOINT_SECONDS="1")
    project.configure(LONG)
    project.run("dvc repro embed_text")
    project.commit()
    trained = project.copy(project.directory.with_name("trained"))
    trained.run(REPRO)
    return project, trained


@pytest.fixture
def project(unbroken, tmp_path):
    yield unbroken[0].copy(tmp_path / "project")
    shutil.rmtree(tmp_path / "project")


def checkpoints(project):
    return {file: file.stat().st_mtime_ns for file in project.directory.glob(".ovd/runs/*/checkpoint.pt")}


def stage_process(project):
    for process in psutil.process_iter(["cmdline", "cwd"]):
        in_project = (process.info["cwd"] or "").startswith(str(project.directory))
        if in_project and process.info["cmdline"][1:] == ["-m", "ovd.stages", "train_base"]:
            return process
    return None


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def interrupt(project, command, stop):
    """Calls `stop` with DVC's process id once there is a new checkpoint, and returns what was printed."""
    before = checkpoints(project)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    options = {"cwd": project.directory, "env": project.environment, "text": True, "start_new_session": True}
    with subprocess.Popen(command.split(), **options, **pipes) as dvc:
        try:
            wait_until(lambda: checkpoints(project) != before)
            stop(dvc.pid)
            output = dvc.communicate(timeout=200)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(dvc.pid, signal.SIGKILL)
    assert "Traceback" not in output, output
    return output


def test_resume_run_that_is_stopped_in_three_ways_ends_with_same_weights(project, unbroken):
    def kill(pid):
        assert (project.directory / "dvclive/train_base/plots/metrics/total.tsv").read_text().count("\n") > 1
        os.killpg(pid, signal.SIGKILL)

    project.variables["SHELL"] = "/bin/sh"  # as in containers and cron
    interrupt(project, REPRO, kill)
    for stop in (lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, signal.SIGTERM)):
        output = interrupt(project, REPRO, stop)
        assert "resumes after step" in output and "The same command resumes it" in output
    assert "resumes after step" in project.run(REPRO)
    assert project.read_weights("base") == unbroken[1].read_weights("base")
    assert project.read_json("data/models/base/losses.json") == unbroken[1].read_json("data/models/base/losses.json")
    assert project.run("git status --short").split() == ["M", "dvc.lock"]


def test_resume_two_processes_resume_too_and_outlive_hang_up_under_nohup(project):
    def hang_up_then_stop(pid):
        os.killpg(pid, signal.SIGHUP)
        before = checkpoints(project)
        wait_until(lambda: checkpoints(project) != before)
        os.killpg(pid, signal.SIGINT)

    project.variables["OVD_PROCESSES"] = "2"
    project.configure({"train_base.steps": 9999})
    [step] = re.findall(r"stopped after step (\d+)", interrupt(project, f"nohup {REPRO}", hang_up_then_stop))
    output = interrupt(project, REPRO, lambda pid: os.killpg(pid, signal.SIGKILL))
    assert f"resumes after step {step}\n" in output and len(checkpoints(project)) == 1


def test_resume_killed_experiment_resumes_when_it_is_queued_again(project, unbroken):
    project.run("dvc exp run --queue -n first train_base")
    interrupt(project, "dvc exp run --run-all", lambda _: stage_process(project).kill())
    project.run("dvc exp run --queue -n again train_base && dvc exp run --run-all")
    assert "resumes after step" in project.run("dvc queue logs again")
    project.run("dvc exp branch again resumed")
    assert project.run("git show resumed:dvc.lock") == (unbroken[1].directory / "dvc.lock").read_text()
