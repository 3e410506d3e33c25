"""CAKE's terms and hooks of a training step, each of which can be left out."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ovd.pipeline.runtime import distributed
from ovd_model.cake.bank import FeatureBank
from ovd_model.cake.clusters import assign, cluster_loss
from ovd_model.cake.guide import CategoryGuide
from ovd_model.cake.quality import quality_scores
from ovd_model.core.detector import Detector
from ovd_model.losses.rkd import compute_l1_loss
from ovd_model.training.forward import Forward

MAX_LOGGED_LOCATIONS = 1024


@dataclass(frozen=True)
class ClusterAssigner:
    """Returns the cluster of each teacher box, for the distillation and the bank alike."""

    text_embeddings: Tensor  # [V, D]
    by_teacher: bool  # whether CLIP's embedding decides, and not the detector's

    def __call__(self, forward: Forward) -> Tensor:
        return assign(
            forward.teacher_embeddings if self.by_teacher else forward.student_embeddings, self.text_embeddings
        )


@dataclass(frozen=True)
class ClusterDistillationLoss:
    """Applies to both kinds of batch."""

    weight: float  # λ₂·λ₃
    assign_clusters: ClusterAssigner
    printed: bool

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if len(forward.teacher_embeddings) == 0:
            return {}
        labels = self.assign_clusters(forward)
        loss = cluster_loss(forward.student_embeddings, forward.teacher_embeddings, labels, printed=self.printed)
        return {"cd": self.weight * loss}


class BankCandidates(NamedTuple):
    sort_key: int  # the micro-batch's seed, which is the same on whichever rank it runs
    embeddings: Tensor
    labels: Tensor
    quality: Tensor


@dataclass(frozen=True, kw_only=True)
class BankUpdater:
    """Adds no loss. It collects the candidates of each box batch, and inserts them into the bank after the step."""

    assign_clusters: ClusterAssigner
    min_iou: float
    min_quality: float
    half_life: float  # steps
    pending: list[BankCandidates] = field(default_factory=list)

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if forward.batch.kind == "box" and len(forward.teacher_embeddings):
            proposals = forward.proposal_generator.select_pre_nms_proposals(forward.backbone_output)
            teacher_boxes = forward.batch.teacher.get_box_tensors()
            images = zip(teacher_boxes, proposals.boxes, proposals.plain_logits.sigmoid(), strict=True)
            quality = torch.cat([quality_scores(*image, min_iou=self.min_iou) for image in images])
            columns = (forward.teacher_embeddings, self.assign_clusters(forward), quality)
            self.pending.append(BankCandidates(forward.batch.seed, *(column.cpu() for column in columns)))
        return {}

    def update_bank(self, detector: Detector, step: int) -> dict[str, Tensor]:
        """A `StepHook` that moves the pending candidates of all ranks into the bank of `detector`.

        Candidates are inserted in one order on all ranks, so that their banks stay equal. `step` is the 1-based
        optimizer step. Returns the scalar `bank_fill`, the fraction of the bank's capacity that is used.
        """
        bank = cast(FeatureBank, detector.bank)
        global_batches = [
            batch for rank_batches in distributed.all_gather_object(self.pending) for batch in rank_batches
        ]
        if global_batches:
            _, *columns = zip(*sorted(global_batches, key=lambda batch: batch.sort_key), strict=True)
            bank.update(*map(torch.cat, columns), step=step, min_quality=self.min_quality, half_life=self.half_life)
        self.pending.clear()
        return {"bank_fill": bank.fill()}


@dataclass(frozen=True, kw_only=True)
class GuideAlignmentLoss:
    """Pulls the guide's f towards CLIP's embedding at each teacher box, and keeps its subspace in step with the bank.

    The paper has no such loss, but without one f would not lie in CLIP's space.
    """

    weight: float  # λ₂
    refresh_steps: int
    last_step: int
    logged_hidden: list[Tensor] = field(default_factory=list)  # a sample from the last box batch, for `mu_spread`

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if forward.batch.kind != "box" or len(forward.teacher_embeddings) == 0:
            return {}
        finest = forward.survey.hidden[0][0]
        self.logged_hidden[:] = [finest[:: len(finest) // MAX_LOGGED_LOCATIONS + 1].detach().clone()]
        teacher_boxes = forward.batch.teacher.get_box_tensors()
        hidden = forward.proposal_generator.extract_objectness_features(forward.backbone_output, teacher_boxes)
        embeddings = cast(CategoryGuide, forward.detector.objectness_guide).embed(hidden)
        return {"align": self.weight * compute_l1_loss(embeddings, forward.teacher_embeddings)}

    def update_guide(self, detector: Detector, step: int) -> dict[str, Tensor]:
        """A `StepHook` that refreshes the guide's basis. It must run after `BankUpdater.update_bank`.

        Args:
            detector: has the `objectness_guide`, and the `bank` whose centers determine the basis.
            step: the 1-based optimizer step. The refresh runs at multiples of `refresh_steps` and at `last_step`.

        Returns:
            The scalar `guide_alpha`, and `mu_spread` if a box batch with teacher boxes ran since the previous call.
        """
        guide = cast(CategoryGuide, detector.objectness_guide)
        if step % self.refresh_steps == 0 or step == self.last_step:
            guide.update_basis(cast(FeatureBank, detector.bank).compute_centers())
        metrics = {"guide_alpha": guide.alpha.detach()[0].clone()}
        if self.logged_hidden:
            metrics["mu_spread"] = guide.compute_membership(self.logged_hidden.pop()).std()
        return metrics
