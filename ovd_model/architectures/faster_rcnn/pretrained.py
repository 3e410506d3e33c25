"""ImageNet weights for the ResNet: a timm model by name, or a local file in MSRA's or torchvision's layout."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime.errors import InputError, suggest_nearest
from ovd.pipeline.runtime.weights import translate_download_errors
from ovd.pipeline.storage import safe_pickle
from ovd.pipeline.teachers.weight_settings import get_backbone_weights
from ovd_model.architectures.faster_rcnn.config import MSRA, TORCHVISION, FasterRcnnConfig, ResNetConvention
from ovd_model.architectures.faster_rcnn.model import FasterRcnn
from ovd_model.core.registry import WeightLoader


@dataclass(frozen=True)
class ResNetWeights:
    source: str
    convention: ResNetConvention
    tensors: dict[str, Tensor]  # under detectron2's names, from `stem.` to `res5.`

    def load_into(self, detector: FasterRcnn) -> None:
        """Copy the weights into the backbone of `detector` and, for C4, its box head.

        Raises:
            InputError: if the ResNet depths differ.
        """
        if detector.config.fpn:
            targets = detector.backbone.bottom_up.state_dict()
        else:
            targets = detector.backbone.state_dict() | detector.box_head.state_dict(prefix="res5.")
        for name, target in targets.items():
            if name not in self.tensors and ".running_" in name and self.convention == MSRA:
                continue  # that file has them folded into the scale and shift
            if name not in self.tensors or self.tensors[name].shape != target.shape:
                raise InputError(f"{self.source} has no {name} of shape {list(target.shape)}. Check model.depth.")
            target.copy_(self.tensors[name])
        unused = [name for name in self.tensors if re.match(r"res\d.*weight", name) and name not in targets]
        if unused:
            raise InputError(f"{self.source} is a deeper ResNet: it has {unused[0]}. Check model.depth.")


def load_pretrained(settings: Settings, config: FasterRcnnConfig) -> tuple[FasterRcnnConfig, WeightLoader]:
    """Read the weights in `settings.paths.backbone`, or else download `settings.model.weights`.

    Returns:
        `config` with the weights' convention, and a function that copies them into a detector.
    """
    path = get_backbone_weights(settings).verify_file()
    weights = read_resnet_file(path) if path else download_timm_resnet(settings.model.weights)
    return replace(config, convention=weights.convention), weights.load_into


def download_timm_resnet(name: str) -> ResNetWeights:
    """Return the weights of the timm model `name`, such as "resnet50.a1_in1k"."""
    import timm  # takes seconds, and prediction does not need it

    known_names = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if name not in known_names:
        raise InputError(f"model.weights: timm has no '{name}'. {suggest_nearest(name, known_names)}")
    with translate_download_errors(f"timm/{name}"):
        model: Any = timm.create_model(name, pretrained=True)
    mean, std = (tuple(round(255 * value, 6) for value in model.pretrained_cfg[key]) for key in ("mean", "std"))
    convention = replace(TORCHVISION, pixel_mean=mean, pixel_std=std)
    return ResNetWeights(name, convention, _convert_torchvision_names(model.state_dict()))


def read_resnet_file(path: Path) -> ResNetWeights:
    """Return the weights at `path`: a `.pkl` in MSRA's layout, or a PyTorch or safetensors file in torchvision's."""
    try:
        if path.suffix.lower() == ".pkl":
            return ResNetWeights(str(path), MSRA, _read_msra_file(path))
        is_safetensors = path.suffix.lower() == ".safetensors"
        state = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
        return ResNetWeights(str(path), TORCHVISION, _convert_torchvision_names(state))
    except (UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a file of plain ResNet weights in MSRA's or torchvision's layout.") from None


def _read_msra_file(path: Path) -> dict[str, Tensor]:
    from detectron2.checkpoint.c2_model_loading import convert_basic_c2_names

    checkpoint = safe_pickle.load_pickle(path)
    blobs = checkpoint.get("blobs", checkpoint)
    arrays = zip(convert_basic_c2_names(list(blobs)), blobs.values(), strict=True)
    tensors = {name: torch.tensor(array) for name, array in arrays}
    tensors["stem.conv1.weight"] = tensors["stem.conv1.weight"].flip(1)  # the file expects BGR
    return tensors


def _convert_torchvision_names(state: dict[str, Tensor]) -> dict[str, Tensor]:
    def convert_name(name: str) -> str:
        name = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", name)
        name = re.sub(r"bn(\d)", r"conv\1.norm", name)
        name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
        return f"stem.{name}" if name.startswith("conv1") else name

    return {convert_name(name): tensor for name, tensor in state.items()}
