"""A box batch and an image batch of `train_final` on R50-C4, with RKD, PIS and weight transfer.

The baseline does the same on detectron2's modules as OC-OVD's authors do: it pools each kind of box separately, and
on an image batch it runs the RPN, its NMS and its losses, and multiplies those by zero.
"""

from pathlib import Path

import torch
from detectron2.solver import build_optimizer
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

from benchmarks import stock, workload
from benchmarks.table import Row
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd_model.architectures.faster_rcnn.model import BOX_CODER, build_box_regressor
from ovd_model.data.loading import MicroBatch
from ovd_model.data.training_set import TrainingSet
from ovd_model.layers.criteria.sampled import compute_box_loss, compute_classification_loss
from ovd_model.layers.weight_transfer import TransferClassifier
from ovd_model.losses.pms import PseudoMaxScoreLoss, compute_pms_loss
from ovd_model.losses.rkd import RegionDistillationLoss, compute_irm_loss, compute_l1_loss

ALPHA = 0.1
BETA = 0.15
KINDS = ("box", "image")
ROUNDS = {"cpu": (2, 1), "cuda": (7, 10)}


def run(scratch: Path) -> list[Row]:
    data = workload.create_dataset(scratch)
    images = sum(workload.SIZES[kind][0] for kind in KINDS)
    baseline = "the authors' way" + ", with AMP" * (select_detector_hardware().device.type == "cuda")
    return [
        Row(
            "A mixed RKD + PIS step of R50-C4",
            baseline,
            *(workload.run_in_subprocess(f, data) / images for f in (_time_reference, _time_ovd)),
        )
    ]


def _time_ovd(data: TrainingSet) -> float:
    detector = workload.build_detector(workload.C4, transfer=True)
    losses = [workload.create_detection_loss(detector), PseudoMaxScoreLoss(ALPHA), RegionDistillationLoss(BETA, BETA)]
    options = {"rounds": ROUNDS[detector.device.type], "micro_batch_count": len(KINDS)}
    return workload.time_training_step(detector, losses, workload.generate_batches(data, KINDS), **options)


def _time_reference(data: TrainingSet) -> float:
    device = select_detector_hardware().device
    config = stock.create_config("c4", device)
    batches = workload.generate_batches(data, KINDS)
    amp = device.type == "cuda"
    model = stock.build_stock_model(config)
    classifier = TransferClassifier(torch.randn(workload.CLASSES, 512), in_features=2048)
    model.roi_heads.box_predictor = stock.BoxPredictor(classifier, build_box_regressor(2048)).to(device)
    optimizer = build_optimizer(config, model)
    scaler = torch.amp.GradScaler(enabled=amp)

    def step() -> None:
        optimizer.zero_grad()
        for _ in KINDS:
            with EventStorage(), torch.autocast("cuda", enabled=amp):
                loss = _compute_reference_loss(model, next(batches).to(device))
            scaler.scale(loss / len(KINDS)).backward()
        scaler.step(optimizer)
        scaler.update()

    return workload.time_call(step, ROUNDS[device.type])


def _compute_reference_loss(model: torch.nn.Module, batch: MicroBatch) -> Tensor:
    heads = model.roi_heads
    predictor = model.roi_heads.box_predictor
    classes = workload.CLASSES
    images = model.preprocess_image([{"image": image.contiguous()} for image in batch.images])
    features = model.backbone(images.tensor)
    is_box_batch = batch.kind == "box"
    ground_truth = zip(images.image_sizes, batch.truth.boxes, batch.truth.values, strict=True)
    rows = slice(None if is_box_batch else 0)
    targets = [Instances(size, gt_boxes=boxes[rows], gt_classes=labels[rows]) for size, boxes, labels in ground_truth]
    proposals, rpn_losses = model.proposal_generator(images, features, targets)

    def pool_boxes(boxes: list[Boxes]) -> Tensor:
        return heads._shared_roi_transform([features["res4"]], boxes).mean(dim=(2, 3))

    student = predictor.cls_score.linear(pool_boxes(batch.teacher.boxes))
    teacher = torch.cat(batch.teacher.values)
    loss = is_box_batch * sum(rpn_losses.values()) + BETA * (
        compute_l1_loss(student, teacher) + compute_irm_loss(student, teacher)
    )
    if is_box_batch:
        sampled = heads.label_and_sample_proposals(proposals, targets)
        rois = Instances.cat(sampled)
        (logits, deltas) = predictor(pool_boxes([image.proposal_boxes for image in sampled]))
        foreground = rois.gt_classes < classes
        target_deltas = BOX_CODER.get_deltas(rois.proposal_boxes.tensor[foreground], rois.gt_boxes.tensor[foreground])
        loss += compute_classification_loss(logits, rois.gt_classes, logits.new_ones(classes))
        return loss + compute_box_loss(deltas[foreground], target_deltas, len(rois))
    labels = torch.stack([torch.bincount(image_labels, minlength=classes) > 0 for image_labels in batch.pseudo.values])
    image = torch.cat([torch.full_like(image_labels, index) for index, image_labels in enumerate(batch.pseudo.values)])
    logits = predictor.cls_score(pool_boxes(batch.pseudo.boxes))
    return loss + ALPHA * compute_pms_loss(logits, image, torch.cat(batch.pseudo.values), labels)
