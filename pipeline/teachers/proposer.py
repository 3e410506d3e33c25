"""What the `propose` stage requires of a proposer."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from PIL import Image
from torch import Tensor


class Candidates(NamedTuple):
    """On the CPU, in any order, before NMS."""

    boxes: Tensor  # [N, 4] as (x1, y1, x2, y2), where the image spans 0 to 1
    scores: Tensor  # [N]


class Proposals(NamedTuple):
    """The candidates for one image."""

    objects: Candidates  # class-agnostic
    named: dict[str, Candidates]  # for each of the image's labels


class Proposer(Protocol):
    """A loaded model that gives boxes for any object, and for class names."""

    precision: str  # recorded beside its boxes

    def prepare(self, image: Image.Image) -> Any:
        """The model's input for one RGB image, usually a tensor. Runs on a decoding thread."""

    def propose(self, inputs: Sequence[Any], labels: Sequence[Sequence[str]]) -> list[Proposals]:
        """Propose boxes in one pass over each image. No text is encoded twice.

        Args:
            inputs: the result of `prepare` for each image.
            labels: the class names to query in each image.

        Returns:
            The proposals for each image, with boxes as (x1, y1, x2, y2), where the image spans 0 to 1.
        """
