"""Resizes model inputs to the same pixels in every version of Pillow."""

from PIL import Image

MAX_ASPECT_RATIO = 100  # above this height / width, a horizontal first pass needs too much memory


def resize_image(
    image: Image.Image,
    size: tuple[int, int],
    resample: Image.Resampling,
    box: tuple[float, float, float, float] | None = None,
) -> Image.Image:
    """Return `image.resize(size, resample, box)`, with the horizontal pass first.

    Pillow rounds and clips to 8 bits between its two passes, and since version 13 it chooses their order from the
    sizes. The other order would change stored teacher outputs and a trained model's detections.

    Args:
        image: An RGB image.
        size: The output's (width, height) in pixels.
        resample: The filter.
        box: The (left, top, right, bottom) source region in pixels; by default, the whole image.
    """
    left, top, right, bottom = box or (0, 0, *image.size)
    width, height = size
    if image.height > MAX_ASPECT_RATIO * image.width and height < image.height:
        return image.resize(size, resample, box)
    intermediate = image.resize((width, image.height), resample, (left, 0, right, image.height))
    return intermediate.resize(size, resample, (0, top, width, bottom))
