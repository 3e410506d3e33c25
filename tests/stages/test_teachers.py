"""Interrupted and distributed runs of the real teachers give the bytes of a plain one."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest

from tests import ray_cluster
from tests.project import Project

IMAGE_COUNT = 12  # one shard of 8 images and 4 shards of one


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("unbroken"), OMP_NUM_THREADS="2")
    project.use_small_shards()
    project.configure({"ingest.demo_scenes": [IMAGE_COUNT, 2]})
    project.query_counts = project.count_new_queries("dvc repro embed_regions")
    return project


@pytest.fixture
def project(unbroken, tmp_path):
    """The same project before its teachers ran."""
    copy = unbroken.copy(tmp_path / "project")
    for directory in (".ovd", "data/proposals", "data/regions", ".dvc/cache"):
        shutil.rmtree(copy.directory / directory)
    return copy


def start(project, command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        command.split(), cwd=project.directory, env=project.environment, start_new_session=True, **pipes
    )


def wait_for_cached_outputs(project, process):
    address = f"file:{project.directory}/.ovd/reuse.sqlite?mode=ro"
    while process.poll() is None:
        with (
            contextlib.suppress(sqlite3.OperationalError),
            contextlib.closing(sqlite3.connect(address, uri=True)) as db,
        ):
            if db.execute("SELECT count(*) FROM answers").fetchone()[0]:
                return
        time.sleep(0.05)
    pytest.fail(f"it ended first: {process.stdout.read()}")


def test_teachers_killed_run_resumes(project, unbroken):
    with start(project, "dvc repro embed_regions") as process:
        wait_for_cached_outputs(project, process)
        os.killpg(process.pid, signal.SIGKILL)
    assert project.count_new_queries("dvc repro embed_regions")["propose"] < unbroken.query_counts["propose"]
    assert project.read_teacher_outputs() == unbroken.read_teacher_outputs()


def test_teachers_full_disk_gives_message_and_run_resumes(project, unbroken):
    shutil.copytree(unbroken.directory / "data/proposals", project.directory / "data/proposals")
    limited = "import resource as r, runpy; r.setrlimit(r.RLIMIT_FSIZE, (100000,) * 2); runpy.run_module('ovd.stages')"
    assert "free some space" in project.run(f'python -c "{limited}" embed_regions', fails=True)
    project.run("python -m ovd.stages embed_regions")
    assert project.read_teacher_outputs() == unbroken.read_teacher_outputs()


def test_teachers_stage_with_nothing_to_compute_imports_no_torch(unbroken):
    before = unbroken.read_teacher_outputs()
    for stage in ("propose", "embed_regions"):
        assert " torch" not in unbroken.run(f"python -X importtime -m ovd.stages {stage}")
    assert unbroken.read_teacher_outputs() == before


def test_teachers_two_ray_nodes_give_same_shards_though_worker_is_killed(project, unbroken):
    command = [sys.executable, ray_cluster.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address, proxy = cluster.stdout.readline().split()
        assert address.startswith("127.0.0.1:")
        project.variables |= ray_cluster.LOOPBACK_ONLY | {"http_proxy": proxy, "RAY_ADDRESS": address}
        with start(project, "dvc repro embed_regions") as process:
            wait_for_cached_outputs(project, process)
            workers = []
            while len(workers) < 2 and process.poll() is None:
                workers = [p for p in psutil.Process(cluster.pid).children(recursive=True) if _is_running_shard(p)]
            assert len({_raylet(worker) for worker in workers}) == 2
            workers[0].kill()
            output = process.communicate()[0]
        assert process.returncode == 0, output
    assert project.read_teacher_outputs() == unbroken.read_teacher_outputs()


def _is_running_shard(process):
    with contextlib.suppress(psutil.Error):
        return "_run_shard" in " ".join(process.cmdline())


def _raylet(worker):
    return next(parent.pid for parent in worker.parents() if parent.name() == "raylet")
