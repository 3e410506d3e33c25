"""The components of CAKE that the settings enable."""

from dataclasses import dataclass, replace

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd_model.core.config import CakeConfig, GuideConfig
from ovd_model.core.structures import DetectionLossConfig
from ovd_model.losses.cake import BankUpdater, ClusterAssigner, ClusterDistillationLoss, GuideAlignmentLoss
from ovd_model.serialization.model_directory import SavedModel
from ovd_model.training.forward import Loss, StepHook


@dataclass(frozen=True)
class CakeComponents:
    losses: tuple[Loss, ...] = ()
    step_hooks: tuple[StepHook, ...] = ()
    layers: CakeConfig | None = None


def create_cake_components(settings: Settings, model: SavedModel, step_count: int) -> CakeComponents:
    """Return the losses, step hooks and layer config that `settings.cake` enables; none if `cake.enabled` is false.

    Args:
        settings: the project's settings.
        model: provides the class names and [C, D] text embeddings that define the clusters.
        step_count: the number of training steps, which sets the bank's half-life and the guide's last step.
    """
    cake = settings.cake
    if not cake.enabled:
        return CakeComponents()
    roles = ("base", "novel") if settings.knows_novel_names and cake.vocabulary == "all" else ("base",)
    cluster_names = tuple(name for name, role in model.config.classes.items() if role in roles)
    text_embeddings = model.text_embeddings[[role in roles for role in model.config.classes.values()]]
    assigner = ClusterAssigner(
        text_embeddings.to(select_detector_hardware().device), by_teacher=cake.label_by == "teacher"
    )

    losses: list[Loss] = []
    step_hooks: list[StepHook] = []
    if cake.cd.enabled:
        losses.append(ClusterDistillationLoss(cake.lambda2 * cake.lambda3, assigner, cake.cd.form == "printed"))
    if cake.bank.enabled:
        updater = BankUpdater(
            assign_clusters=assigner,
            min_iou=cake.bank.min_iou,
            min_quality=cake.bank.min_quality,
            half_life=step_count / cake.bank.half_lives,
        )
        losses.append(updater)
        step_hooks.append(updater.update_bank)
    guide = None
    if cake.rpn.enabled:
        guide = GuideConfig(rank=cake.rpn.rank, tau=cake.rpn.tau, printed=cake.rpn.form == "printed")
        alignment = GuideAlignmentLoss(weight=cake.lambda2, refresh_steps=cake.rpn.refresh_steps, last_step=step_count)
        losses.append(alignment)
        step_hooks.append(alignment.update_guide)
    layers = CakeConfig(clusters=cluster_names, capacity=cake.bank.capacity, guide=guide)
    return CakeComponents(tuple(losses), tuple(step_hooks), layers if cake.bank.enabled or guide else None)


def apply_guided_rpn_settings(config: DetectionLossConfig, settings: Settings) -> DetectionLossConfig:
    """Return `config` with the objectness weight and box loss of CAKE's guided RPN, if `settings` enables that."""
    cake = settings.cake
    if not (cake.enabled and cake.rpn.enabled):
        return config
    return replace(config, objectness_weight=cake.lambda1, use_giou=cake.rpn.box_loss == "giou")
