"""The report's embedded images. Boxes and labels are HTML elements on top of them."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from PIL import Image

from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.images.drawing import get_class_color
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.prefetch import prefetch
from ovd.pipeline.storage.joins import Row

CROP_MARGIN = 0.15  # a fraction of the box's long side
MIN_CROPPED_BOX_SIDE = 16  # pixels

type Box = Sequence[float]  # x1, y1, x2, y2 in the image's pixels


@dataclass(eq=False)
class Thumbnail:
    image: ImageInfo
    window: Box  # the part of the image that is shown
    long_side: int  # pixels
    data_uri: str = ""  # set by `encode_thumbnails`

    @classmethod
    def from_image(cls, image: ImageInfo, long_side: int) -> "Thumbnail":
        """Return a thumbnail of the whole `image`, to be resized to `long_side` pixels on its long side."""
        return cls(image, (0, 0, image.width, image.height), long_side)

    @classmethod
    def from_box(cls, image: ImageInfo, box: Box, long_side: int) -> "Thumbnail":
        """Return a square crop around `box`, inside `image` as far as it fits.

        `box` is (x1, y1, x2, y2) in image pixels, and `long_side` is the encoded thumbnail's side in pixels.
        """
        x1, y1, x2, y2 = box
        side = max(x2 - x1, y2 - y1, MIN_CROPPED_BOX_SIDE) * (1 + 2 * CROP_MARGIN)
        side = min(side, max(image.width, image.height))
        left = sorted((0, (x1 + x2 - side) / 2, image.width - side))[1]
        top = sorted((0, (y1 + y2 - side) / 2, image.height - side))[1]
        return cls(image, (left, top, left + side, top + side), long_side)

    def format_box_style(self, row: Row) -> str:
        """Return the CSS that positions and colors a row with `box` and `label`, clipped to the window."""
        left, top, right, bottom = self.window
        x1, x2 = (100 * min(max((x - left) / (right - left), 0), 1) for x in row["box"][::2])
        y1, y2 = (100 * min(max((y - top) / (bottom - top), 0), 1) for y in row["box"][1::2])
        color = get_class_color(row["label"])
        return f"left:{x1:.1f}%;top:{y1:.1f}%;width:{x2 - x1:.1f}%;height:{y2 - y1:.1f}%;--c:{color}"


def encode_thumbnails(thumbnails: Sequence[Thumbnail], *, max_bytes: int) -> None:
    """Set the `data_uri` of each of `thumbnails`, in order, until they total `max_bytes`. Each image is decoded once.

    A `data_uri` stays empty if the image is missing or has changed, as when a teammate pulls the results without the
    data.
    """
    thumbnails_by_image = defaultdict(list)
    for thumbnail in thumbnails:
        thumbnails_by_image[thumbnail.image].append(thumbnail)

    def encode_image(image: ImageInfo) -> list[tuple[Thumbnail, str]]:
        try:
            pixels = image.open()
        except InputError:
            return []
        return [(thumbnail, _encode_window(pixels, thumbnail)) for thumbnail in thumbnails_by_image[image]]

    data_uris = dict(chain.from_iterable(prefetch(encode_image, thumbnails_by_image)))
    total_bytes = 0
    for thumbnail in thumbnails:
        data_uri = data_uris.get(thumbnail, "")
        total_bytes += len(data_uri)
        thumbnail.data_uri = data_uri if total_bytes <= max_bytes else ""


def _encode_window(pixels: Image.Image, thumbnail: Thumbnail) -> str:
    left, top, right, bottom = map(round, thumbnail.window)
    crop = pixels.crop((left, top, right, bottom))
    scale = thumbnail.long_side / max(crop.size)
    resized = crop.resize((max(round(crop.width * scale), 1), max(round(crop.height * scale), 1)), reducing_gap=2)
    buffer = io.BytesIO()
    resized.save(buffer, "WEBP", quality=60, method=2)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
