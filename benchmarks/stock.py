"""Stock detectron2 as its model zoo configures it: the baseline for training and prediction. On a GPU it has AMP."""

from collections.abc import Callable
from pathlib import Path

import detectron2
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data import DatasetMapper, build_detection_test_loader, build_detection_train_loader
from detectron2.engine import AMPTrainer, SimpleTrainer
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.structures import BoxMode
from detectron2.utils.events import EventStorage
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from benchmarks.workload import CLASSES, IMAGES, LEARNING_RATE, scale_activations
from ovd_model.data.training_set import TrainingSet

for manager in (g_pathmgr, PathManager):
    manager.set_logging(False)  # iopath would print a traceback for want of a telemetry module
CONFIGS = Path(detectron2.__file__).with_name("model_zoo") / "configs/COCO-Detection"


class BoxPredictor(torch.nn.Module):
    """ovd's classifier and box regressor, in place of detectron2's output layers."""

    def __init__(self, classifier: torch.nn.Module, box_regressor: torch.nn.Module) -> None:
        super().__init__()
        self.cls_score = classifier
        self.bbox_pred = box_regressor

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.cls_score(x), self.bbox_pred(x)


def get_name(device: torch.device) -> str:
    return "stock detectron2" + " with AMP" * (device.type == "cuda")


def create_config(kind: str, device: torch.device) -> CfgNode:
    config = get_cfg()
    config.merge_from_file(CONFIGS / f"faster_rcnn_R_50_{kind.upper()}_1x.yaml")
    config.MODEL.DEVICE = str(device)
    config.MODEL.ROI_HEADS.NUM_CLASSES = CLASSES
    config.INPUT.MIN_SIZE_TRAIN = (800,)
    config.SOLVER.IMS_PER_BATCH = IMAGES
    config.SOLVER.BASE_LR = LEARNING_RATE
    return config


def build_stock_model(config: CfgNode) -> torch.nn.Module:
    torch.manual_seed(0)
    return scale_activations(build_model(config))


def convert_to_records(data: TrainingSet) -> list[dict]:
    def get_annotations(image: int) -> list[dict]:
        boxes, classes = (column.tolist() for column in data.ground_truth[image])
        pairs = zip(boxes, classes, strict=True)
        return [{"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": label} for box, label in pairs]

    return [
        {
            "file_name": str(p.root / p.image),
            "height": p.height,
            "width": p.width,
            "annotations": get_annotations(index),
        }
        for index, p in enumerate(data.images)
    ]


def create_training_step(kind: str, data: TrainingSet, device: torch.device) -> Callable[[], None]:
    """Each call is a step of detectron2's own trainer."""
    config = create_config(kind, device)
    detector = build_stock_model(config)
    loader = build_detection_train_loader(config, dataset=convert_to_records(data), sampler=None)
    trainer = (AMPTrainer if device.type == "cuda" else SimpleTrainer)(
        detector, loader, build_optimizer(config, detector)
    )

    def run_step() -> None:
        with EventStorage():
            trainer.run_step()

    return run_step


def create_prediction_step(kind: str, data: TrainingSet, device: torch.device, *, batch: int) -> Callable[[], None]:
    """Each call finds the objects in `batch` more images, one at a time as detectron2's evaluation does."""
    config = create_config(kind, device)
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 1 / (CLASSES + 1)  # so that random weights have detections to sort
    options = {"mapper": DatasetMapper(config, is_train=False), "num_workers": config.DATALOADER.NUM_WORKERS}
    detector = build_stock_model(config).eval()
    inputs = iter(build_detection_test_loader(convert_to_records(data) * 1000, **options))

    @torch.no_grad()
    def run_step() -> None:
        with torch.autocast("cuda", enabled=device.type == "cuda"):
            for _ in range(batch):
                detector(next(inputs))[0]["instances"].to("cpu")

    return run_step
