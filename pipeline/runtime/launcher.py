"""Runs a stage in one process for each GPU, through a torchrun subprocess, on one node or several."""

import io
import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist

from ovd.pipeline.runtime import distributed, torchrun_agent
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import detect_hardware
from ovd.pipeline.runtime.interrupts import Stopped, forward_stop_signals
from ovd.pipeline.runtime.memory import keep_freed_memory

CLUSTER_VARIABLES = ("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")  # torchrun reads them with the prefix PET_
USER_ERROR_PREFIX = f"{InputError.__name__}: "  # how `record` stores an InputError
AGENT_ERRORS = {
    torchrun_agent.WORKER_KILLED: (
        "A process was killed, perhaps for lack of memory: then lower OVD_PROCESSES or batches.box.images."
    ),
}
UNKNOWN_ERROR = "A process failed or stopped answering, on this node or another. The same command resumes."


def launch_stage(run_stage: Callable[[], None], module_arguments: Sequence[str], *, max_processes: int) -> None:
    """Run a stage in this process, or start workers that each call this function again.

    Args:
        run_stage: the stage's work.
        module_arguments: what follows `python -m` in a worker's command. The last is the stage's name.
        max_processes: the number of processes, over all nodes, that the stage can keep busy.
    """
    keep_freed_memory()
    environment = read_environment()
    if environment.local_rank is not None:
        _run_worker(run_stage)
        return
    node_count = environment.get_node_count()
    process_count = min(_get_process_count(), math.ceil(max_processes / node_count))
    if process_count * node_count > 1:
        _run_torchrun(module_arguments, process_count)
    else:
        _select_device()
        run_stage()


def _get_process_count() -> int:
    is_cuda = detect_hardware().device.type == "cuda"
    environment = read_environment()
    uses_all_gpus = is_cuda and environment.device in (None, "cuda")
    device_count = torch.cuda.device_count() if uses_all_gpus else 1
    process_count = environment.process_count or device_count
    if is_cuda and process_count > device_count:
        raise InputError(f"OVD_PROCESSES is {process_count}, but there are GPUs for only {device_count}.")
    return process_count


def _select_device() -> torch.device:
    device = detect_hardware().device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _run_torchrun(module_arguments: Sequence[str], process_count: int) -> None:
    # By default torchrun overrides nohup, and kills workers that take over 30 s to finish their step.
    options = [f"--nproc-per-node={process_count}", "--signals-to-handle=SIGQUIT"]
    defaults = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // process_count, 1))}
    if read_environment().get_node_count() == 1:
        options += ["--standalone", "--local-addr=127.0.0.1"]  # on a free port
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    else:
        defaults |= _get_cluster_environment()
    with TemporaryDirectory() as log_directory, forward_stop_signals() as is_stop_requested:
        command = [sys.executable, "-m", torchrun_agent.__name__, *options, f"--log-dir={log_directory}"]
        environment = defaults | os.environ | {"TORCHELASTIC_ERROR_FILE": f"{log_directory}/agent.json"}
        agent = subprocess.run([*command, "--module", *module_arguments], env=environment, check=False)
        if agent.returncode == 0:
            return
        messages = _read_user_errors(Path(log_directory))
        if is_stop_requested() or agent.returncode == torchrun_agent.STOPPED:
            raise Stopped(messages or f"{module_arguments[-1]} was stopped.")
        raise InputError(messages or AGENT_ERRORS.get(agent.returncode, UNKNOWN_ERROR))


def _get_cluster_environment() -> dict[str, str]:
    environment = read_environment()
    variables = {f"PET_{name}": text for name, text in environment.get_variables(*CLUSTER_VARIABLES).items()}
    variables |= environment.get_variables("PET_NODE_RANK", "PET_MASTER_ADDR")
    missing = [name for name in ("NODE_RANK", "MASTER_ADDR") if f"PET_{name}" not in variables]
    if missing:
        raise InputError(f"NNODES is {environment.get_node_count()}, so {' and '.join(missing)} must be set too.")
    return variables


def _read_user_errors(log_directory: Path) -> str:
    """Return the distinct messages of the `InputError`s that the agent and its workers recorded."""
    messages = {json.loads(path.read_bytes())["message"]["message"] for path in log_directory.rglob("*.json")}
    user_errors = (message for message in messages if message.startswith(USER_ERROR_PREFIX))
    return "\n".join(sorted(message.removeprefix(USER_ERROR_PREFIX) for message in user_errors))


def _run_worker(run_stage: Callable[[], None]) -> None:
    from torch.distributed.elastic.multiprocessing.errors import record

    # Gloo carries CPU tensors even beside NCCL, so that agreeing on a flag does not synchronize with the GPUs.
    dist.init_process_group("cpu:gloo,cuda:nccl" if _select_device().type == "cuda" else "gloo")
    if not read_environment().has_torchrun_agent:  # the user's torchrun reads no error file
        _run_on_rank(run_stage)
    else:
        try:
            record(_run_on_rank)(run_stage)
        except InputError:
            sys.exit(1)  # the launcher prints each recorded message once
    dist.destroy_process_group()


def _run_on_rank(run_stage: Callable[[], None]) -> None:
    try:
        with ExitStack() as redirections:
            if not distributed.is_local_rank_zero():
                redirections.enter_context(redirect_stdout(io.StringIO()))
                redirections.enter_context(redirect_stderr(io.StringIO()))
            run_stage()
    except (OSError, Stopped) as error:
        raise InputError(str(error)) from None
    except RuntimeError as error:
        if "gloo/transport" not in str(error):  # Gloo has no exception type for a lost peer
            raise
        sys.exit(1)  # the rank that left reports the cause
