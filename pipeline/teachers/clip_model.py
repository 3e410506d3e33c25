"""Loads CLIP through open_clip, for both the region encoder and the text encoder."""

from pickle import UnpicklingError

import open_clip
from safetensors import SafetensorError

from ovd.pipeline.runtime.errors import InputError, suggest_nearest
from ovd.pipeline.runtime.weights import Weights, translate_download_errors


def load_clip(model: str, weights: Weights) -> open_clip.CLIP:
    """Return the open_clip architecture `model` in fp32 on the CPU. `weights` is an open_clip tag or a local file."""
    if model not in open_clip.list_models():
        raise InputError(f"clip.model: open_clip has no '{model}'. {suggest_nearest(model, open_clip.list_models())}")
    file = weights.verify_file()
    if file:
        try:
            return open_clip.create_model(model, pretrained=str(file)).eval()
        except (RuntimeError, UnpicklingError, SafetensorError, EOFError, LookupError):
            raise InputError(f"{file} is not a file of plain weights for CLIP {model}.") from None
    tags = open_clip.list_pretrained_tags_by_model(model)
    if weights.name not in tags:
        hint = suggest_nearest(str(weights.name), tags) if tags else "It has none: give a file as paths.clip."
        raise InputError(f"clip.weights: open_clip has no '{weights.name}' for {model}. {hint}")
    with translate_download_errors(f"CLIP {model} ({weights.name})"):
        return open_clip.create_model(model, pretrained=weights.name).eval()
