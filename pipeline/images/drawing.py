"""Draws labeled boxes on an image."""

import colorsys
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ovd.pipeline.images import masks
from ovd.pipeline.images.detection import Detection

MIN_LONG_SIDE = 512  # pixels
MAX_LONG_SIDE = 2048
MAX_LABEL_CHARACTERS = 40
MASK_OPACITY = 110  # of 255
JPEG_QUALITY = 88


def get_class_color(label: str) -> str:
    """Return a bright `#rrggbb` color that depends only on `label`."""
    hue = zlib.crc32(label.encode()) % 360 / 360
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in colorsys.hls_to_rgb(hue, 0.66, 0.95))


def get_drawing_name(image_name: str) -> str:
    """Return `image_name` as a JPEG file name. Another suffix stays, so that `a.png` and `a.jpg` remain distinct."""
    return image_name if image_name.lower().endswith((".jpg", ".jpeg")) else f"{image_name}.jpg"


def save_drawing(image: Image.Image, detections: Sequence[Detection], directory: Path, image_name: str) -> None:
    """Write `draw_detections(image, detections)` to `directory / get_drawing_name(image_name)`, creating parents."""
    path = directory / get_drawing_name(image_name)
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_detections(image, detections).save(path, "JPEG", quality=JPEG_QUALITY)


def draw_detections(image: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    """Return a copy of `image` with masks, boxes and labels, the highest score on top.

    Args:
        image: RGB. The copy's long side is clamped to between `MIN_LONG_SIDE` and `MAX_LONG_SIDE` pixels.
        detections: With boxes in the pixels of `image`.
    """
    scale = min(max(*image.size, MIN_LONG_SIDE), MAX_LONG_SIDE) / max(image.size)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    drawing = image.resize(size, reducing_gap=2)
    draw = ImageDraw.Draw(drawing)
    font_size = max(max(size) // 50, 12)
    ordered = sorted(detections, key=lambda detection: detection.score)
    boxes = [[scale * coordinate for coordinate in detection.box] for detection in ordered]
    for detection in ordered:
        if detection.mask:
            alpha = Image.fromarray(masks.decode_mask(detection.mask).view("uint8") * MASK_OPACITY).resize(size)
            drawing.paste(get_class_color(detection.label), mask=alpha)
    for detection, box in zip(ordered, boxes, strict=True):
        draw.rectangle(box, outline=get_class_color(detection.label), width=font_size // 6)
    for detection, (x1, y1, _, _) in zip(ordered, boxes, strict=True):
        text = f"{' '.join(detection.label.split())[:MAX_LABEL_CHARACTERS]} {detection.score:.2f}"
        text_width = draw.textlength(text, _load_font(font_size)) + 4
        text_height = 1.25 * font_size
        left = max(min(x1, drawing.width - text_width), 0)
        top = y1 - text_height if y1 >= text_height else max(y1, 0)
        draw.rectangle((left, top, left + text_width, top + text_height), fill=get_class_color(detection.label))
        draw.text((left + 2, top), text, "black", _load_font(font_size))
    return drawing


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # its font covers more scripts than Pillow's default

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
