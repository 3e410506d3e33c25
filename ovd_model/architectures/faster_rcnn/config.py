"""The hyperparameters of a Faster R-CNN. `model.json` stores these fields by name."""

from dataclasses import dataclass

from ovd.pipeline.config.schema import Model


@dataclass(frozen=True, kw_only=True)
class ResNetConvention:
    """What a file of ResNet weights assumes. Pixels are RGB, from 0 to 255."""

    stride_in_1x1: bool
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]


MSRA = ResNetConvention(stride_in_1x1=True, pixel_mean=(123.675, 116.28, 103.53), pixel_std=(1.0, 1.0, 1.0))
TORCHVISION = ResNetConvention(stride_in_1x1=False, pixel_mean=MSRA.pixel_mean, pixel_std=(58.395, 57.12, 57.375))


@dataclass(frozen=True, kw_only=True)
class FpnConfig:
    first_level: int
    channels: int
    head_width: int


@dataclass(frozen=True, kw_only=True)
class FasterRcnnConfig:
    depth: int
    convention: ResNetConvention
    fpn: FpnConfig | None  # None is Faster R-CNN C4
    anchor_sizes: tuple[int, ...]  # pixels
    rpn_train: tuple[int, int]  # proposals before and after NMS
    rpn_test: tuple[int, int]
    rois: int  # sampled from each image in training
    box_voting: bool = False
    logit_bias: float | None = None  # the initial value of a learnable bias; OC-OVD has none on COCO
    mask_channels: int = 0  # 0 omits the mask head


def create_config(settings: Model, start_config: FasterRcnnConfig | None = None) -> FasterRcnnConfig:
    """Return the config for `settings`, the `model` block.

    The ResNet convention is that of `start_config`, the config of the model that training continues from, or
    torchvision's if it is None.
    """
    return FasterRcnnConfig(
        depth=settings.depth,
        convention=start_config.convention if start_config else TORCHVISION,
        fpn=FpnConfig(**settings.fpn.model_dump()) if settings.kind == "fpn" else None,
        anchor_sizes=tuple(settings.anchor_sizes),
        rpn_train=settings.rpn_train,
        rpn_test=settings.rpn_test,
        rois=settings.rois,
        box_voting=settings.box_voting,
        logit_bias=settings.logit_bias,
        mask_channels=settings.fpn.channels if settings.masks else 0,
    )


def get_score_threshold(config: FasterRcnnConfig) -> float:
    """Return the papers' evaluation threshold: LVIS's if `config` has a `logit_bias`, and otherwise COCO's."""
    return 0.05 if config.logit_bias is None else 0.0001
