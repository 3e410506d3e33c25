"""The small detector with CAKE, and a short run with every component of both papers."""

from itertools import islice

from ovd.pipeline.runtime import distributed
from ovd_model.core.config import CakeConfig, GuideConfig
from ovd_model.losses.cake import BankUpdater, ClusterAssigner, ClusterDistillationLoss, GuideAlignmentLoss
from ovd_model.losses.pms import PseudoMaxScoreLoss
from ovd_model.losses.rkd import RegionDistillationLoss
from ovd_model.training.loop import train_detector
from ovd_model.training.schedule import Schedule
from tests import tiny_model

CAKE = CakeConfig(clusters=tuple(tiny_model.COLORS), capacity=2, guide=GuideConfig(rank=8, tau=5, printed=False))


def create_cake_losses(device="cpu"):
    assigner = ClusterAssigner(tiny_model.TEXT.to(device), by_teacher=True)
    return (
        ClusterDistillationLoss(0.075, assigner, printed=False),
        BankUpdater(assign_clusters=assigner, min_iou=0.3, min_quality=0.1, half_life=10),
        GuideAlignmentLoss(weight=0.15, refresh_steps=2, last_step=3),
    )


def build_cake_detector(architecture=tiny_model.FPN, **options):
    return tiny_model.build_detector(architecture, cake=CAKE, **options)


def train_with_all_losses(
    dataset, *, micro_batch_count, steps=3, extra_losses=(), checkpoint=None, hardware=tiny_model.CPU_FP32
):
    """Return the weights and the log records."""
    detector = build_cake_detector(hardware=hardware)
    distillation, updater, alignment = create_cake_losses(hardware.device)
    losses = [
        tiny_model.create_detection_loss(hardware.device),
        PseudoMaxScoreLoss(0.1),
        RegionDistillationLoss(0.15, 0.15),
    ]
    batches = tiny_model.generate_batches(dataset, ["box", "image"], micro_batch_count)
    remaining = islice(batches, checkpoint.step * micro_batch_count if checkpoint else 0, None)
    local_indices = distributed.get_local_indices(micro_batch_count)
    history = train_detector(
        detector,
        [*losses, distillation, updater, alignment, *extra_losses],
        (batch for index, batch in enumerate(remaining) if index % micro_batch_count in local_indices),
        schedule=Schedule(step_count=steps, learning_rate=0.01, warmup_steps=0),
        micro_batch_count=micro_batch_count,
        max_grad_norm=1,
        title="test",
        step_hooks=[updater.update_bank, alignment.update_guide],
        checkpoint=checkpoint,
    )
    return detector.state_dict(), history.records
