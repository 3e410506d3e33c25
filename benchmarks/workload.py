"""What the detector's benchmarks share: the papers' sizes, made-up images and labels, random weights, and a clock."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from PIL import Image

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.memory import keep_freed_memory
from ovd.pipeline.runtime.prefetch import prefetch
from ovd_model.architectures.faster_rcnn.config import FasterRcnnConfig, FpnConfig
from ovd_model.core.config import ModelConfig
from ovd_model.core.detector import Detector
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.core.structures import DetectionLossConfig
from ovd_model.data.loading import MicroBatch, load_micro_batch
from ovd_model.data.sampling import BatchSource, sample_micro_batches
from ovd_model.data.training_set import BoxSet, TrainingSet
from ovd_model.losses.detection import DetectionLoss
from ovd_model.serialization.building import optimize_for_hardware
from ovd_model.serialization.loading import build_detector_variant
from ovd_model.serialization.released import C4
from ovd_model.training.loop import train_detector
from ovd_model.training.schedule import Schedule

CLASSES = 80
IMAGES = 2  # in a box batch
LEARNING_RATE = 1e-6
IMAGE_COUNT = 16
WIDTH = 640
HEIGHT = 480
SIZES = {
    "box": (IMAGES, ShortestEdgeResizer(800, 1333)),
    "image": (8, ShortestEdgeResizer(400, 667)),
}  # 800×1067 and 400×533
FPN = replace(
    C4, fpn=FpnConfig(first_level=2, channels=256, head_width=1024), rpn_train=(2000, 1000), rpn_test=(1000, 1000)
)
ARCHITECTURES = {"c4": C4, "fpn": FPN}
ROUNDS = {"cpu": (3, 1), "cuda": (7, 20)}  # timed rounds after one to warm up, and the steps in each


def create_dataset(directory: Path) -> TrainingSet:
    """JPEG files of COCO's usual size, with its mean of 7 boxes, 5 teacher boxes and 2 pseudo-boxes each."""
    rng = np.random.default_rng(0)
    images = []
    for index in range(IMAGE_COUNT):
        coarse = Image.fromarray(rng.integers(256, size=(HEIGHT // 6, WIDTH // 6, 3), dtype=np.uint8))
        path = directory / f"{index}.jpg"
        coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(path, quality=90)
        images.append(ImageInfo(directory, path.name, compute_sha256(path), WIDTH, HEIGHT, True))

    def create_boxes(each: int) -> BoxSet:
        sides = np.exp(rng.uniform(np.log(20), np.log(400), (IMAGE_COUNT * each, 1))) * rng.uniform(
            0.6, 1.1, (IMAGE_COUNT * each, 2)
        )
        corner = rng.random(sides.shape) * ([WIDTH, HEIGHT] - sides)
        corners = np.hstack([corner, corner + sides]).astype(np.float32)
        return BoxSet(np.arange(IMAGE_COUNT).repeat(each), corners, rng.integers(CLASSES, size=len(corners)))

    teacher = replace(create_boxes(5), labels=rng.standard_normal((5 * IMAGE_COUNT, 512), np.float32))
    return TrainingSet(images, create_boxes(7), teacher, create_boxes(2))


def scale_activations[M: torch.nn.Module](model: M) -> M:
    """Keeps a random ResNet's activations near 1."""
    for name, buffer in model.named_buffers():
        if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight")):
            buffer.fill_(0.1)
    return model


def build_detector(architecture: FasterRcnnConfig, classes: int = CLASSES, **options: Any) -> Detector:
    """Set it up as a stage would. `options` are fields of `ModelConfig`."""
    keep_freed_memory()
    torch.manual_seed(0)
    config = ModelConfig(
        architecture_name="faster_rcnn",
        architecture=architecture,
        test_size=SIZES["box"][1],
        classes={},
        text={},
        **options,
    )
    detector = scale_activations(build_detector_variant(config, torch.randn(classes, 512)))
    return optimize_for_hardware(detector, config, select_detector_hardware())


def create_detection_loss(detector: Detector, **options: Any) -> DetectionLoss:
    """Return the loss over all classes of `detector`. `options` are fields of `DetectionLossConfig`."""
    return DetectionLoss(DetectionLossConfig(torch.ones(detector.class_count, device=detector.device), **options))


def generate_batches(data: TrainingSet, kinds: Sequence[str], sizes: dict = SIZES) -> Iterator[MicroBatch]:
    """Of each kind in turn, decoded as in training."""
    plans = [
        sample_micro_batches(
            [BatchSource(kind, np.arange(IMAGE_COUNT), *sizes[kind])], data.images, micro_batch_count=1, seed=0
        )
        for kind in kinds
    ]
    specs = (spec for step in zip(*plans, strict=True) for spec in step)
    return prefetch(partial(load_micro_batch, data, device=select_detector_hardware().device), specs)


def time_training_step(
    model: Detector,
    losses: Sequence,
    inputs: Iterator[MicroBatch],
    *,
    rounds: tuple[int, int] | None = None,
    **options: Any,
) -> float:
    """Of the real loop."""
    count, steps = rounds or ROUNDS[model.device.type]
    times = []

    def record_time(_: Detector, step: int) -> dict:
        if step % steps == 0:
            times.append(_read_clock())
        return {}

    schedule = Schedule(step_count=(count + 1) * steps, learning_rate=LEARNING_RATE, warmup_steps=0)
    options = (
        {"micro_batch_count": 1, "max_grad_norm": None}
        | options
        | {"step_hooks": [*options.get("step_hooks", []), record_time]}
    )
    train_detector(model, losses, inputs, schedule=schedule, title="ovd", **options)
    return median(end - start for start, end in pairwise(times)) / steps


def time_call(step: Callable[[], object], rounds: tuple[int, int] | None = None) -> float:
    count, steps = rounds or ROUNDS[select_detector_hardware().device.type]
    times = []
    for _ in range(count + 1):
        for _ in range(steps):
            step()
        times.append(_read_clock())
    return median(end - start for start, end in pairwise(times)) / steps


def _read_clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def run_in_subprocess[R](function: Callable[..., R], *arguments: Any) -> R:
    """In a new process, so that neither side gains or suffers from how the other has set up its memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.stock"])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *arguments).result()
