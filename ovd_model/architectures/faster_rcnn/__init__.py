"""Faster R-CNN on a ResNet, as C4 or with an FPN, built from detectron2's modules."""

from ovd_model.architectures.faster_rcnn.config import FasterRcnnConfig, create_config, get_score_threshold
from ovd_model.architectures.faster_rcnn.export import trace_detections
from ovd_model.architectures.faster_rcnn.kernels import apply_kernels
from ovd_model.architectures.faster_rcnn.model import FasterRcnn
from ovd_model.architectures.faster_rcnn.pretrained import load_pretrained
from ovd_model.core.registry import Architecture

ARCHITECTURE = Architecture(
    config_type=FasterRcnnConfig,
    create_config=create_config,
    build_detector=FasterRcnn,
    load_pretrained=load_pretrained,
    get_score_threshold=get_score_threshold,
    apply_kernels=apply_kernels,
    trace_detections=trace_detections,
)
