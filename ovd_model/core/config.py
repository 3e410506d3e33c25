"""Everything except the weights that is needed to rebuild a model. `model.json` stores it."""

from dataclasses import dataclass, field
from typing import Any

from ovd_model.core.resizing import Resizer


@dataclass(frozen=True, kw_only=True)
class GuideConfig:
    rank: int
    tau: float
    printed: bool  # whether to use the equation as the paper prints it


@dataclass(frozen=True, kw_only=True)
class CakeConfig:
    """The layers that CAKE adds to a detector."""

    clusters: tuple[str, ...]  # the class of each row of the bank
    capacity: int
    guide: GuideConfig | None


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    architecture_name: str  # see `registry.get_architecture`
    architecture: Any  # an instance of that architecture's `config_type`
    transfer: bool = False
    cake: CakeConfig | None = None
    test_size: Resizer
    tile_size: int | None = None  # in pixels; see `ovd.pipeline.images.tiling`
    classes: dict[str, str]  # the role of each class, in the order of the classifier's columns
    text: dict[str, Any]  # the provenance of the text embeddings; new names must be embedded the same way
    proposer: str | None = None  # the teacher whose boxes this model or a parent was trained on
    thresholds: dict[str, float] = field(default_factory=dict)  # by class, the score above which a detection is shown
