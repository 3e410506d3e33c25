"""A box step of `train_final` with CAKE, beside the same step without it.

A box step is CAKE's worst case, since an image batch runs no RPN. A CPU takes the demo's sizes, where small costs
weigh most, and a GPU the papers'.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import workload
from benchmarks.table import Row
from ovd.pipeline.config import presets, reader
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd_model.architectures.faster_rcnn.config import MSRA, TORCHVISION, create_config
from ovd_model.core.config import CakeConfig, GuideConfig
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.data.training_set import TrainingSet
from ovd_model.losses.cake import BankUpdater, ClusterAssigner, ClusterDistillationLoss, GuideAlignmentLoss
from ovd_model.losses.rkd import RegionDistillationLoss

STEPS, ROUNDS = 20, 4  # the subspace is refreshed once in each round


def run(scratch: Path) -> list[Row]:
    preset = "coco-cake" if select_detector_hardware().device.type == "cuda" else "demo"
    (scratch / "params.yaml").write_text(presets.render_preset(preset, {}))
    settings = reader.load_settings(scratch / "params.yaml")
    data = workload.create_dataset(scratch)
    runs = [_create_timer(settings, data, cake=cake) for cake in (False, True)]
    baseline, with_cake = map(min, zip(*([timer() for timer in runs] for _ in range(ROUNDS)), strict=True))
    print(f"CAKE adds {with_cake / baseline - 1:.1%} to a box step")
    return [Row(f"A box step of `{preset}` with CAKE", "the same without", baseline, with_cake)]


def _create_timer(settings: Settings, data: TrainingSet, *, cake: bool) -> Callable[[], float]:
    architecture = replace(
        create_config(settings.model), convention=MSRA if settings.model.depth >= 50 else TORCHVISION
    )
    size = settings.batches.box
    guide = GuideConfig(rank=128, tau=5, printed=False)
    layers = CakeConfig(clusters=tuple(map(str, range(workload.CLASSES))), capacity=10, guide=guide)
    detector = workload.build_detector(architecture, transfer=True, cake=layers if cake else None)
    text = detector.classifier.zs_weight.T[:-1]
    losses: list[Any] = [workload.create_detection_loss(detector), RegionDistillationLoss(0.15, 0.15)]
    step_hooks = []
    if cake:
        labels = ClusterAssigner(text, by_teacher=True)
        updater = BankUpdater(
            assign_clusters=labels, min_iou=0.7, min_quality=-1, half_life=0.1
        )  # every candidate enters
        alignment = GuideAlignmentLoss(weight=0.15, refresh_steps=STEPS, last_step=STEPS)
        losses += [ClusterDistillationLoss(0.075, labels, printed=False), updater, alignment]
        step_hooks = [updater.update_bank, alignment.update_guide]
    batches = workload.generate_batches(
        data, ["box"], {"box": (size.images, ShortestEdgeResizer(size.short_side, size.long_side))}
    )
    options = {"rounds": (1, STEPS), "max_grad_norm": settings.train_final.max_grad_norm, "step_hooks": step_hooks}
    return lambda: workload.time_training_step(detector, losses, batches, **options) / size.images
