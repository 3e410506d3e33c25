"""The interface that every architecture implements. Training, prediction and evaluation use nothing else.

N: boxes over a batch, F: region feature width, D: text embedding width, C: classes.
"""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

import torch
from detectron2.structures import Instances
from torch import Tensor, nn

from ovd.pipeline.runtime.errors import InputError
from ovd_model.core.score_thresholds import ScoreThreshold
from ovd_model.core.structures import (
    Detections,
    Features,
    ImageBatch,
    ObjectnessOutput,
    ParameterGroup,
    PreNmsProposals,
    RegionProposals,
    SampledRegions,
    Targets,
)


class Classifier(nn.Module, ABC):
    """Maps [N, F] region features to [N, C + 1] logits, whose last column is the background."""

    linear: nn.Linear  # the projection from F to D that region distillation trains
    zs_weight: Tensor  # [D, C + 1], the unit text embeddings and a zero column
    calibration: nn.Module | None  # maps the features and the cosines to logits, in place of a fixed temperature

    @abstractmethod
    def embed(self, x: Tensor) -> Tensor:
        """Map [N, F] region features `x` to the [N, D] embeddings that are compared with the text embeddings."""

    @abstractmethod
    def set_vocabulary(self, text_embeddings: Tensor) -> None:
        """Replace the classes with those of the [C, D] unnormalized `text_embeddings`."""


class ClassifierFactory(Protocol):
    """Creates the classifier that a stage asks for, plain or with weight transfer, for the project's classes."""

    def __call__(self, *, in_features: int, bias: float | None = None) -> Classifier: ...


class Detector[FeaturesT: Features](nn.Module, ABC):
    """An open-vocabulary detector. A subclass sets `classifier` and implements the four abstract methods.

    Boxes are [n, 4] tensors of (x1, y1, x2, y2) in the pixels of the input images. Boxes, scores and losses are fp32.
    """

    classifier: Classifier
    supports_parallel_batches = False  # whether a batch needs so little memory that each CPU core can run its own

    def __init__(self) -> None:
        super().__init__()
        self.compute_dtype = torch.float32  # of the backbone; kernels may lower it
        self.mask_head: nn.Module | None = None  # setting it to None skips the prediction of masks
        self.bank: nn.Module | None = None  # CAKE's feature bank
        self.objectness_guide: nn.Module | None = None  # CAKE's guide, from hidden features and logits to logits

    @property
    def device(self) -> torch.device:
        return self.classifier.zs_weight.device

    @property
    def class_count(self) -> int:
        return self.classifier.zs_weight.shape[1] - 1

    @abstractmethod
    def extract_features(self, images: ImageBatch) -> FeaturesT:
        """Run the backbone on `images`, which may be on any device."""

    @abstractmethod
    def extract_region_features(self, features: FeaturesT, boxes: list[Tensor]) -> Tensor:
        """Compute the classifier's input for arbitrary boxes.

        Args:
            features: the batch's result of `extract_features`.
            boxes: for each image, [n, 4] (x1, y1, x2, y2) in the pixels of the input image.

        Returns:
            [N, F] region features, concatenated in image order.
        """

    @abstractmethod
    def compute_losses(self, features: FeaturesT, targets: Targets) -> dict[str, Tensor]:
        """Return the scalar detection losses by name, for a box batch's `features` and `targets`.

        Training minimizes their sum.
        """

    @abstractmethod
    def predict(self, features: FeaturesT, *, score_threshold: ScoreThreshold, max_detections: int) -> list[Detections]:
        """Detect objects in each image of a batch.

        Args:
            features: the batch's result of `extract_features`.
            score_threshold: the score, from 0 to 1, that a detection must exceed; a number, or [C] by class.
            max_detections: the maximum number of detections per image.

        Returns:
            Each image's best detections by descending score, with boxes in the pixels of the input image.
        """

    def embed_regions(self, features: FeaturesT, boxes: list[Tensor]) -> Tensor:
        """Compute the region embeddings that the classifier compares with the text embeddings.

        Args:
            features: the batch's result of `extract_features`.
            boxes: for each image, [n, 4] (x1, y1, x2, y2) in the pixels of the input image.

        Returns:
            [N, D] embeddings, concatenated in image order.
        """
        return self.classifier.embed(self.extract_region_features(features, boxes))

    def set_vocabulary(self, text_embeddings: Tensor) -> None:
        """Replace the classes with those of the [C, D] unnormalized `text_embeddings`."""
        self.classifier.set_vocabulary(text_embeddings)

    def configure_finetuning(self, *, encoder_learning_rate_scale: float, layer_decay: float) -> None:
        """Receive the settings under `finetune`, before kernels are applied. By default they are ignored.

        Args:
            encoder_learning_rate_scale: multiplies the stage's `lr` for the image encoder's last block; 0 freezes it.
            layer_decay: multiplies it again for each block before that.
        """

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return the parameters to train. The optimizer freezes every parameter that is in no group."""
        return [ParameterGroup([parameter for parameter in self.parameters() if parameter.requires_grad])]


@runtime_checkable
class SupportsProposals(Protocol):
    """A detector with a class-agnostic objectness score, which CAKE and the ablations on RPN boxes need.

    Its objectness head applies `Detector.objectness_guide` if there is one. Except for `compute_objectness` and
    `extract_objectness_features`, a method returns the same result for every call with the same `features`.
    """

    eval_proposal_limits: tuple[int, int]  # proposals per image before and after NMS, in evaluation mode

    @property
    def objectness_channels(self) -> int:
        """The width of the hidden features from which objectness is predicted."""

    def compute_objectness(self, features: Features) -> ObjectnessOutput:
        """Return the objectness head's output at every location of `features`, with gradients."""

    def compute_objectness_no_grad(self, features: Features) -> ObjectnessOutput:
        """Return the objectness head's output at every location of `features`, without gradients."""

    def extract_objectness_features(self, features: Features, boxes: list[Tensor]) -> Tensor:
        """Compute the objectness head's hidden features at the location that best fits each box.

        Args:
            features: the batch's result of `Detector.extract_features`.
            boxes: for each image, [n, 4] (x1, y1, x2, y2) in the pixels of the input image.

        Returns:
            [N, objectness_channels] hidden features, concatenated in image order.
        """

    def select_pre_nms_proposals(self, features: Features) -> PreNmsProposals:
        """Return the highest-scoring proposals before NMS for each image of `features`, in input-image pixels."""

    def generate_proposals(self, features: Features) -> list[RegionProposals]:
        """Return the final proposals for each image of `features`, by descending objectness, in input-image pixels."""

    def sample_regions(self, features: Features, objects: list[Instances]) -> SampledRegions:
        """Match the proposals to the objects, and sample foreground and background among them.

        Args:
            features: the batch's result of `Detector.extract_features`.
            objects: for each image, `gt_classes` and `gt_boxes` in the pixels of the input image.

        Returns:
            Each image's sampled RoIs, and the [R, F] region features of all R of them.
        """


class SupportsDenseFeatures(Protocol):
    """A detector that classifies each location of a grid, which `finetune.distill` needs."""

    def get_dense_features(self, features: Features) -> list[Tensor]:
        """Return each image's [S, F] classifier inputs, for the S locations of its own grid in `features`."""


def require_proposals(detector: Detector, feature_name: str) -> SupportsProposals:
    """Return `detector`, or raise `InputError` if it lacks the proposals that `feature_name` needs."""
    if not isinstance(detector, SupportsProposals):
        raise InputError(f"{feature_name} needs region proposals, which {type(detector).__name__} does not generate.")
    return detector
