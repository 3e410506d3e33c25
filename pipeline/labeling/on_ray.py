"""Spreads shards over a Ray cluster. Ray places the work, and retries it if a worker dies."""

import os
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ovd.pipeline.cache.teacher_outputs import TeacherOutput
from ovd.pipeline.config.dvc_file import PACKAGE_ROOT
from ovd.pipeline.labeling.task import Task
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.teachers.protocols import InferenceRequest


def _run_shard(task: Task, requests: list[InferenceRequest]) -> Iterator[list[list[TeacherOutput]]]:
    from ovd.pipeline.labeling.worker import run_inference  # only the workers need torch

    yield from run_inference(task, requests)


def _copy_code(directory: Path) -> None:
    """Workers get this project's code, whatever they have installed: outputs are cached under its output version."""
    for source in filter(Path.is_dir, (PACKAGE_ROOT, layout.PROPOSERS)):
        shutil.copytree(source, directory / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def run_inference_on_ray(
    address: str, task: Task, shards: Iterator[list[InferenceRequest]]
) -> Iterator[list[list[TeacherOutput]]]:
    """Run the teacher of `task` on a Ray cluster, with one Ray task for each shard.

    Args:
        address: The value of `RAY_ADDRESS`, which must name a running cluster.
        task: Describes the teacher that the workers load.
        shards: The requests of each shard, consumed lazily.

    Yields:
        Batches as `worker.run_inference` does, in order of arrival from the cluster.
    """
    if address == "local":
        raise InputError("RAY_ADDRESS must name a running cluster. Run `ray start --head`, then set it to auto.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("RAY_ADDRESS is set, but Ray is not installed. Run `pip install -e '.[ray]'`.") from None
    shared = read_environment().get_variables("OVD_PRECISION", "HF_HUB_DISABLE_TELEMETRY")
    try:
        with TemporaryDirectory() as code_directory:
            _copy_code(Path(code_directory))
            ray.init(address, runtime_env={"working_dir": code_directory, "env_vars": shared}, logging_level="ERROR")
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"RAY_ADDRESS is {address}, but Ray cannot join a cluster there: {error}") from None
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise InputError(f"The Ray cluster at {address} has no worker node yet.")
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        resources = {"num_gpus": 1} if gpus else {"num_cpus": min(node["CPU"] for node in nodes)}
        # max_calls=0 keeps a worker, and so its loaded model, from one shard to the next.
        remote = ray.remote(max_calls=0, max_retries=5, **resources)(_run_shard)
        running: list[ray.ObjectRefGenerator] = []
        window = 2 * (gpus or len(nodes))
        while running := running + [
            remote.remote(task, requests) for requests in islice(shards, window - len(running))
        ]:
            [ready], _ = ray.wait(running)
            batch = next(ready, None)
            if batch is None:
                running.remove(ready)
            else:
                yield ray.get(batch)
    except ray.exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, InputError) else error from None
    except ray.exceptions.RayError as error:
        raise InputError(f"Ray gave up on a shard. The next run resumes. {error}") from None
    finally:
        ray.shutdown()
