import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision import transforms

import osr_bench
from osr_bench.data import decoding
from osr_bench.data.decoding import Crop
from osr_bench.data.photos import measure_bit_depth
from osr_bench.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
PHOTO = Crop(8, 8, photos=True)


def reload_as_png(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return Image.open(file)


def test_exif_rotation_applies_to_photos_only():
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(
        PHOTO(reload_as_png(Image.fromarray(PIXELS), exif=exif)), np.rot90(PIXELS, -1)
    )
    np.testing.assert_array_equal(Crop(8, 8)(reload_as_png(Image.fromarray(PIXELS), exif=exif)), PIXELS)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_orientation_equals_pillows(orientation, image_format):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(file, image_format, exif=exif)
    np.testing.assert_array_equal(PHOTO(Image.open(file)), ImageOps.exif_transpose(Image.open(file)))


def test_mistyped_exif_tag_is_ignored():
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x0128, 2, 2, b"2")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    np.testing.assert_array_equal(
        PHOTO(reload_as_png(Image.fromarray(PIXELS), exif=exif)), np.rot90(PIXELS, -1)
    )


def test_any_decoding_failure_names_the_file(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(tmp_path / "corrupt.png")
    monkeypatch.setattr(Image.Image, "getexif", lambda self: struct.pack("H", "text"))
    with pytest.raises(InputError, match=r"corrupt\.png \(required argument"):
        decoding.decode(tmp_path / "corrupt.png", PHOTO)


@pytest.mark.parametrize(
    ("bit_depth", "dtype", "name"),
    [
        (8, np.uint16, "a.png"),
        (10, np.uint16, "a.png"),
        (12, np.uint16, "a.tif"),
        (16, np.uint16, "a.png"),
        (8, np.int32, "a.tif"),
        (24, np.int32, "a.tif"),
    ],
)
def test_integer_images_keep_their_contrast(tmp_path, bit_depth, dtype, name):
    Image.fromarray(PIXELS[..., 0].astype(dtype) << (bit_depth - 8)).save(tmp_path / name)
    assert measure_bit_depth(tmp_path, [name]) == bit_depth
    np.testing.assert_array_equal(decoding.decode(tmp_path / name, PHOTO), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("bit_depth", [10, 16])
def test_16_bit_color_keeps_its_contrast(bit_depth):
    def pack_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    rows = (PIXELS.astype(np.uint16) << (bit_depth - 8)).astype(">u2")
    header = b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)), b"IEND"]
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(pack_chunk, chunks))
    np.testing.assert_array_equal(PHOTO(Image.open(io.BytesIO(png))), PIXELS)


def test_job_and_its_classifier_use_one_bit_depth_for_all_images(workspace):
    rng = np.random.default_rng(0)
    for name, maximum in (("bright", 4096), ("dark", 512)):
        (workspace.root / "scans" / name).mkdir(parents=True)
        for number in range(10):
            pixels = rng.integers(maximum, size=(8, 8), dtype=np.uint16)
            Image.fromarray(pixels).save(workspace.root / "scans" / name / f"{number}.png")
    job = workspace.run("protocol=folder", "data.root=scans", "data.crop_fraction=1")
    maxima = sorted(
        np.fromfile(entry / "pixels.raw", np.uint8).max() for entry in workspace.list_entries("images")
    )
    assert maxima == [31, 255]
    Image.fromarray(np.full((8, 8), 5000, np.uint16)).save("out_of_range.png")
    out_of_range, dark = osr_bench.load(job, accept=0.5, trust="harness").predict(
        ["out_of_range.png", "scans/dark/0.png"]
    )
    assert "reach 5000, and the job's images have 12 bits" in out_of_range.error and dark.error is None


def test_negative_pixel_values_are_rejected():
    with pytest.raises(ValueError, match="negative pixel values, down to -5"):
        PHOTO(Image.fromarray(np.full((8, 8), -5, np.int32)))


def test_transparent_pixels_become_white():
    opaque = PIXELS[..., :1] > 128
    rgba = reload_as_png(Image.fromarray(np.dstack([PIXELS, 255 * opaque.astype(np.uint8)])))
    np.testing.assert_array_equal(PHOTO(rgba), np.where(opaque, PIXELS, 255))
    assert PHOTO(reload_as_png(Image.new("P", (8, 8)), transparency=0)).min() == 255


def test_keep_aspect_resizes_the_shorter_side():
    wide = Image.fromarray(np.tile(PIXELS, (2, 4, 1)))
    expected = transforms.CenterCrop(6)(transforms.Resize(8)(wide))
    np.testing.assert_array_equal(Crop(8, 6, keep_aspect=True)(wide), expected)


def test_pillow_pixel_limit_is_raised_only_while_reading(tmp_path, monkeypatch):
    path = tmp_path / "a.png"
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) << 4).save(path)
    image = Image.open(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert measure_bit_depth(tmp_path, ["a.png"]) == 12
    np.testing.assert_array_equal(
        decoding.read_images(PHOTO, [str(path), image]), [PIXELS[..., [0, 0, 0]]] * 2
    )
    assert Image.MAX_IMAGE_PIXELS == 10


def test_image_above_the_pixel_limit_is_rejected_by_its_header(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 63)
    with pytest.raises(ValueError, match="8 x 8 pixels, and the limit is 63"):
        PHOTO(reload_as_png(Image.fromarray(PIXELS)))


@given(st.integers(5, 80), st.integers(5, 80), st.sampled_from(["bilinear", "bicubic"]))
def test_shorter_side_crop_equals_torchvision(width, height, interpolation):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    resized = transforms.Resize(19, transforms.InterpolationMode(interpolation))(image)
    actual = Crop(19, 16, "shorter_side", interpolation=interpolation)(image)
    assert np.array_equal(actual, transforms.CenterCrop(16)(resized))
