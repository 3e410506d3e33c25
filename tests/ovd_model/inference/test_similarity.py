from dataclasses import replace

import numpy as np
import torch

from ovd_model.core.resizing import ShortestEdgeResizer
from ovd_model.inference import similarity
from tests import tiny_model
from tests.tiny_model import TEXT


def test_sample_regions_takes_confident_regions_of_novel_classes_first(tmp_path):
    images = tiny_model.draw_squares(tmp_path, count=7).images
    stored = {
        image.image: (np.zeros((2, 4)), (TEXT[[0, 2]] + 0.1 * index * TEXT[1]).numpy())
        for index, image in enumerate(reversed(images))
    }
    regions = similarity.sample_regions(images, stored, {"red": "base", "lime": "base", "blue": "novel"}, TEXT)
    assert [(region.label, region.image) for region in regions] == [
        (label, image) for label in ("blue", "red") for image in images[:1:-1]
    ]


def test_embed_sampled_regions_scales_boxes_with_the_image(tmp_path):
    [image] = tiny_model.draw_squares(tmp_path, count=1).images
    detector = tiny_model.build_detector()
    box = torch.tensor([8.0, 16, 56, 64])
    twice = replace(image, width=256, height=192)  # the same pixels, with boxes in other units
    regions = [similarity.Region("red", 1, *pair, TEXT[0]) for pair in ((image, box), (twice, 2 * box), (twice, box))]
    cosines = similarity.compute_cosine_matrix(
        similarity.embed_sampled_regions(detector, regions, ShortestEdgeResizer(96, 128))
    )
    assert cosines[0, 2] < 0.999 < cosines[0, 1]
