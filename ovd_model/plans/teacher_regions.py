"""The class-agnostic boxes and CLIP embeddings that distillation, CAKE and `teacher_largest` read."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.storage import shards
from ovd.pipeline.storage.region_reader import RegionReader
from ovd_model.data.training_set import StoredRegions
from ovd_model.plans.rpn_regions import embed_rpn_boxes
from ovd_model.serialization.model_directory import SavedModel


class TeacherRegions(NamedTuple):
    regions: StoredRegions
    proposer: str  # the model that drew the boxes


def read_teacher_regions(
    settings: Settings, model: SavedModel, images: Sequence[ImageInfo], temporary_directory: Path
) -> TeacherRegions:
    """Return the teacher's regions and the name of their proposer.

    Args:
        settings: `train_rkd.regions: rpn` computes a table; otherwise `data/regions` is opened.
        model: its text embeddings determine the expected CLIP model and embedding width.
        images: the training images whose regions are read.
        temporary_directory: receives the computed table.

    Raises:
        InputError: if the table is empty, or comes from another CLIP than the text embeddings of `model`.
    """
    directory = layout.REGIONS
    if settings.train_rkd.regions == "rpn":
        directory = temporary_directory
        embed_rpn_boxes(directory, settings, images)
    provenance = shards.read_provenance(directory)
    text = model.config.text
    if any(provenance[key] != text[key] for key in ("model", "revision")):
        raise InputError(
            f"The shards in {directory} come from another CLIP ({provenance['model']}, {provenance['revision']}) "
            f"than the class names' embeddings ({text['model']}, {text['revision']}). "
            f"Run `dvc repro --force embed_text embed_regions`."
        )
    reader = RegionReader(directory, boxes=settings.train_rkd.teacher_boxes, width=model.text_embeddings.shape[1])
    if not reader.names:
        raise InputError(
            f"{directory} has no class-agnostic box to distil from. Use a proposer or import that has some."
        )
    return TeacherRegions(StoredRegions(reader, images), provenance["proposer"])
