"""The scores from which a teacher's box counts. Readers apply them, so a new threshold reruns no teacher."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CONFIDENT_WEIGHT = 0.5  # a box of at least this weight also counts in losses that have no box weights
WEIGHT_FIELD = pa.field("weight", pa.float32())
# (min_score, full_score). OWL-ViT's were chosen on training images, and MAVL's is OC-OVD's threshold.
BY_TEACHER = {"owlvit": (0.02, 0.4), "mavl": (0.95, 0.95)}
OTHER_TEACHERS = (0.3, 1.0)


@dataclass(frozen=True)
class Thresholds:
    """Maps a teacher's scores to box weights.

    Attributes:
        min_score: A box must score above this.
        full_score: A box has the weight `score / full_score`, up to 1.
        per_class: For single classes, in place of both: a box above this score counts and is confident.
    """

    min_score: float
    full_score: float
    per_class: Mapping[str, float] = field(default_factory=dict)

    @property
    def lowest_score(self) -> float:
        """No box at or below this score counts, in any class."""
        return min([self.min_score, *self.per_class.values()])

    @property
    def confident_score(self) -> float:
        """The score from which a box is confident, in a class that is not in `per_class`."""
        return max(self.min_score, CONFIDENT_WEIGHT * self.full_score)

    @property
    def lowest_confident_score(self) -> float:
        """No box below this score has a confident weight, in any class."""
        return min([self.confident_score, *self.per_class.values()])

    def compute_weights(self, boxes: pa.Table) -> np.ndarray:
        """Return [N] weights in [0, 1] for `boxes`, N rows with `label` and `score`. Weight 0 excludes a box."""
        class_names = pa.array(list(self.per_class), pa.string())
        indices = pc.index_in(boxes["label"], class_names).fill_null(-1).to_numpy()  # -1 selects the appended default
        class_thresholds = np.array(list(self.per_class.values()))
        min_scores = np.append(class_thresholds, self.min_score)[indices]
        full_scores = np.append(class_thresholds / CONFIDENT_WEIGHT, self.full_score)[indices]
        scores = boxes["score"].to_numpy()
        return np.where(scores > min_scores, np.minimum(scores / full_scores.clip(1e-9, 1), 1), 0)
