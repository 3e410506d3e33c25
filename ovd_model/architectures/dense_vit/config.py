"""The hyperparameters of a dense ViT detector. `model.json` stores these fields by name."""

from dataclasses import dataclass

from ovd.pipeline.config.schema import Model

PATCH_SIZE = 32  # pixels
GRID_SIZE = 24  # patches along a side of the position embedding grid


@dataclass(frozen=True, kw_only=True)
class DenseVitConfig:
    """The defaults are the sizes of OWL-ViT B/32."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    rpn_train: tuple[int, int]  # the smaller is the number of patches, by objectness, that are classified
    rpn_test: tuple[int, int]
    rois: int  # patches sampled from each image by the sampled criterion and the mask loss
    box_voting: bool = False
    mask_channels: int = 0  # 0 omits the mask head


def create_config(settings: Model, start_config: DenseVitConfig | None = None) -> DenseVitConfig:
    """Return the config for `settings`, the `model` section of `params.yaml`. `start_config` is ignored."""
    return DenseVitConfig(
        rpn_train=settings.rpn_train,
        rpn_test=settings.rpn_test,
        rois=settings.rois,
        box_voting=settings.box_voting,
        mask_channels=settings.fpn.channels if settings.masks else 0,
    )
