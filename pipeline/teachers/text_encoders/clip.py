"""CLIP's embeddings of class names."""

from collections.abc import Sequence

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor

from ovd.pipeline.runtime.hardware import Hardware
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers.clip_model import load_clip


@torch.inference_mode()
def embed_names(
    model: str, weights: Weights, names: Sequence[str], hardware: Hardware, *, prompt: str, ensemble: bool
) -> Tensor:
    """Embed `names` with CLIP's text encoder, one by one, so that no row depends on the others in any bit.

    Args:
        model: an open_clip architecture.
        weights: an open_clip tag or a local file.
        names: the class names.
        hardware: gives the device that the model runs on.
        prompt: the text for a name, which replaces `{name}`. Its embedding is not normalized.
        ensemble: use the unit mean over CLIP's 80 ImageNet templates in place of `prompt`.

    Returns:
        [len(names), D] embeddings in fp32 on the CPU.
    """
    clip = load_clip(model, weights).to(hardware.device)
    tokenizer = open_clip.get_tokenizer(model)
    templates = open_clip.OPENAI_IMAGENET_TEMPLATES if ensemble else [lambda name: prompt.replace("{name}", name)]
    rows = []
    for name in track_progress(names, title="embed names", total=len(names), unit="names"):
        tokens = tokenizer([template(name) for template in templates])
        embeddings = clip.encode_text(tokens.to(hardware.device)).cpu()
        rows.append(F.normalize(F.normalize(embeddings, dim=1).mean(dim=0), dim=0) if ensemble else embeddings[0])
    return torch.stack(rows)
