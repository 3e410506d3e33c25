"""Draws the demo's scenes: Noto color emoji on cluttered backgrounds, as a COCO directory with captions."""

import json
import random
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from ovd.pipeline.runtime.errors import InputError

FONT_PACKAGE = "ovd_demo_font"
FONT_FILENAME = "NotoColorEmoji.ttf"
FONT_SIZE = 109  # the only size that this bitmap font has
SIDE = 224

# Most classes have several looks, and the novel ones have look-alikes, so that naming an object is hard.
# fmt: off
EMOJI = {
    "horse": "🐎🐴🎠", "sheep": "🐑🐏", "zebra": "🦓", "giraffe": "🦒", "bird": "🐦🕊🦜🦅", "rabbit": "🐇🐰",
    "dog": "🐕🐶🐩🦮", "cow": "🐄🐮🐂", "pig": "🐖🐷",
    "banana": "🍌", "apple": "🍎🍏", "pizza": "🍕", "donut": "🍩", "bread": "🍞🥖",
    "bicycle": "🚲", "car": "🚗🚘🚙🏎", "truck": "🚚🚛🛻", "train": "🚂🚆🚃🚄",
    "boat": "⛵🚤🛥🛶", "clock": "⏰🕰🕒", "guitar": "🎸",
    "cat": "🐈🐱😺😾", "elephant": "🐘🦣", "bus": "🚌🚍🚎🚐", "airplane": "✈🛩🛫🛬",
    "umbrella": "☂☔🌂⛱", "cake": "🎂🍰🧁🥮",
}
# fmt: on
STRAYS = "🌵🎈🔑🧦🎩🍄🔔🧸🪑🌻📦🥁"  # things of no class, which real images have too
MENTIONED = 0.3  # the chance that a caption names an object
MAX_OVERLAP = 0.15  # of the smaller box
OPENINGS = ("a photo of {}", "there is {} in this scene", "{} on a colourful background")


def draw_dataset(root: Path, *, train_scenes: int, val_scenes: int) -> None:
    """Write a deterministic COCO data set with captions, of JPEG images of `SIDE` x `SIDE` pixels.

    Args:
        root: receives `train/`, `val/` and `annotations/`. Boxes are (x, y, width, height) in pixels.
        train_scenes: the number of training images.
        val_scenes: the number of validation images.
    """
    sprites = _render_sprites()
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    for split, count in (("train", train_scenes), ("val", val_scenes)):
        (root / split).mkdir(exist_ok=True)
        images = []
        boxes = []
        captions = []
        for index in range(count):
            rng = random.Random(f"{split} {index}")
            scene, objects = _draw_scene(rng, sprites)
            scene.save(root / split / f"{index:05d}.jpg", quality=90)
            images.append({"id": index, "file_name": f"{index:05d}.jpg", "width": SIDE, "height": SIDE})
            boxes += [{"image_id": index, "category_id": list(EMOJI).index(n), "bbox": b} for n, b in objects]
            named = (f"{'an' if n[0] in 'aeiou' else 'a'} {n}" for n, _ in objects if rng.random() < MENTIONED)
            things = " and ".join(named) or "a jumble"
            captions.append({"image_id": index, "caption": rng.choice(OPENINGS).format(things)})
        categories = [{"id": index, "name": name} for index, name in enumerate(EMOJI)]
        _save_split(root / f"annotations/instances_{split}.json", boxes, images=images, categories=categories)
        _save_split(root / f"annotations/captions_{split}.json", captions, images=images)


def _save_split(path: Path, annotations: list[dict[str, Any]], **lists: Any) -> None:
    numbered = [{"id": index, **annotation} for index, annotation in enumerate(annotations, start=1)]
    path.write_text(json.dumps({**lists, "annotations": numbered}))


def find_font_file() -> Path | None:
    """Return the font from the package that `ovd setup` installs, or else from a conda environment's `fonts/`."""
    package_spec = find_spec(FONT_PACKAGE)
    directories = list(package_spec.submodule_search_locations or []) if package_spec else []
    directories.append(f"{sys.prefix}/fonts")
    return next(filter(Path.is_file, (Path(directory, FONT_FILENAME) for directory in directories)), None)


def _render_sprites() -> dict[str, Image.Image]:
    if not (file := find_font_file()):
        raise InputError("The demo needs the font Noto Color Emoji. Run `ovd setup`, which gets it from conda-forge.")
    font = ImageFont.truetype(file, FONT_SIZE)
    sprites = {}
    for emoji in "".join(EMOJI.values()) + STRAYS:
        sprite = Image.new("RGBA", (160, 160))
        ImageDraw.Draw(sprite).text((8, 8), emoji, font=font, embedded_color=True)
        sprites[emoji] = sprite.crop(sprite.getbbox())
    return sprites


def _draw_scene(rng: random.Random, sprites: dict[str, Image.Image]) -> tuple[Image.Image, list[tuple[str, list[int]]]]:
    """An image, and the name and (x, y, width, height) of each object in it."""
    scene = _draw_background(rng)
    objects: list[tuple[str, list[int]]] = []
    for name in rng.sample(list(EMOJI), rng.randint(2, 4)) + rng.sample(STRAYS, rng.randint(0, 2)):
        sprite = _augment_sprite(rng, sprites[rng.choice(EMOJI.get(name, name))])
        for _ in range(30):
            box = [rng.randint(0, SIDE - sprite.width), rng.randint(0, SIDE - sprite.height), *sprite.size]
            if all(_compute_overlap(box, other) <= MAX_OVERLAP for _, other in objects):
                scene.paste(sprite, (box[0], box[1]), sprite)
                objects.append((name, box))
                break
    return scene, [(name, box) for name, box in objects if name in EMOJI]


def _draw_background(rng: random.Random) -> Image.Image:
    def sample_color() -> tuple[int, ...]:
        return tuple(rng.randint(110, 245) for _ in range(3))

    corners = Image.new("RGB", (3, 3))
    corners.putdata([sample_color() for _ in range(9)])
    scene = corners.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(scene)
    for _ in range(rng.randint(2, 6)):
        pen.line([rng.randint(-40, SIDE + 40) for _ in range(4)], fill=sample_color(), width=rng.randint(2, 10))
    return scene


def _augment_sprite(rng: random.Random, sprite: Image.Image) -> Image.Image:
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    sprite = ImageEnhance.Brightness(sprite).enhance(rng.uniform(0.8, 1.15))
    sprite = sprite.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC, expand=True)
    sprite = sprite.crop(sprite.getchannel("A").point(lambda alpha: alpha > 32).getbbox())
    scale = rng.uniform(40, 96) / max(sprite.size)
    return sprite.resize((round(sprite.width * scale), round(sprite.height * scale)), Image.Resampling.LANCZOS)


def _compute_overlap(a: list[int], b: list[int]) -> float:
    width, height = (max(min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    return width * height / min(a[2] * a[3], b[2] * b[3])
