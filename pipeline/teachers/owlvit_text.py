"""OWL-ViT's embeddings of text, for a detector that starts from its class head."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ovd.pipeline.teachers.proposers.owlvit import load_owlvit, load_tokenizer


@torch.inference_mode()
def embed_texts(texts: Sequence[str]) -> Tensor:
    """[len(texts), D]. One by one, so that no row depends on the others even in its last bit."""
    model = load_owlvit()
    tokenize = load_tokenizer(model)
    rows = (model.owlvit.get_text_features(torch.tensor([tokenize(text)])) for text in texts)
    return torch.cat([row.pooler_output for row in rows])
