"""A small Faster R-CNN, and images of colored squares to train it on."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.runtime.hardware import CPU, Hardware
from ovd_model.architectures.faster_rcnn.config import TORCHVISION, FasterRcnnConfig, FpnConfig
from ovd_model.core.config import ModelConfig
from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.core.structures import DetectionLossConfig
from ovd_model.data.loading import load_micro_batch
from ovd_model.data.sampling import BatchSource, MicroBatchSpec, sample_micro_batches
from ovd_model.data.training_set import BoxSet, TrainingSet
from ovd_model.losses.detection import DetectionLoss
from ovd_model.serialization.building import optimize_for_hardware
from ovd_model.serialization.loading import build_detector_variant

COLORS = ["red", "lime", "blue"]
TEXT = torch.randn(3, 256, generator=torch.Generator().manual_seed(0))
RESIZER = ShortestEdgeResizer(96, 128)
CPU_FP32 = Hardware(CPU, "fp32")
FPN = FasterRcnnConfig(
    depth=18,
    convention=TORCHVISION,
    fpn=FpnConfig(first_level=3, channels=32, head_width=64),
    anchor_sizes=(32, 48, 96, 128),
    rpn_train=(100, 50),
    rpn_test=(100, 20),
    rois=16,
)
C4 = replace(FPN, fpn=None, anchor_sizes=(32, 48), rois=8)
CONFIG = ModelConfig(
    architecture_name="faster_rcnn",
    architecture=FPN,
    test_size=RESIZER,
    classes=dict.fromkeys(COLORS, "base"),
    text={},
)


def build_detector(architecture=FPN, hardware=CPU_FP32, **changes):
    """`changes` are fields of `CONFIG`. With `hardware=None`, no kernels are applied."""
    torch.manual_seed(0)
    config = replace(CONFIG, architecture=architecture, **changes)
    detector = build_detector_variant(config, TEXT)
    for name, buffer in detector.named_buffers():
        if name.endswith("conv2.norm.weight"):
            buffer.fill_(0.2)  # keeps the activations of a random ResNet small
    return optimize_for_hardware(detector, config, hardware) if hardware else detector


def create_detection_loss(device="cpu", **options):
    return DetectionLoss(DetectionLossConfig(torch.ones(len(COLORS), device=device), **options))


def draw_squares(directory, count=4):
    """Two squares in each 128×96 image. They are its ground truth, teacher boxes and pseudo-boxes alike."""
    rng = np.random.default_rng(0)
    images = []
    boxes = []
    classes = []
    for index in range(count):
        image = Image.new("RGB", (128, 96), "gray")
        for left, color in ((0, index % 3), (64, (index + 1) % 3)):
            x = left + int(rng.integers(20))
            y = int(rng.integers(50))
            side = int(rng.integers(28, 44))
            ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), COLORS[color])
            boxes.append([x, y, x + side, y + side])
            classes.append(color)
        image.save(directory / f"{index}.png")
        images.append(ImageInfo(directory, f"{index}.png", "", 128, 96, True))
    ground_truth = BoxSet(np.arange(count).repeat(2), np.array(boxes, np.float32), np.array(classes))
    teacher = replace(ground_truth, labels=TEXT.numpy()[classes])
    return TrainingSet(images, ground_truth, teacher=teacher, pseudo=ground_truth)


def create_source(kind, dataset):
    return BatchSource(kind, np.arange(len(dataset.images)), 2, RESIZER)


def load_batch(kind, dataset, images=(0, 1), seed=0):
    return load_micro_batch(dataset, MicroBatchSpec(create_source(kind, dataset), list(images), seed))


def generate_batches(dataset, kinds, micro_batch_count=1, seed=0):
    sources = [create_source(kind, dataset) for kind in kinds]
    specs = sample_micro_batches(sources, dataset.images, micro_batch_count=micro_batch_count, seed=seed)
    return map(partial(load_micro_batch, dataset), specs)
