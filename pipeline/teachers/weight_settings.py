"""The pretrained weights that the settings name."""

from pathlib import Path

from ovd.pipeline.config.model_kinds import MODEL_KINDS
from ovd.pipeline.config.proposer_files import IMPORTED
from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.storage import shards
from ovd.pipeline.teachers import proposers

MSRA_URL = "https://dl.fbaipublicfiles.com/detectron2/ImageNetPretrained/MSRA/R-50.pkl"


def _resolve_file(path: Path | None) -> Path | None:
    return layout.resolve_in_project(path) if path else None


def get_backbone_weights(settings: Settings) -> Weights:
    """Return the backbone weights that `model.weights` and `paths.backbone` name in `settings`.

    Their `file` is None if the model kind uses no backbone weights or `paths.start` is set.
    """
    where = f"the ResNet's weights (the paper's are at {MSRA_URL})"
    needed = MODEL_KINDS[settings.model.kind].uses_backbone_weights and settings.paths.start is None
    file = _resolve_file(settings.paths.backbone) if needed else None
    return Weights(settings.model.weights, file, "model.weights", "paths.backbone", where)


def get_start_weights(settings: Settings) -> Weights:
    """Return the weights of the earlier model that `train_base.start` and `paths.start` name in `settings`.

    Raise `InputError` if `paths.start` is inside `layout.MODELS`, or is null while `train_base.start` is set.
    """
    directory = _resolve_file(settings.paths.start)
    if directory and directory.resolve().is_relative_to(layout.resolve_in_project(layout.MODELS).resolve()):
        raise InputError(
            f"paths.start: training overwrites {settings.paths.start}. Copy it elsewhere, and name the copy."
        )
    if not directory and settings.train_base.start:
        raise InputError("train_base.start is set, but paths.start is null. Set both or neither.")
    file = directory and directory / "weights.safetensors"
    return Weights(settings.train_base.start, file, "train_base.start", "paths.start", "the earlier model")


def get_clip_weights(settings: Settings) -> Weights:
    """Return the CLIP weights that `clip.weights` and `paths.clip` name in `settings`."""
    return Weights(settings.clip.weights, _resolve_file(settings.paths.clip), "clip.weights", "paths.clip")


def get_proposer_weights(settings: Settings) -> Weights:
    """Return the proposer weights that `propose.weights` and `paths.proposer` name in `settings`.

    For an import, the file is the index of its proposals, which holds every shard's checksum.
    Raise `InputError` if the proposer requires a file and `paths.proposer` is null.
    """
    name = settings.propose.proposer
    file = _resolve_file(settings.paths.proposer)
    where: str | None
    if name == IMPORTED:
        where = "the import with `dvc pull` or `ovd import proposals`"
        file = file and file / "proposals" / shards.INDEX
    else:
        where = getattr(proposers.import_proposer(name), "CHECKPOINT", None)
    if where and not file:
        raise InputError(f"propose.proposer is {name}, but paths.proposer is null. Get {where}, and name it there.")
    return Weights(settings.propose.weights, file, "propose.weights", "paths.proposer", where or "it")
