"""The teacher and the names with which `finetune.distill` keeps a fine-tuned detector's vocabulary open."""

import torch
import torch.nn.functional as F

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.teachers.names import embed_names
from ovd.pipeline.teachers.proposers.owlvit import read_everyday_names
from ovd.pipeline.vocabulary.normalization import normalize_class_name
from ovd_model.core.registry import get_architecture
from ovd_model.losses.self_distillation import SelfDistillationLoss
from ovd_model.serialization.building import build_detector, optimize_for_hardware
from ovd_model.serialization.model_directory import SavedModel


def create_self_distillation_loss(
    settings: Settings, model: SavedModel, is_class_trained: list[bool]
) -> SelfDistillationLoss:
    """Return the loss that distills the pretrained weights of the architecture of `model`.

    Its names are everyday names other than the project's, and the novel classes that no box trains. The two groups have
    equal weight.

    Args:
        settings: gives the weights, and whether the benchmark allows the novel names.
        model: the model from which training continues.
        is_class_trained: for each class of `model`, whether the detection loss trains it.
    """
    classes = model.config.classes
    project_names = {
        normalize_class_name(name) for name, role in classes.items() if settings.knows_novel_names or role == "base"
    }
    everyday_names = [name for name in read_everyday_names() if normalize_class_name(name) not in project_names]
    is_distilled = [
        settings.knows_novel_names and role != "unscored" and not is_trained
        for role, is_trained in zip(classes.values(), is_class_trained, strict=True)
    ]
    groups = [
        model.text_embeddings[is_distilled],
        F.normalize(embed_names(model.config.text, dict.fromkeys(everyday_names, ()))),
    ]

    architecture = get_architecture(model.config.architecture_name)
    assert architecture.load_pretrained
    _, load_weights = architecture.load_pretrained(settings, model.config.architecture)
    teacher = build_detector(model.config, torch.cat(groups))
    load_weights(teacher)
    optimize_for_hardware(teacher, model.config, select_detector_hardware())
    return SelfDistillationLoss(
        teacher=teacher.eval().requires_grad_(False),
        name_weights=torch.cat([torch.ones(len(group)) / len(group) for group in groups]).to(teacher.device),
        image_fraction=settings.finetune.distill,
        beta1=settings.beta1,
        beta2=settings.beta2,
    )
