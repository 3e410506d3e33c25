"""Real processes, joined by gloo on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from ovd.pipeline.runtime.hardware import Hardware
from tests import tiny_model
from tests.project import ROOT
from tests.tiny_cake import train_with_all_losses

MICRO_BATCH_COUNTS = (2, 4, 6)  # for three processes: one is idle, one has more than the others, and all have two


def run_rank(rank, count, directory, backend="gloo", device="cpu"):
    dist.init_process_group(backend, init_method=f"file://{directory}/store", rank=rank, world_size=count)
    Path(directory, str(rank)).mkdir()
    data = tiny_model.draw_squares(Path(directory, str(rank)))
    torch.save(
        [
            train_with_all_losses(
                data, micro_batch_count=micro_batch_count, hardware=Hardware(torch.device(device), "fp32")
            )
            for micro_batch_count in MICRO_BATCH_COUNTS
        ],
        f"{directory}/{rank}.pt",
    )
    dist.destroy_process_group()


def run_on_ranks(count, directory, monkeypatch, *options):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    program = "from tests.ovd_model.training.test_gradient import run_rank; run_rank(*{!r})"
    commands = ([sys.executable, "-c", program.format((r, count, str(directory), *options))] for r in range(count))
    processes = [subprocess.Popen(command, cwd=ROOT) for command in commands]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * count
    finally:
        for process in processes:
            process.kill()
    return [torch.load(directory / f"{rank}.pt") for rank in range(count)]


def test_gradient_of_three_ranks_matches_one_process(tmp_path, monkeypatch):
    data = tiny_model.draw_squares(tmp_path)
    for micro_batch_count, *results in zip(MICRO_BATCH_COUNTS, *run_on_ranks(3, tmp_path, monkeypatch), strict=True):
        (weights, records) = results[0]
        (expected, expected_records) = train_with_all_losses(data, micro_batch_count=micro_batch_count)
        assert {"pms", "cls", "cd", "align"} <= set().union(*records) and weights["bank.counts"].any()
        for other, _ in results[1:]:
            torch.testing.assert_close(other, weights, rtol=0, atol=0)
        torch.testing.assert_close(weights, expected, rtol=1e-4, atol=1e-5)
        for record, expected_record in zip(records, expected_records, strict=True):
            assert record | {"mu_spread": 0} == pytest.approx(expected_record | {"mu_spread": 0}, abs=1e-3)


@pytest.mark.cuda
def test_weights_of_two_ranks_on_one_gpu_stay_equal(tmp_path, monkeypatch):
    """Through gloo, as NCCL wants a GPU for each."""
    for (first, records), (second, _) in zip(*run_on_ranks(2, tmp_path, monkeypatch, "gloo", "cuda:0"), strict=True):
        assert first["bank.counts"].any() and len(records) == 3
        torch.testing.assert_close(first, second, rtol=0, atol=0)
