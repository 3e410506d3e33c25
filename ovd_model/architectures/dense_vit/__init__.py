"""A vision transformer that predicts a box and class logits at each patch, initialized from OWL-ViT."""

from ovd_model.architectures.dense_vit.config import DenseVitConfig, create_config
from ovd_model.architectures.dense_vit.export import trace_detections
from ovd_model.architectures.dense_vit.kernels import apply_kernels, attach_feature_store
from ovd_model.architectures.dense_vit.model import DenseVit
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer, create_resizer
from ovd_model.architectures.dense_vit.pretrained import load_pretrained
from ovd_model.core.registry import Architecture

ARCHITECTURE = Architecture(
    config_type=DenseVitConfig,
    create_config=create_config,
    build_detector=DenseVit,
    load_pretrained=load_pretrained,
    resizer_type=PatchGridResizer,
    create_resizer=create_resizer,
    apply_kernels=apply_kernels,
    attach_feature_store=attach_feature_store,
    trace_detections=trace_detections,
)
