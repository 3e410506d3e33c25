"""What `ovd.pipeline.labeling` requires of a loaded teacher."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ovd.pipeline.images.decoding import ImageInfo

ANY_OBJECT = ""  # the query for class-agnostic boxes; no class has this name


@dataclass(frozen=True, slots=True)
class InferenceRequest:
    image_info: ImageInfo
    queries: list[str]


class Teacher(Protocol):
    precision: str
    cpu_batch_size: int  # images

    def prepare(self, request: InferenceRequest) -> Any:
        """Return the model's input for the image of `request`. Runs on a decoding thread."""

    def run_inference(self, requests: Sequence[InferenceRequest], inputs: Sequence[Any]) -> list[np.ndarray]:
        """Return a float32 array for each query of the `requests`, in order. `inputs` are the results of `prepare`."""
