"""A step's gradient: the mean over its micro-batches, as on the authors' 8 GPUs, whatever the world size."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel

from ovd.pipeline.runtime import distributed
from ovd.pipeline.runtime.memory import translate_out_of_memory
from ovd_model.core.detector import Detector
from ovd_model.data.loading import MicroBatch
from ovd_model.training.forward import Forward, Loss

OUT_OF_MEMORY_REMEDIES = {
    "box": "Lower batches.box.images and raise batches.micro_batches to match, or lower model.rois.",
    "image": "Lower train_final.image_batch.images.",
}


class Objective(nn.Module):
    """The detector and all losses as one module, which is what DDP wraps."""

    def __init__(self, detector: Detector, losses: Sequence[Loss]) -> None:
        super().__init__()
        self.detector = detector
        self.losses = losses

    def forward(self, batch: MicroBatch | None) -> dict[str, Tensor]:
        """Seed the device's random number generator with `batch.seed`, and return all loss terms of `batch` by name.

        If `batch` is None, the only term is "idle", a differentiable scalar zero.
        """
        if batch is None:  # a rank without a micro-batch still has to take part in the all-reduce
            return {"idle": 0 * next(parameter for parameter in self.parameters() if parameter.requires_grad).sum()}
        device = self.detector.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(batch.seed)
        forward = Forward(self.detector, batch.to(device))
        return {name: term for loss in self.losses for name, term in loss(forward).items()}


class GradientAccumulator:
    def __init__(
        self, detector: Detector, losses: Sequence[Loss], *, micro_batch_count: int, scaler: GradScaler
    ) -> None:
        self.module: nn.Module = Objective(detector, losses)
        self.skip_all_reduce = nullcontext
        if distributed.get_world_size() > 1:
            # An image batch leaves the RPN unused. Buffers are constant, or kept equal by their modules.
            self.module = DistributedDataParallel(
                self.module, find_unused_parameters=True, broadcast_buffers=False, gradient_as_bucket_view=True
            )
            self.skip_all_reduce = self.module.no_sync  # type: ignore[assignment]
        self.local_batch_count = len(distributed.get_local_indices(micro_batch_count))
        self.loss_weight = distributed.get_world_size() / micro_batch_count  # DDP divides by the world size
        self.scaler = scaler

    def accumulate_gradients(self, batches: Iterator[MicroBatch]) -> list[dict[str, Tensor]]:
        """Consume this rank's micro-batches of one step, add the mean gradient, and return each one's loss terms."""
        terms = []
        for index, batch in enumerate(islice(batches, self.local_batch_count)):
            synchronization = nullcontext() if index == self.local_batch_count - 1 else self.skip_all_reduce()
            with translate_out_of_memory(OUT_OF_MEMORY_REMEDIES[batch.kind]), synchronization:
                terms.append(self._run_backward(batch))
        if self.local_batch_count == 0:
            self._run_backward(None)
        return terms

    def _run_backward(self, batch: MicroBatch | None) -> dict[str, Tensor]:
        terms = self.module(batch)
        self.scaler.scale(self.loss_weight * torch.stack(list(terms.values())).sum()).backward()
        return {name: term.detach() for name, term in terms.items()}
