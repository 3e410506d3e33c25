"""The model `base` labels the training images in which classes that have ground truth are not annotated.

Most projects have nothing to relabel, so torch is imported only if the model runs.
"""

import json

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.pseudo_labels.annotation_index import AnnotationIndex, find_unannotated_images
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.storage import manifest, shards, tables

BASE_DIRECTORY = layout.MODELS / "base"


def needs_model(settings: Settings) -> bool:
    """Return whether `settings` make `base` the labeler, there is an image to relabel, and `base` has trained."""
    if not settings.uses_base_labeler or not len(find_unannotated_images(layout.MANIFEST)):
        return False
    loss_history = json.loads((BASE_DIRECTORY / "losses.json").read_bytes())
    return bool(loss_history[-1]["step"])


def run(settings: Settings) -> None:
    """Write the boxes of `base` to `layout.RELABELED`, or an empty table unless `needs_model(settings)`."""
    if not needs_model(settings):
        if not read_environment().local_rank:
            # The provenance names no model, so these bytes do not depend on `base`.
            shards.write_table(layout.RELABELED, [tables.PROPOSALS.empty_table()], {"stage": "relabel"})
        return

    from ovd.pipeline.cache.stage_key import compute_stage_key
    from ovd_model.inference.relabeling import relabel_images

    compute_stage_key("relabel", settings)  # raises if the nodes' inputs differ
    images = list(manifest.iterate_images(layout.MANIFEST, "train", layout.get_image_root(settings.paths.data)))
    unannotated_images = [images[index] for index in find_unannotated_images(layout.MANIFEST)]
    relabel_images(BASE_DIRECTORY, unannotated_images, AnnotationIndex.from_manifest(layout.MANIFEST), layout.RELABELED)
