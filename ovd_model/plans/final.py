"""The plan of `train_final`: distillation, pseudo-labels, weight transfer, CAKE and extra losses, each optional."""

from dataclasses import replace
from pathlib import Path

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import shards
from ovd_model.core.config import ModelConfig
from ovd_model.core.registry import get_architecture
from ovd_model.data.sampling import BatchSource
from ovd_model.data.training_set import BoxSet
from ovd_model.losses.detection import DetectionLoss
from ovd_model.losses.extra import load_extra_loss
from ovd_model.losses.label_boxes import BOX_SELECTORS
from ovd_model.losses.pms import PseudoMaxScoreLoss
from ovd_model.losses.rkd import RegionDistillationLoss
from ovd_model.plans.annotations import create_box_source, create_detection_loss_config, read_annotations
from ovd_model.plans.cake import apply_guided_rpn_settings, create_cake_components
from ovd_model.plans.caption_vocabulary import use_caption_vocabulary
from ovd_model.plans.plan import TrainingPlan
from ovd_model.plans.pseudo_labels import read_dense_labels, read_pseudo_boxes, repeat_annotated_images
from ovd_model.plans.scaling import create_schedule
from ovd_model.plans.self_distillation import create_self_distillation_loss
from ovd_model.plans.supervised import create_supervised_plan
from ovd_model.plans.teacher_regions import read_teacher_regions
from ovd_model.serialization.loading import build_detector_variant
from ovd_model.serialization.model_directory import SavedModel
from ovd_model.training.forward import Loss

# Pseudo-boxes pooled from one image, as in the authors' configurations.
MAX_PSEUDO_BOXES_COCO = 32
MAX_PSEUDO_BOXES_LVIS = 128


def create_final_plan(settings: Settings, parent: SavedModel, temporary_directory: Path) -> TrainingPlan:
    """Return the plan of the model `final`.

    Args:
        settings: selects the losses and data sources. If `train_final.steps` is 0, the supervised plan is returned.
        parent: the model from which training continues. The written model has its classes.
        temporary_directory: holds the regions of `train_rkd.regions: rpn`. It must exist until the plan has run.
    """
    train_config = settings.train_final
    if not train_config.steps:
        return create_supervised_plan("final", settings, train_config, parent)
    uses_captions = settings.uses_pseudo_boxes and not settings.knows_novel_names
    model = use_caption_vocabulary(parent, settings) if uses_captions else parent
    class_names = list(model.config.classes)
    annotations = read_annotations(settings, class_names)
    images = annotations.dataset.images
    schedule = create_schedule(settings, train_config, annotations.dataset, model.config.tile_size)

    teacher = read_teacher_regions(settings, model, images, temporary_directory) if _uses_regions(settings) else None
    pseudo_boxes = read_pseudo_boxes(settings, images, class_names)
    dense_labels = read_dense_labels(settings, images, class_names)
    cake = create_cake_components(settings, model, schedule.step_count)
    if len(pseudo_boxes.boxes) or dense_labels.has_teacher_boxes:
        proposer = shards.read_provenance(layout.PROPOSALS)["model"]
    else:
        proposer = teacher.proposer if teacher else model.config.proposer

    box_source = create_box_source(
        settings,
        model.config,
        annotations,
        include_crowd_images=settings.uses_pseudo_boxes,  # as the authors' mixed stages do
        pseudo_labeled_images=dense_labels.get_labeled_images(),
        jitter=train_config.jitter,
    )
    if settings.uses_base_labeler:
        box_source = repeat_annotated_images(box_source, annotations)
    loss_config = create_detection_loss_config(settings, annotations, dense_labels.boxes.labels[:, 0].astype(int))
    distillation_losses = []
    if settings.uses_self_distillation:
        distillation_losses.append(create_self_distillation_loss(settings, model, loss_config.class_mask.tolist()))
    dataset = replace(
        dense_labels.add_to_dataset(annotations.dataset),
        teacher=teacher.regions if teacher else BoxSet(),
        pseudo=pseudo_boxes,
    )
    return TrainingPlan(
        model_name="final",
        train_config=train_config,
        schedule=schedule,
        initial_model=model,
        model_config=replace(model.config, transfer=settings.uses_transfer, cake=cake.layers, proposer=proposer),
        dataset=dataset,
        # A relabeled image has no ground truth, so each detection in it would count as a false positive.
        threshold_dataset=replace(dataset, exhaustive_mask=annotations.dataset.exhaustive_mask),
        sources=(box_source, _create_image_source(settings, model.config, pseudo_boxes)),
        losses=(
            DetectionLoss(apply_guided_rpn_settings(loss_config, settings)),
            *_create_oc_ovd_losses(settings),
            *distillation_losses,
            *cake.losses,
            *(load_extra_loss(name, weight) for name, weight in train_config.extra_losses.items()),
        ),
        step_hooks=cake.step_hooks,
        build_detector=build_detector_variant,
        finalize_model=lambda trained: trained.replace_classes(parent.config.classes, parent.text_embeddings),
    )


def _uses_regions(settings: Settings) -> bool:
    selects_largest = settings.uses_pseudo_boxes and settings.train_final.label_box == "teacher_largest"
    return settings.train_final.rkd or settings.cake.enabled or selects_largest


def _create_image_source(settings: Settings, config: ModelConfig, pseudo_boxes: BoxSet) -> BatchSource:
    """Without pseudo-boxes the source is empty, so no image batch is drawn."""
    batch = settings.train_final.image_batch
    resizer = get_architecture(config.architecture_name).create_resizer(batch.short_side, batch.long_side)
    return BatchSource("image", pseudo_boxes.get_annotated_images(), batch.images, resizer, flip=settings.batches.flip)


def _create_oc_ovd_losses(settings: Settings) -> list[Loss]:
    """L_pms comes first, so that the teacher boxes are pooled in its pass."""
    losses: list[Loss] = []
    if settings.uses_pseudo_boxes:
        max_boxes = MAX_PSEUDO_BOXES_LVIS if settings.federated_classes else MAX_PSEUDO_BOXES_COCO
        losses.append(PseudoMaxScoreLoss(settings.alpha, BOX_SELECTORS[settings.train_final.label_box], max_boxes))
    if settings.train_final.rkd:
        losses.append(RegionDistillationLoss(settings.beta1, settings.beta2))
    return losses
