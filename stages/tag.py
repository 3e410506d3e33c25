"""Each training image's labels: the classes that its captions name, and those that were given."""

import logging

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.storage.columns import build_table
from ovd.pipeline.storage.joins import group_by_image, iterate_rows
from ovd.pipeline.tagging.captions import MINERS, PHRASES
from ovd.pipeline.teachers.proposers.owlvit import read_everyday_names

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Write the manifest's tags and the labels that `settings.tag.mining` finds in captions to `layout.TAGS`."""
    names = manifest.read_synonyms(layout.MANIFEST)
    if settings.benchmark == "c-ovd":
        names = {name: names.get(name, []) for name in _list_base_and_everyday_names()}
    miner = MINERS[settings.tag.mining](names)
    labels = {
        (image, label)
        for image, captions in group_by_image(shards.iterate_shards(layout.MANIFEST / "captions"))
        for label in miner.find_labels(row["caption"] for row in captions)
    }
    labels |= {(row["image"], row["label"]) for row in iterate_rows(shards.iterate_shards(layout.MANIFEST / "tags"))}
    table = build_table(sorted(labels), tables.TAGS)
    shards.write_table(layout.TAGS, shards.slice_table(table), {"stage": "tag", "recipe": settings.tag.mining})
    logger.info(f"  {len(table)} labels on {len(table['image'].unique())} images")


def _list_base_and_everyday_names() -> list[str]:
    base = manifest.read_class_names(layout.MANIFEST, role="base")
    # A synonym of a base class would be trained as its negative.
    taken = {phrase for name in base for phrase in (name.lower(), *PHRASES.get(name.lower(), ()))}
    return base + [name for name in read_everyday_names() if name not in taken]
