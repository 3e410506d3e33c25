"""The pseudo-boxes that a project's settings select, for training, the report and exports.

Every selection has a boolean column `is_relabeled`: true for a box of the model `base`, and false for the teacher's.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.pseudo_labels.annotation_index import find_unannotated_images
from ovd.pipeline.pseudo_labels.base_labels import read_base_labels
from ovd.pipeline.pseudo_labels.pseudo_boxes import read_dense_labels, read_pseudo_boxes
from ovd.pipeline.pseudo_labels.thresholds import BY_TEACHER, CONFIDENT_WEIGHT, OTHER_TEACHERS, WEIGHT_FIELD, Thresholds
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError, suggest_nearest
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.storage.columns import convert_to_matrix
from ovd.pipeline.storage.overlaps import find_row_pairs
from ovd.pipeline.vocabulary.normalization import normalize_class_name

RELABELED_FIELD = pa.field("is_relabeled", pa.bool_())
IS_RELABELED = pc.field(RELABELED_FIELD.name)
IS_CONFIDENT = pc.field("weight") >= CONFIDENT_WEIGHT


def resolve_thresholds(settings: Settings) -> Thresholds:
    """Return the thresholds of `settings.train_final`, with the proposer's defaults for those that are null.

    Raises:
        InputError: If `train_final.thresholds` names a class that the manifest lacks.
    """
    train_config = settings.train_final
    class_names = {normalize_class_name(name): name for name in manifest.read_class_names(layout.MANIFEST)}
    for name in train_config.thresholds:
        if normalize_class_name(name) not in class_names:
            suggestion = suggest_nearest(name, class_names.values())
            raise InputError(f"train_final.thresholds: there is no class '{name}'. {suggestion}")
    default_min_score, default_full_score = BY_TEACHER.get(settings.propose.proposer, OTHER_TEACHERS)
    return Thresholds(
        default_min_score if train_config.min_score is None else train_config.min_score,
        train_config.full_score or default_full_score,
        {class_names[normalize_class_name(name)]: score for name, score in train_config.thresholds.items()},
    )


def needs_relabeled_table(settings: Settings) -> bool:
    """Return whether the dense labels of `settings` depend on the output of `relabel`, and so on training `base`."""
    return settings.uses_base_labeler and bool(len(find_unannotated_images(layout.MANIFEST)))


def resolve_base_thresholds(settings: Settings) -> dict[str, float]:
    """Return the threshold of each class that `base` labels: that of `settings.train_final.thresholds`, or the model's.

    The result is empty if all dense labels are the teacher's.
    """
    if not needs_relabeled_table(settings):
        return {}
    overrides = resolve_thresholds(settings).per_class
    model_thresholds = shards.read_provenance(layout.RELABELED).get("thresholds", {})
    return {name: overrides.get(name, score) for name, score in model_thresholds.items()}


def read_known_objects(dense_labels: pa.Table) -> pa.Table:
    """Return the `image` and `box` of the ground truth, and of the confident boxes of `base` among `dense_labels`."""
    gt_boxes = shards.read_table(layout.MANIFEST / "train_boxes").select(["image", "box"])
    base_boxes = dense_labels.filter(IS_RELABELED & IS_CONFIDENT).select(["image", "box"])
    return pa.concat_tables([gt_boxes, base_boxes.cast(gt_boxes.schema)])


def describe_labelers(pseudo_boxes: pa.Table) -> str:
    """Return the names of the models that drew `pseudo_boxes`, a selection of this module, to follow "labelled by"."""
    teacher: str = shards.read_provenance(layout.PROPOSALS)["model"]
    relabeled_count = len(pseudo_boxes.filter(IS_RELABELED))
    if not relabeled_count:
        return teacher
    return "the project's model base" + (f" and {teacher}" if relabeled_count < len(pseudo_boxes) else "")


def select_image_label_boxes(settings: Settings) -> pa.Table:
    """Return the boxes that `train_final.pis` trains on, at the thresholds of `settings`; see `read_pseudo_boxes`."""
    return _mark_labeler(read_pseudo_boxes(layout.DATA, resolve_thresholds(settings)), is_relabeled=False)


def select_dense_labels(settings: Settings) -> pa.Table:
    """Return the weighted boxes of `train_final.dense`, at the thresholds of `settings`, sorted by image.

    See `read_dense_labels` for the teacher's boxes, and `read_base_labels` for those of `train_final.labeler: base`.
    """
    base_thresholds = resolve_base_thresholds(settings)
    base_labels = _mark_labeler(read_base_labels(layout.DATA, base_thresholds), is_relabeled=True)
    teacher_labels = read_dense_labels(
        layout.DATA,
        resolve_thresholds(settings),
        excluded_classes=base_thresholds.keys(),
        known_objects=read_known_objects(base_labels) if settings.uses_base_labeler else None,
    )
    teacher_labels = _mark_labeler(teacher_labels, is_relabeled=False)
    if not len(base_labels):
        return teacher_labels
    return pa.concat_tables([teacher_labels, base_labels]).sort_by("image")


def select_confident_boxes(settings: Settings) -> pa.Table:
    """Return the boxes to export for correction, as rows of `tables.PROPOSALS`.

    They are the confident dense labels, with a `weight`, if `settings.train_final.dense` is set, or else the boxes of
    image-level labels.
    """
    if settings.train_final.dense:
        return select_dense_labels(settings).filter(IS_CONFIDENT)
    return select_image_label_boxes(settings)


def select_trained_boxes(settings: Settings) -> pa.Table:
    """Return each box that a loss of `settings.train_final` uses, once, as rows of `tables.PROPOSALS`.

    A further column, `weight`, is in (0, 1]. It is 1 for the boxes of image-level labels.
    """
    boxes = tables.PROPOSALS.append(WEIGHT_FIELD).append(RELABELED_FIELD).empty_table()
    if settings.uses_dense_labels:
        boxes = select_dense_labels(settings)
        if settings.detection_loss == "sampled":  # the only loss that cannot weight boxes
            boxes = boxes.filter(IS_CONFIDENT)
    if not settings.uses_pseudo_boxes:
        return boxes
    label_boxes = select_image_label_boxes(settings)
    label_boxes = label_boxes.append_column(WEIGHT_FIELD, pa.array(np.ones(len(label_boxes), np.float32)))
    dense_indices, label_indices = find_row_pairs(boxes, label_boxes, ["image", "label"])
    is_equal = (
        convert_to_matrix(boxes["box"], 4)[dense_indices] == convert_to_matrix(label_boxes["box"], 4)[label_indices]
    ).all(axis=1)
    is_unique = np.ones(len(boxes), bool)
    is_unique[dense_indices[is_equal]] = False
    dense_boxes = boxes.filter(is_unique).select(label_boxes.column_names)
    return pa.concat_tables([label_boxes, dense_boxes.cast(label_boxes.schema)])


def _mark_labeler(boxes: pa.Table, *, is_relabeled: bool) -> pa.Table:
    return boxes.append_column(RELABELED_FIELD, pa.repeat(is_relabeled, len(boxes)))
