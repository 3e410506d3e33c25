"""Proves that every image can be read and fits its labels, before any costly stage."""

import hashlib
import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError

from ovd.pipeline.datasets.records import ImageRecord
from ovd.pipeline.images.decoding import DECODING_ERRORS, ImageInfo, get_exif_orientation
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.runtime.progress import track_progress

TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
CHUNK_SIZE = 16  # files that a thread takes at once
THUMBNAIL_SIDE = 16
OVERHANG = 2  # pixels by which a box may leave the frame that it was drawn in


class ImageFile(NamedTuple):
    """The columns of an `ImageInfo` without its root, and a thumbnail."""

    path: str
    sha256: str
    width: int
    height: int
    upright: bool
    thumbnail: bytes = b""  # THUMBNAIL_SIDE² gray levels

    def to_image_info(self, root: Path) -> ImageInfo:
        """Return the `ImageInfo` of this file, whose `path` is relative to the directory `root`."""
        return ImageInfo(root, *self[:-1])


class _StoredImage(NamedTuple):
    sha256: str
    size: tuple[int, int]
    is_exif_transposed: bool
    thumbnail: bytes


def inspect_images(root: Path, groups: Iterable[Sequence[ImageRecord]]) -> dict[ImageRecord, ImageFile | str]:
    """Decode every image and check its size against its records.

    Args:
        root: The directory to which the paths of the records are relative.
        groups: The records of each source, which share a convention for EXIF rotation.

    Returns:
        Each record's file, with its size in pixels in the frame of the labels, or a message that says why it cannot
        be used.
    """
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it comes at half of the limit
    groups = list(groups)
    paths = sorted({record.path for records in groups for record in records})
    results = chain.from_iterable(prefetch(partial(_read_images, root), batched(paths, CHUNK_SIZE)))
    stored = dict(
        zip(paths, track_progress(results, title="check images", total=len(paths), unit="images"), strict=True)
    )
    files: dict[ImageRecord, ImageFile | str] = {}
    for records in groups:
        oriented_records = _find_exif_oriented_records(records, stored)
        files |= {record: _match_size(record, stored[record.path], record in oriented_records) for record in records}
    return files


def _read_images(root: Path, paths: Sequence[str]) -> list[_StoredImage | str]:
    return [_read_image(root / path) for path in paths]


def _read_image(path: Path) -> _StoredImage | str:
    try:
        file_bytes = path.read_bytes()
        with Image.open(io.BytesIO(file_bytes)) as image:
            size = image.size
            image.draft("L", (2 * THUMBNAIL_SIDE,) * 2)  # a JPEG is still read to its end, at a reduced size
            image.decodermaxblock = len(file_bytes)  # in one call, during which other threads run
            image.load()
            is_transposed = get_exif_orientation(image) in TRANSPOSING_ORIENTATIONS
            gray = image if image.mode == "L" else image.getchannel(0) if image.mode == "LAB" else image.convert("L")
            thumbnail = gray.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX).tobytes()
    except FileNotFoundError:
        return "missing"
    except UnidentifiedImageError:
        return "not an image" if file_bytes else "empty"
    except DECODING_ERRORS as error:
        return str(error)
    return _StoredImage(hashlib.sha256(file_bytes).hexdigest(), size, is_transposed, thumbnail)


def _find_exif_oriented_records(
    records: Sequence[ImageRecord], stored: Mapping[str, _StoredImage | str]
) -> set[ImageRecord]:
    """Return the records that state an image's stored size, though their boxes were drawn on it upright.

    A box that fits only one of the two frames decides for its image. If all such boxes agree, they decide for the rest.
    """
    decisions: dict[ImageRecord, bool | None] = {}
    for record in records:
        image = stored[record.path]
        if isinstance(image, _StoredImage) and image.is_exif_transposed and record.size == image.size:
            fits_stored = _fits_frame(record, *image.size)
            fits_oriented = _fits_frame(record, *image.size[::-1])
            decisions[record] = None if fits_stored == fits_oriented else fits_oriented
    default = set(decisions.values()) - {None} == {True}
    return {record for record, decision in decisions.items() if (default if decision is None else decision)}


def _fits_frame(record: ImageRecord, width: int, height: int) -> bool:
    return all(box.box[2] <= width + OVERHANG and box.box[3] <= height + OVERHANG for box in record.boxes)


def _match_size(record: ImageRecord, image: _StoredImage | str, is_exif_oriented: bool) -> ImageFile | str:
    if isinstance(image, str):
        return f"{record.path}: {image}"
    shown_size = image.size[::-1] if image.is_exif_transposed else image.size
    size = shown_size if is_exif_oriented else record.size or shown_size
    width, height = size
    if size not in (shown_size, image.size):
        return f"{record.path}: labelled at {width}×{height}, but the file is {shown_size[0]}×{shown_size[1]}"
    return ImageFile(record.path, image.sha256, width, height, size == shown_size, image.thumbnail)
