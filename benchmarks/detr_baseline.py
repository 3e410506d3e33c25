"""The alternative to `quick`: transformers' DETR, pretrained on COCO and fine-tuned for a given time.

It gets ovd's batches, with their crops and tiles, and DETR's own optimizer settings with a cosine schedule.
"""

import math
import time
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import DetrForObjectDetection
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.kernels.pixels import normalize_images
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.prefetch import prefetch
from ovd_model.core.config import ModelConfig
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.core.structures import Detections
from ovd_model.data.loading import MicroBatch, load_micro_batch
from ovd_model.data.sampling import sample_micro_batches
from ovd_model.plans.annotations import create_box_source, read_annotations

MODEL = "facebook/detr-resnet-50"
RESIZER = ShortestEdgeResizer(576, 1024)
LEARNING_RATE = 1e-4
BACKBONE_LEARNING_RATE = 1e-5
WEIGHT_DECAY = 1e-4
MAX_GRAD_NORM = 0.1


class Detr(nn.Module):
    """Has the part of the `Detector` interface that `predict_images` uses."""

    supports_parallel_batches = False

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.hardware = select_detector_hardware()
        self.device = self.hardware.device
        self.model = DetrForObjectDetection.from_pretrained(
            MODEL, num_labels=class_count, auxiliary_loss=True, ignore_mismatched_sizes=True, dtype=torch.float32
        ).to(self.device)

    def run_model(self, images: list[Tensor], labels: list[dict[str, Tensor]] | None = None):
        size = images[0].shape[1:]  # rounding can make a batch's crops differ by a pixel
        padded = [F.pad(image, (0, size[1] - image.shape[2], 0, size[0] - image.shape[1])) for image in images]
        channels_last = [image.permute(1, 2, 0) for image in padded]
        pixels = normalize_images(channels_last, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, self.hardware)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.hardware.precision == "bf16"):
            return self.model(pixel_values=pixels.float(), labels=labels)

    def compute_loss(self, batch: MicroBatch) -> Tensor:
        labels = [
            {"class_labels": classes, "boxes": box_convert(boxes.tensor, "xyxy", "cxcywh") / _get_scale(image)}
            for image, boxes, classes in zip(batch.images, batch.truth.boxes, batch.truth.values, strict=True)
        ]
        return self.run_model(batch.images, labels).loss

    def extract_features(self, images: list[Tensor]):
        return self.run_model(images), _get_scale(images[0]).to(self.device)

    def predict(self, features, *, score_threshold: float, max_detections: int) -> list[Detections]:
        output, scale = features
        boxes = box_convert(output.pred_boxes.float(), "cxcywh", "xyxy") * scale
        scores, classes = output.logits.float().softmax(dim=2)[..., :-1].max(dim=2)
        images = map(Detections, boxes, scores, classes)
        return [image[image.scores.argsort(descending=True)[:max_detections]] for image in images]


def train_detr(settings: Settings, config: ModelConfig, *, seconds: float) -> tuple[Detr, ModelConfig]:
    """Fine-tune on the manifest's boxes for `seconds`, and return the model with `config` at DETR's image size."""
    config = replace(config, test_size=RESIZER)
    annotations = read_annotations(settings, list(config.classes))
    source = create_box_source(settings, config, annotations)
    specs = sample_micro_batches([source], annotations.dataset.images, micro_batch_count=1, seed=settings.seed)
    torch.manual_seed(settings.seed)
    detr = Detr(len(config.classes)).train()
    rates = {True: BACKBONE_LEARNING_RATE, False: LEARNING_RATE}
    groups = [
        {"params": [weight for name, weight in detr.named_parameters() if ("backbone" in name) == is_backbone]}
        | {"lr": learning_rate}
        for is_backbone, learning_rate in rates.items()
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    start = time.perf_counter()

    def get_progress() -> float:
        return (time.perf_counter() - start) / seconds

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: (1 + math.cos(math.pi * get_progress())) / 2)
    for step, batch in enumerate(prefetch(partial(load_micro_batch, annotations.dataset), specs), start=1):
        detr.compute_loss(batch.to(detr.device)).backward()
        nn.utils.clip_grad_norm_(detr.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        if get_progress() >= 1:
            print(f"DETR took {step} steps in {seconds:.0f} s", flush=True)
            break
    return detr.eval(), config


def _get_scale(image: Tensor) -> Tensor:
    return torch.tensor([image.shape[2], image.shape[1]] * 2, device=image.device)
