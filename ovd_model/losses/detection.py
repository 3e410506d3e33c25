"""The architecture's own detection losses, as a term of the objective."""

from dataclasses import dataclass

from torch import Tensor

from ovd_model.core.structures import DetectionLossConfig, Targets
from ovd_model.training.forward import Forward


@dataclass(frozen=True)
class DetectionLoss:
    """Applies to box batches."""

    config: DetectionLossConfig

    def __call__(self, forward: Forward) -> dict[str, Tensor]:
        if forward.batch.kind != "box":
            return {}
        targets = Targets(
            objects=forward.objects,
            confident_objects=forward.confident_objects,
            loss_config=self.config,
            exhaustive_mask=forward.batch.exhaustive_mask,
            masks=forward.batch.masks,
        )
        return forward.detector.compute_losses(forward.backbone_output, targets)
