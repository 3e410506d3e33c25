"""Embeds class names with the text encoder and prompt settings that a table or a detector records."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.hardware import detect_hardware
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers import owlvit_text
from ovd.pipeline.teachers.proposers import owlvit

# The model and revision for each value of `embed_text.encoder`.
TEXT_ENCODERS: dict[str, Callable[[Settings], tuple[str, str]]] = {
    "clip": lambda settings: (settings.clip.model, settings.clip.weights),
    "owlvit": lambda settings: (owlvit.MODEL, owlvit.REVISION),
}


def embed_names(
    provenance: Mapping[str, Any], classes: Mapping[str, Sequence[str]], clip_file: Path | None = None
) -> Tensor:
    """Return [C, D] text embeddings. A class with synonyms gets the mean of its names' unit vectors.

    Args:
        provenance: the text encoder's `model`, `revision` and `recipe`, as stored with a table or a detector.
        classes: the synonyms of each class name.
        clip_file: CLIP's weights, required if `revision` is a file hash.
    """
    rows = _embed_each_name(
        provenance, [name for label, others in classes.items() for name in (label, *others)], clip_file
    )
    groups = rows.split([1 + len(others) for others in classes.values()])
    return torch.stack([group[0] if len(group) == 1 else F.normalize(group, dim=1).mean(dim=0) for group in groups])


def _embed_each_name(provenance: Mapping[str, Any], names: list[str], clip_file: Path | None) -> Tensor:
    model = provenance["model"]
    revision = provenance["revision"]
    teacher_config = provenance["recipe"]
    if model == owlvit.MODEL:
        return owlvit_text.embed_texts([teacher_config["prompt"].replace("{name}", name) for name in names])
    from ovd.pipeline.teachers.text_encoders import clip  # open_clip takes seconds to import

    local = revision.startswith("sha256:")
    if local and not clip_file:
        raise InputError(f"New class names need the local CLIP file that this model was trained with ({revision}).")
    weights = Weights(revision, clip_file if local else None, "clip.weights", "paths.clip")
    return clip.embed_names(model, weights, names, detect_hardware(), **teacher_config)
