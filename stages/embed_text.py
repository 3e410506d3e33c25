"""A text encoder embeds every class name."""

import pyarrow as pa

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.runtime import layout
from ovd.pipeline.storage import manifest, shards, tables
from ovd.pipeline.teachers.names import TEXT_ENCODERS, embed_names
from ovd.pipeline.teachers.weight_settings import get_clip_weights


def run(settings: Settings) -> None:
    """Write each class name's embedding, from the encoder `settings.embed_text.encoder`, to `layout.TEXT`."""
    classes = manifest.read_synonyms(layout.MANIFEST)
    model, revision = TEXT_ENCODERS[settings.embed_text.encoder](settings)
    provenance = {
        "stage": "embed_text",
        "model": model,
        "revision": revision,
        "recipe": settings.embed_text.model_dump(exclude={"encoder"}),
        "precision": "fp32",
    }
    embeddings = embed_names(provenance, classes, get_clip_weights(settings).file)
    shards.write_table(layout.TEXT, [pa.table([list(classes), embeddings.tolist()], schema=tables.TEXT)], provenance)
