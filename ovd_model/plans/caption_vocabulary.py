"""C-OVD: training knows the base classes and common words from the captions, but not the novel classes."""

import torch
import torch.nn.functional as F

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.pseudo_labels.selection import select_image_label_boxes
from ovd.pipeline.teachers.names import embed_names
from ovd.pipeline.teachers.weight_settings import get_clip_weights
from ovd_model.serialization.model_directory import SavedModel


def use_caption_vocabulary(model: SavedModel, settings: Settings) -> SavedModel:
    """Return `model` with the classes that it trains on: the base classes, then each word that has a pseudo-box.

    `settings` selects the pseudo-boxes and the CLIP weights that embed the words. The words get the role "unscored".
    """
    is_base = [role == "base" for role in model.config.classes.values()]
    base_names = [name for name, role in model.config.classes.items() if role == "base"]
    words = sorted(set(select_image_label_boxes(settings)["label"].unique().to_pylist()) - set(base_names))
    text_embeddings = model.text_embeddings[is_base]
    if words:
        word_embeddings = embed_names(model.config.text, {word: [] for word in words}, get_clip_weights(settings).file)
        text_embeddings = torch.cat([text_embeddings, F.normalize(word_embeddings, dim=1)])
    return model.replace_classes(dict.fromkeys(base_names, "base") | dict.fromkeys(words, "unscored"), text_embeddings)
