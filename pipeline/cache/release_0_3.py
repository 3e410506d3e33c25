"""The cache keys of ovd 0.3.0, so that its teacher outputs stay valid.

Such a key is the SHA-256 of the settings followed by the normalized source text of the teacher's modules. The text
comes last, so no digest of it can stand in for it: `release_0_3_sources.json.gz` holds the released text by component,
as data that is never run. Outputs of locally edited code have other keys, and are therefore never found.
"""

import gzip
import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from ovd.pipeline.cache.versions import OUTPUT_VERSIONS
from ovd.pipeline.images.decoding import convert_to_rgb, has_high_bit_depth

SOURCES_PATH = Path(__file__).with_name("release_0_3_sources.json.gz")
IMAGE_COLUMNS = ["image", "sha256", "width", "height", "upright", "id"]
DIGEST_SLICE_ROWS = 65536


def matches_release_0_3(components: Iterable[str]) -> bool:
    """Return whether all `components` of `OUTPUT_VERSIONS` still give the results that they gave in 0.3.0."""
    return all(OUTPUT_VERSIONS[component] == 1 for component in components)


def compute_release_0_3_key(key_fields: Any, sources: Iterable[str | bytes]) -> str:
    """Return the key that 0.3.0 computed for a JSON-serializable `key_fields`.

    Each of `sources` is the name of a released component, or the normalized source of a user's proposer.
    """
    digest = hashlib.sha256(json.dumps(key_fields, sort_keys=True).encode())
    for source in ("shared", *sources):
        digest.update(_load_sources()[source].encode() if isinstance(source, str) else source)
    return digest.hexdigest()


def compute_release_0_3_digest(images: pa.Table) -> str:
    """Return the content of `digests/val_images` in a 0.3.0 manifest that has the table `images`."""
    digest = hashlib.sha256()
    for start in range(0, len(images), DIGEST_SLICE_ROWS):
        rows = images.select(IMAGE_COLUMNS).slice(start, DIGEST_SLICE_ROWS)
        digest.update(json.dumps(rows.to_pydict()).encode())
    return digest.hexdigest() + "\n"


def decodes_as_in_release_0_3(path: Path) -> bool:
    """Return whether the image at `path` decodes to the same pixels as in 0.3.0.

    Of an 8-bit file only the header is read.
    """
    with Image.open(path) as image:
        if not has_high_bit_depth(image):
            return True
        released = image if image.mode == "F" else Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return released.convert("RGB").tobytes() == convert_to_rgb(image).tobytes()


@cache
def _load_sources() -> dict[str, str]:
    sources: dict[str, str] = json.loads(gzip.decompress(SOURCES_PATH.read_bytes()))
    return sources
