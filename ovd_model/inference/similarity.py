"""The similarity between sampled regions, for CLIP and for a detector, as in OC-OVD's Figure 2.

The regions are stored teacher boxes of training images, so no teacher runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes
from torch import Tensor

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.storage.region_reader import RegionReader
from ovd_model.core.detector import Detector
from ovd_model.core.resizing import Resizer

MAX_IMAGES = 300
CLASSES_PER_ROLE = 4
REGIONS_PER_CLASS = 5


class Region(NamedTuple):
    label: str  # the class name nearest to CLIP's embedding
    score: float  # the cosine to that name
    image: ImageInfo
    box: Tensor  # [4], in the image's original pixels
    embedding: Tensor  # [D], CLIP's


def sample_regions(
    images: Sequence[ImageInfo], reader: RegionReader, class_roles: dict[str, str], text_embeddings: Tensor
) -> list[Region]:
    """Return CLIP's most confident examples of a few novel classes, then of a few base classes.

    Args:
        images: training images, of which at most `MAX_IMAGES` are read, evenly spaced.
        reader: provides each image's teacher boxes, in original pixels, and their CLIP embeddings.
        class_roles: the role of each class, by name.
        text_embeddings: [C, D] unit rows, in the order of `class_roles`.

    Returns:
        Up to `REGIONS_PER_CLASS` consecutive regions for each of up to `CLASSES_PER_ROLE` classes per role.
    """
    names = list(class_roles)
    regions_by_class: dict[str, list[Region]] = {name: [] for name in names}
    for image in images[:: len(images) // MAX_IMAGES + 1]:
        for box, embedding in zip(*map(torch.tensor, reader[image.image]), strict=True):
            score, nearest = (text_embeddings @ F.normalize(embedding, dim=0)).max(dim=0)
            regions_by_class[names[nearest]].append(Region(names[nearest], score.item(), image, box, embedding))
    groups = [
        sorted(regions, key=lambda region: -region.score)[:REGIONS_PER_CLASS]
        for regions in regions_by_class.values()
        if regions
    ]
    groups.sort(key=lambda group: -sum(region.score for region in group))
    groups_by_role = ([group for group in groups if class_roles[group[0].label] == role] for role in ("novel", "base"))
    return [region for role_groups in groups_by_role for group in role_groups[:CLASSES_PER_ROLE] for region in group]


@torch.inference_mode()
def embed_sampled_regions(detector: Detector, regions: Sequence[Region], resizer: Resizer) -> list[Tensor]:
    """Return the [D] embedding that `detector` classifies, on the CPU, for each of `regions`.

    Each image is resized with `resizer`, and the region's box is scaled from original to resized pixels.
    """
    embeddings = []
    for region in regions:
        pixels = resizer(region.image.open())
        boxes = Boxes(region.box[None].to(detector.device, copy=True))
        boxes.scale(pixels.shape[2] / region.image.width, pixels.shape[1] / region.image.height)
        embeddings.append(detector.embed_regions(detector.extract_features([pixels]), [boxes.tensor])[0].cpu())
    return embeddings


def compute_cosine_matrix(embeddings: Sequence[Tensor]) -> Tensor:
    """Return the [N, N] cosines between N embeddings."""
    unit_embeddings = F.normalize(torch.stack(list(embeddings)), dim=1)
    return unit_embeddings @ unit_embeddings.T
