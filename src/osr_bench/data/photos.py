"""A user's image as a viewer shows it: rotated by its EXIF tag, white where transparent, and in 8 bits."""

import io
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

MAX_PIXELS = 256_000_000  # Above any phone's 200 megapixels, which Pillow's own limit would reject.
# By EXIF orientation. ImageOps.exif_transpose also rewrites the other tags, and fails on a mistyped one.
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SWAPPED_BYTE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}


class _RaisedPixelLimit:
    """Raises Pillow's global limit to `MAX_PIXELS` while any thread is inside the block."""

    def __init__(self) -> None:
        self._lock, self._thread_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._thread_count:
                self._previous = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._previous and max(self._previous, MAX_PIXELS)
            self._thread_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread_count -= 1
            if not self._thread_count:
                Image.MAX_IMAGE_PIXELS = self._previous


RAISED_PIXEL_LIMIT = _RaisedPixelLimit()


def normalize_photo(photo: Image.Image, min_size: int, bit_depth: int | None = None) -> Image.Image:
    """Return `photo` as 8-bit RGB.

    Args:
        photo: If it is a JPEG that is not loaded yet, it may be left at a reduced size.
        min_size: The side length below which a JPEG is not reduced.
        bit_depth: The number of bits that an image of over 8 bits uses. None measures it in `photo`.

    Raises:
        ValueError: If the pixels are floating-point numbers, negative, or beyond `bit_depth`.
    """
    photo.draft("RGB", (min_size, min_size))  # A JPEG decodes much faster at a fraction of its size.
    values = _read_high_depth_values(photo)
    photo.load()  # Pillow applies and removes a TIFF's orientation here.
    transposition = _TRANSPOSITIONS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
    if photo.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    if values is not None:
        photo = _reduce_to_8_bits(photo, values, bit_depth or _count_bits(values))
    if transposition is not None:
        photo = photo.transpose(transposition)
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return convert_to_rgb(photo)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")  # `convert` would copy it.


def measure_bit_depth(directory: Path, names: Sequence[str]) -> int:
    """Return the most bits that any of the files with over 8 bits uses, or 0 if there is none."""
    bit_depth = 0
    for name in names:
        # Unreadable files are reported when they are decoded.
        with suppress(Exception), RAISED_PIXEL_LIMIT, Image.open(directory / name) as image:
            if (values := _read_high_depth_values(image)) is not None:
                bit_depth = max(bit_depth, _count_bits(values))
    return bit_depth


def _count_bits(values: NDArray[np.integer]) -> int:
    return max(8, int(values.max()).bit_length())


def _read_high_depth_values(image: Image.Image) -> NDArray[np.integer] | None:
    """Return the gray or RGB values of an image with over 8 bits a channel, and None for any other."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.mode not in ("RGB", "RGBA"):
        return None
    arguments = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
    raw_mode = str(arguments[0][0])
    if raw_mode[-4:] not in _SWAPPED_BYTE_ORDER or raw_mode.startswith("LA"):
        return None
    # Pillow keeps only the high byte of 16-bit color. Reading with the other byte order gives the low one.
    assert image.fp is not None
    image.fp.seek(0)
    swapped = Image.open(io.BytesIO(image.fp.read()))
    swapped.tile = [
        tile._replace(args=(mode[:-4] + _SWAPPED_BYTE_ORDER[mode[-4:]], *rest))
        for tile, (mode, *rest) in zip(swapped.tile, arguments, strict=True)
    ]
    return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(swapped))[..., :3]


def _reduce_to_8_bits(image: Image.Image, values: NDArray[np.integer], bit_depth: int) -> Image.Image:
    if values.min() < 0:
        raise ValueError(f"it has negative pixel values, down to {values.min()}; add an offset to all images")
    if _count_bits(values) > bit_depth:
        raise ValueError(f"its pixel values reach {values.max()}, and the job's images have {bit_depth} bits")
    reduced = Image.fromarray((values >> (bit_depth - 8)).astype(np.uint8))
    if image.mode == "RGBA":
        reduced.putalpha(image.getchannel("A"))
    return reduced
