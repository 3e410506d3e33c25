"""The one image decoder, so that teachers, trainer and predictor see the same pixels."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ovd.pipeline.runtime.errors import InputError

DECODING_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ORIENTATION_METADATA_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # of `Image.info`
OUTLIER_FRACTION = 1e-4  # of the pixels at each end of the value range, such as a sensor's dead and hot pixels
MIN_RANGE_FRACTION = 0.25  # of a pixel type's nominal range; values that span less are stretched


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """A row of the manifest's image tables, with the directory that `image` is relative to."""

    root: Path
    image: str
    sha256: str
    width: int
    height: int
    upright: bool

    @property
    def image_hash(self) -> str:
        """The image hash: equal for equal files with equal orientation, whatever their paths."""
        return self.sha256 if self.upright else f"{self.sha256}-unrotated"

    def open(self) -> Image.Image:
        """Return the image as RGB, EXIF-oriented if `upright`. Raise InputError if it has changed or is unreadable."""
        return decode(self.root / self.image, apply_orientation=self.upright, sha256=self.sha256)


def decode(path: Path, *, apply_orientation: bool = True, sha256: str | None = None) -> Image.Image:
    """Return the image file at `path` as 8-bit RGB, EXIF-oriented if `apply_orientation`.

    Raises:
        InputError: If the file cannot be decoded, or `sha256` is given and differs from the file's hex digest.
    """
    try:
        file_bytes = path.read_bytes()
        if sha256 and hashlib.sha256(file_bytes).hexdigest() != sha256:
            raise InputError(f"{path} has changed since `ingest` read it. Run `dvc repro`.")
        with Image.open(io.BytesIO(file_bytes)) as image:
            image.load()
            return convert_to_rgb(apply_exif_orientation(image) if apply_orientation else image)
    except DECODING_ERRORS as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 to 8, that is still to be applied to `image`. 5 to 8 swap width and height.

    Never raises: a missing, invalid or unreadable tag gives 1.
    """
    if image.format == "TIFF":  # Pillow applies a TIFF's orientation itself, to both `size` and the pixels
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(orientation) if orientation in TRANSPOSE_BY_ORIENTATION else 1
    except Exception:  # Pillow's EXIF parser raises many exception types on malformed metadata
        return 1


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Return a transposed copy of `image` without orientation metadata, or `image` itself if its orientation is 1.

    `ImageOps.exif_transpose` serializes the other EXIF tags again, and raises if one has an unexpected type.
    """
    orientation = get_exif_orientation(image)
    if orientation == 1:
        return image
    transposed = image.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    for key in ORIENTATION_METADATA_KEYS:
        transposed.info.pop(key, None)
    return transposed


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return an 8-bit RGB copy of `image`, which may have any mode. Transparent pixels become white."""
    if has_high_bit_depth(image):
        image = Image.fromarray(_scale_to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def has_high_bit_depth(image: Image.Image) -> bool:
    """Return whether `image` has 16-bit or 32-bit pixels, integer or float. Reads no pixel."""
    return image.mode.startswith(("I", "F"))


def _scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Map [H, W] values to bytes: by their type's nominal range if they use it, and otherwise by their own range.

    The nominal range is 0 to 65535 for integers, and 0 to 1 or 0 to 255 for floats. NaN becomes black.
    """
    finite = pixels[np.isfinite(pixels)]
    if not finite.size:
        return np.zeros(pixels.shape, np.uint8)
    low, high = map(float, np.quantile(finite, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest"))
    if low == high:
        low = float(finite.min())
        high = float(finite.max())

    float_gain = 255.0 if high <= 1 else 1.0
    gain = float_gain if pixels.dtype.kind == "f" else 1 / 256
    is_in_nominal_range = low >= 0 and high * gain < 256
    if low == high or (is_in_nominal_range and (high - low) * gain >= 256 * MIN_RANGE_FRACTION):
        scaled = pixels.astype(np.float64) * gain
    else:
        scaled = np.rint((pixels.astype(np.float64) - low) * (255 / (high - low)))
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)
