"""Plots the similarity between regions, for CLIP and for each model, side by side."""

import textwrap
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ovd_model.inference.similarity import Region, compute_cosine_matrix

NOVEL_COLOR = "#b3261e"
MIN_REGIONS = 3


def save_similarity_plot(
    path: Path, regions: list[Region], embeddings_by_model: dict[str, list[Tensor]], class_roles: dict[str, str]
) -> None:
    """Plot a cosine matrix for CLIP and for each model. Each panel has its own scale: only patterns are comparable.

    Args:
        path: the image file to write.
        regions: N regions, grouped by label. With fewer than `MIN_REGIONS`, the image has only a message.
        embeddings_by_model: for each panel title, N [D] embeddings in the order of `regions`.
        class_roles: the role of each class, by name. Labels of novel classes are red.
    """
    figure = Figure(figsize=(13, 4.2), dpi=100, layout="constrained")
    if len(regions) < MIN_REGIONS:
        figure.suptitle("There are too few regions in CLIP's space to compare")
    else:
        figure.suptitle("Cosine between training regions, grouped by CLIP's nearest class name (novel ones in red)")
        _draw_panels(figure, regions, embeddings_by_model, class_roles)
    figure.savefig(path, metadata={"Software": None})


def _draw_panels(
    figure: Figure, regions: list[Region], embeddings_by_model: dict[str, list[Tensor]], class_roles: dict[str, str]
) -> None:
    groups = groupby(range(len(regions)), lambda index: regions[index].label)
    tick_positions = {name: np.mean(list(indices)) for name, indices in groups}
    panels = {"CLIP": [region.embedding for region in regions], **embeddings_by_model}
    pairs = np.triu_indices(len(regions), 1)
    clip_cosines = compute_cosine_matrix(panels["CLIP"]).numpy()[pairs]
    for index, (title, embeddings) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), index + 1)
        matrix = compute_cosine_matrix(embeddings).numpy()
        figure.colorbar(axes.imshow(matrix), location="bottom", shrink=0.8)
        correlation = np.corrcoef(matrix[pairs], clip_cosines)[0, 1]
        axes.set(title=f"{title}: r = {correlation:.2f} with CLIP" if index else title, xticks=[], yticks=[])
        if index == 0:
            labels = [textwrap.wrap(name, 18)[0] for name in tick_positions]
            axes.set_yticks(list(tick_positions.values()), labels, parse_math=False)
            for name, tick in zip(tick_positions, axes.get_yticklabels(), strict=True):
                tick.set_color(NOVEL_COLOR if class_roles[name] == "novel" else "black")
