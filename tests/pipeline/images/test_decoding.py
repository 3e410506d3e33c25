import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from ovd.pipeline.images.decoding import ImageInfo, apply_exif_orientation, convert_to_rgb, decode, get_exif_orientation
from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.errors import InputError
from tests.coco_dataset import make_noise_image

SIZE = (8, 6)
ORANGE = Image.new("RGB", SIZE, (255, 102, 0))


@pytest.mark.parametrize(
    ("image", "file_format", "expected"),
    [
        (Image.new("L", SIZE, 90), "JPEG", (90, 90, 90)),
        (ORANGE.convert("P"), "PNG", (255, 102, 0)),
        (ORANGE.convert("CMYK"), "JPEG", (255, 102, 0)),
        (ORANGE, "WEBP", (255, 102, 0)),
        (Image.new("RGBA", SIZE, (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("I;16", SIZE, 0x4000), "PNG", (64, 64, 64)),
    ],
)
def test_decode_converts_every_mode_to_rgb(tmp_path, image, file_format, expected):
    image.save(tmp_path / "a.JPG", file_format)
    decoded = decode(tmp_path / "a.JPG")
    assert decoded.mode == "RGB"
    assert decoded.getpixel((4, 3)) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_decode_applies_exif_orientation(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    make_noise_image(0).save(tmp_path / "a.jpg", exif=exif)
    stored = np.array(decode(tmp_path / "a.jpg", apply_orientation=False))
    assert stored.shape == (48, 64, 3)
    assert np.array_equal(decode(tmp_path / "a.jpg"), np.rot90(stored, turns))


def test_decode_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.jpg"):
        decode(tmp_path / "gone.jpg")


def test_image_info_rejects_file_changed_after_ingest(tmp_path):
    make_noise_image(0).save(tmp_path / "a.jpg")
    image = ImageInfo(tmp_path, "a.jpg", compute_sha256(tmp_path / "a.jpg"), 64, 48, True)
    assert image.open().size == (64, 48)
    make_noise_image(1).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=r"a\.jpg has changed"):
        image.open()


@pytest.mark.parametrize(
    ("file_name", "dtype", "low", "high"),
    [
        ("12_bit.png", np.uint16, 0, 4095),
        ("8_bit.png", np.uint16, 0, 255),
        ("thermal_counts.png", np.uint16, 7600, 8100),
        ("centikelvin.tif", np.uint16, 29000, 31000),
        ("big_endian.tif", ">u2", 0, 1023),
        ("signed.tif", np.int32, -1000, 3000),
        ("32_bit.tif", np.int32, 0, 2**30),
        ("unit.tif", np.float32, 0, 1),
        ("celsius.tif", np.float32, 18.5, 37),
        ("elevation.tif", np.float32, -20, 4000),
    ],
)
def test_decode_maps_high_bit_depth_range_to_bytes(tmp_path, file_name, dtype, low, high):
    ramp = np.tile(np.linspace(0, 1, 256), (4, 1))
    Image.fromarray((low + ramp * (high - low)).astype(dtype)).save(tmp_path / file_name)
    actual = np.asarray(decode(tmp_path / file_name))[..., 0]
    assert np.abs(actual - 255 * ramp).max() <= 1.5


def test_convert_to_rgb_keeps_high_byte_of_full_range_16_bit_image():
    values = np.random.default_rng(0).integers(9000, 50000, (20, 30), np.uint16)
    assert np.array_equal(np.asarray(convert_to_rgb(Image.fromarray(values)))[..., 0], values >> 8)


def test_convert_to_rgb_ignores_dead_and_hot_pixels():
    values = np.random.default_rng(0).integers(7600, 8100, (200, 200), np.uint16)
    values[0, :2] = 0, 65535
    assert np.asarray(convert_to_rgb(Image.fromarray(values))).std() > 70


def test_convert_to_rgb_handles_non_finite_values():
    values = np.array([[np.nan, -np.inf, np.inf, 0, 1]], np.float32)
    assert np.asarray(convert_to_rgb(Image.fromarray(values)))[0, :, 0].tolist() == [0, 0, 255, 0, 255]
    assert not np.asarray(convert_to_rgb(Image.new("F", SIZE, np.nan))).any()


def test_decode_applies_orientation_beside_mistyped_tag(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    make_noise_image(0).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image, pytest.raises((TypeError, ValueError, struct.error)):
        ImageOps.exif_transpose(image)
    stored = np.array(decode(tmp_path / "a.jpg", apply_orientation=False))
    assert np.array_equal(decode(tmp_path / "a.jpg"), np.rot90(stored, -1))


@pytest.mark.parametrize("file_name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_apply_exif_orientation_matches_pillow_and_is_idempotent(tmp_path, file_name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    make_noise_image(0).save(tmp_path / file_name, exif=exif)
    with Image.open(tmp_path / file_name) as image, Image.open(tmp_path / file_name) as reference:
        actual = apply_exif_orientation(apply_exif_orientation(image))
        assert np.array_equal(actual, ImageOps.exif_transpose(reference))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_get_exif_orientation_returns_valid_value_for_random_metadata():
    generator = np.random.default_rng(0)
    for prefix in [b"", b"Exif\0\0", b"Exif\0\0II*\0"] * 20:
        image = Image.new("RGB", SIZE)
        image.info["exif"] = prefix + generator.bytes(generator.integers(40))
        assert get_exif_orientation(image) in range(1, 9)
