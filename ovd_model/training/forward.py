"""One pass of the detector over a micro-batch: the argument of every loss.

The backbone runs once. Everything else is computed when a loss first reads it, so an image batch runs no RPN.
N: boxes over the micro-batch, F: region feature width, D: embedding width.
"""

from collections.abc import Callable
from functools import cached_property

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ovd.pipeline.pseudo_labels.thresholds import CONFIDENT_WEIGHT
from ovd_model.core.detector import Detector, SupportsProposals, require_proposals
from ovd_model.core.structures import Features, ObjectnessOutput, SampledRegions
from ovd_model.data.loading import MicroBatch


class Forward:
    """Users' losses read these attributes by the names that docs/how-to/add-a-loss.md lists."""

    def __init__(self, detector: Detector, batch: MicroBatch) -> None:
        self.detector = detector
        self.batch = batch
        self.backbone_output: Features = detector.extract_features(batch.images)
        self.backbone_output.deferred_boxes = batch.teacher.get_box_tensors()

    @cached_property
    def features(self) -> dict[str, Tensor]:
        """The backbone's [B, channels, H, W] maps by name, contiguous and in fp32."""
        levels = self.backbone_output.levels
        return {name: x.to(torch.float32, memory_format=torch.contiguous_format) for name, x in levels.items()}

    def region_features(self, boxes: list[Boxes]) -> Tensor:
        """Return [N, F] for any `boxes`, given image by image."""
        tensors = [image_boxes.tensor for image_boxes in boxes]
        return self.detector.extract_region_features(self.backbone_output, tensors)

    @cached_property
    def teacher_features(self) -> Tensor:
        """[N, F] for the teacher boxes."""
        if self.backbone_output.deferred_region_features is not None:
            return self.backbone_output.deferred_region_features
        self.backbone_output.deferred_boxes = None
        return self.region_features(self.batch.teacher.boxes)

    @cached_property
    def teacher_embeddings(self) -> Tensor:
        """[N, D], CLIP's for the teacher boxes."""
        return torch.cat(self.batch.teacher.values)

    @cached_property
    def student_embeddings(self) -> Tensor:
        """[N, D], the detector's for the teacher boxes: always through `linear`, even under weight transfer."""
        return self.detector.classifier.linear(self.teacher_features)

    @cached_property
    def objects(self) -> list[Instances]:
        """`Targets.objects`: the ground-truth boxes and any dense pseudo-labels."""
        return [self._collect_objects(index) for index in range(len(self.batch.images))]

    @cached_property
    def confident_objects(self) -> list[Instances]:
        """`Targets.confident_objects`."""
        pairs = zip(self.objects, self.batch.dense.boxes, strict=True)
        return [
            objects[objects.weights >= CONFIDENT_WEIGHT] if len(dense_boxes) else objects
            for objects, dense_boxes in pairs
        ]

    @cached_property
    def proposal_generator(self) -> SupportsProposals:
        """The detector, if it generates proposals. The attributes below need it."""
        return require_proposals(self.detector, "A loss of this stage")

    @cached_property
    def scan(self) -> ObjectnessOutput:
        """The objectness head's output with gradients, which are costly."""
        return self.proposal_generator.compute_objectness(self.backbone_output)

    @property
    def survey(self) -> ObjectnessOutput:
        """The objectness head's output without gradients."""
        return self.proposal_generator.compute_objectness_no_grad(self.backbone_output)

    @cached_property
    def proposals(self) -> list[Instances]:
        """Each image's `proposal_boxes` and `objectness_logits`, best first."""
        proposals = self.proposal_generator.generate_proposals(self.backbone_output)
        pairs = zip(proposals, self.backbone_output.image_sizes, strict=True)
        return [image_proposals.to_instances(size) for image_proposals, size in pairs]

    @property
    def sampled(self) -> SampledRegions:
        return self.proposal_generator.sample_regions(self.backbone_output, self.confident_objects)

    def _collect_objects(self, image_index: int) -> Instances:
        size = self.backbone_output.image_sizes[image_index]
        gt_boxes = self.batch.truth.boxes[image_index]
        annotated = Instances(
            size,
            gt_boxes=gt_boxes,
            gt_classes=self.batch.truth.values[image_index],
            weights=gt_boxes.tensor.new_ones(len(gt_boxes)),
            gt_index=torch.arange(len(gt_boxes), device=gt_boxes.device),
        )
        dense_boxes = self.batch.dense.boxes[image_index]
        if len(dense_boxes) == 0:
            return annotated
        classes, weights = self.batch.dense.values[image_index].unbind(dim=1)
        pseudo_labels = Instances(size, gt_boxes=dense_boxes, gt_classes=classes.long(), weights=weights)
        pseudo_labels.gt_index = torch.full_like(pseudo_labels.gt_classes, -1)
        return Instances.cat([annotated, pseudo_labels[dense_boxes.nonempty()]])


# Returns weighted terms of the objective by name, or none if it does not apply to this micro-batch.
type Loss = Callable[[Forward], dict[str, Tensor]]
# Runs after each optimizer step, given its 1-based index, and returns scalars for the loss history.
type StepHook = Callable[[Detector, int], dict[str, Tensor]]
