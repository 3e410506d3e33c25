"""Seconds for each added image through `dvc repro`, beside the scripts in `baselines`.

With `OVD_BENCH_RANDOM=1` every model has random weights and nothing is downloaded.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path
from statistics import fmean

import open_clip
import torch
from safetensors.torch import save_file
from transformers import OwlViTForObjectDetection

from benchmarks import baselines, sample_images
from benchmarks.random_proposers.random_owlvit import random_model
from benchmarks.table import Row
from ovd.pipeline.images.decoding import decode
from ovd.pipeline.runtime.hardware import Hardware, detect_hardware
from ovd.pipeline.runtime.weights import compute_fingerprint
from ovd.pipeline.teachers.proposers import owlvit
from tests.project import Project

CLIP = "ViT-B-32-quickgelu"
GFLOP_PER_IMAGE = 156  # OWL-ViT's image tower at 768 px, and five CLIP crops
FEW = 2
MANY = {"cpu": {"owlvit": 160, "mavl": 18}, "cuda": {"owlvit": 2000, "mavl": 400}}


def run(scratch: Path) -> list[Row]:
    hardware = detect_hardware()
    random = bool(os.environ.get("OVD_BENCH_RANDOM"))
    on_gpu = hardware.device.type == "cuda"
    many = MANY[hardware.device.type]
    data = sample_images.locate_dataset(scratch, 2 * FEW + many["owlvit"])
    clip = open_clip.create_model(CLIP, pretrained=None if random else "openai").eval()
    changes = {}
    if random:
        save_file(clip.state_dict(), file := scratch / "clip.safetensors")
        changes = {
            "propose.proposer": "random_owlvit",
            "paths.clip": str(file),
            "clip.weights": compute_fingerprint(file),
        }
    ovd_seconds, busy, files = _time_dvc_stage(
        scratch / "owlvit", data, "embed_regions", changes, many["owlvit"], hardware
    )
    mavl, _, _ = _time_dvc_stage(
        scratch / "mavl", data, "propose", {"propose.proposer": "random_mavl"}, many["mavl"], hardware
    )

    model = (
        random_model() if random else OwlViTForObjectDetection.from_pretrained(owlvit.MODEL, revision=owlvit.REVISION)
    )
    model = model.eval().to(hardware.device)
    clip = clip.to(hardware.device)
    loop = baselines.time_paper_loop(model, clip, files[:4])
    if on_gpu:
        careful = baselines.time_batched_script(model.half(), clip.half(), files[:352], batch=32)
    else:
        careful = baselines.time_batched_script(model, clip, files[:20], batch=4)
    added = files[2 * FEW : 2 * FEW + many["mavl"]]
    sample = added[: 20 if on_gpu else 1]
    authors = (
        baselines.time_authors_mavl(sample, hardware.device)
        * _compute_mean_aspect(added)
        / _compute_mean_aspect(sample)
    )

    peak = _measure_matmul_gflops(hardware)
    print(f"{GFLOP_PER_IMAGE / ovd_seconds / peak:.0%} of the {hardware.precision} matmul rate, {peak:.0f} GFLOP/s")
    if on_gpu:
        print(f"The GPU was {busy:.0%} busy")
    return [
        Row("OWL-ViT and CLIP", f"a careful {'fp16' if on_gpu else 'fp32'} script", careful, ovd_seconds),
        Row("OWL-ViT and CLIP", "the paper's loop", loop, ovd_seconds),
        Row("MAVL", "as its authors run it", authors, mavl),
    ]


def _time_dvc_stage(
    directory: Path, data: Path, stage: str, changes: dict[str, str], many: int, hardware: Hardware
) -> tuple[float, float, list[Path]]:
    """Adds a few images and then many. The difference leaves out what every run pays, such as loading a model."""
    directory.mkdir()
    project = Project.create(directory, OVD_DEVICE=str(hardware.device))
    for file in Path(__file__).with_name("random_proposers").glob("*.py"):
        shutil.copy(file, directory / "proposers")
    project.configure({"paths.data": str(directory / "datasets"), "ingest.novel": [], **changes})
    seconds = []
    busy = []
    for total in (FEW, 2 * FEW, 2 * FEW + many):
        files = sample_images.write_subset(data, directory / "datasets", total)
        watch = "nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits -lms 100 -i"
        command = [*watch.split(), str(hardware.device.index or 0)] if hardware.device.type == "cuda" else ["true"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
            start = time.perf_counter()
            try:
                project.run(f"dvc repro {stage}")
                seconds.append(time.perf_counter() - start)
            finally:
                monitor.terminate()
            percents = [float(line) for line in monitor.communicate()[0].split()]
        busy.append(seconds[-1] * sum(percents) / 100 / max(len(percents), 1))
    print(f"dvc repro {stage}: {seconds[1]:.1f} s for {FEW} added images, {seconds[2]:.1f} s for {many}", flush=True)
    extra = seconds[2] - seconds[1]
    return extra / (many - FEW), (busy[2] - busy[1]) / extra, files


def _compute_mean_aspect(files: list[Path]) -> float:
    """MAVL fixes the shorter side, so its work grows with this."""
    return fmean(max(size) / min(size) for size in (decode(file).size for file in files))


def _measure_matmul_gflops(hardware: Hardware) -> float:
    side = 8192 if hardware.device.type == "cuda" else 3072
    matrix = torch.randn(side, side).to(hardware.device, hardware.dtype)
    best = float("inf")
    for _ in range(8):
        start = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        best = min(best, time.perf_counter() - start)
    return 2 * side**3 / best / 1e9
