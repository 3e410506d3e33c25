"""Replaces a trained model's classes with any others."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.teachers.names import embed_names
from ovd.pipeline.vocabulary.normalization import normalize_class_name
from ovd_model.serialization.model_directory import SavedModel

type Classes = Sequence[str] | Mapping[str, Sequence[str] | None]  # names, or each with its synonyms


def replace_vocabulary(model: SavedModel, classes: Classes | None, clip_file: Path | None) -> SavedModel:
    """Return `model` with `classes`, or unchanged for None.

    A class that the model has keeps its embedding, role and threshold, so only new names and names with synonyms load a
    text encoder. That needs `clip_file` if the model was trained with a local CLIP.
    """
    if classes is None:
        return model
    if isinstance(classes, str) or not classes:
        raise InputError("Give the classes as a list of at least one name.")
    synonyms = {name: (classes[name] or []) if isinstance(classes, Mapping) else [] for name in classes}
    known_roles = {normalize_class_name(name): role for name, role in model.config.classes.items()}
    known_embeddings = dict(zip(map(normalize_class_name, model.config.classes), model.text_embeddings, strict=True))
    new_classes = {
        name: names for name, names in synonyms.items() if names or normalize_class_name(name) not in known_roles
    }
    embeddings = {name: known_embeddings[normalize_class_name(name)] for name in synonyms if name not in new_classes}
    if new_classes:
        embeddings |= zip(new_classes, F.normalize(embed_names(model.config.text, new_classes, clip_file)), strict=True)
    roles = {name: known_roles.get(normalize_class_name(name), "novel") for name in synonyms}
    return model.replace_classes(roles, torch.stack([embeddings[name] for name in synonyms]))
