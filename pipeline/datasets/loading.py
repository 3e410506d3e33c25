"""The project's data, read as its settings say."""

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.datasets import demo
from ovd.pipeline.datasets.reading import read_dataset
from ovd.pipeline.datasets.records import Dataset
from ovd.pipeline.datasets.tabulation import Manifest, build_manifest
from ovd.pipeline.runtime import layout


def load_project_data(settings: Settings) -> tuple[Dataset, Manifest]:
    """Return the data set at `settings.paths.data` and its manifest, read with the `ingest` section of `settings`.

    The demo's scenes are drawn first if need be. Errors in the data are raised as an `InputError`.
    """
    root = layout.get_image_root(settings.paths.data)
    config = settings.ingest
    if settings.paths.data in layout.DEMO_DATA:
        demo.draw_dataset(root, train_scenes=config.demo_scenes[0], val_scenes=config.demo_scenes[1])
    dataset = read_dataset(root, config, with_masks=settings.model.masks)
    manifest = build_manifest(dataset, config, novel_tags=settings.benchmark != "c-ovd")
    dataset.problems.raise_errors(root)
    return dataset, manifest
