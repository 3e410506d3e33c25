"""A small OWL-ViT with random weights, and a dense ViT detector that starts from it."""

from dataclasses import replace

import torch
from transformers import OwlViTConfig, OwlViTForObjectDetection

from ovd_model.architectures.dense_vit.config import DenseVitConfig
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.architectures.dense_vit.pretrained import load_owlvit_weights
from ovd_model.serialization.building import optimize_for_hardware
from ovd_model.serialization.loading import build_detector_variant
from tests import tiny_model

WIDTH = 32
TEXT = tiny_model.TEXT[:, :WIDTH]
RESIZER = PatchGridResizer(12)
VIT = DenseVitConfig(width=WIDTH, depth=2, heads=2, rpn_train=(600, 600), rpn_test=(600, 600), rois=64)
CONFIG = replace(tiny_model.CONFIG, architecture_name="dense_vit", architecture=VIT, test_size=RESIZER)


def build_owlvit(depth=2):
    """Its weights are exact in fp16, and its boxes are near their patches."""
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_hidden_layers": depth, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2}
    model = OwlViTForObjectDetection(OwlViTConfig(vision_config=sizes, text_config=text, projection_dim=WIDTH))
    for name, parameter in model.named_parameters():
        std = 0.01 if "patch_embedding" in name else 0.1
        parameter.data = (std * torch.randn(parameter.shape) + ("norm" in name and "weight" in name)).half().float()
    return model.eval()


def build_detector(architecture=VIT, hardware=tiny_model.CPU_FP32):
    """With `hardware=None`, no kernels are applied."""
    state = build_owlvit(architecture.depth).state_dict()
    config = replace(CONFIG, architecture=architecture)
    detector = build_detector_variant(config, TEXT)
    load_owlvit_weights(detector, state)
    return optimize_for_hardware(detector, config, hardware) if hardware else detector
