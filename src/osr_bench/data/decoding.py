"""The deterministic part of the image pipeline: decode, resize and crop."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from osr_bench.config.hyperparameters import Interpolation
from osr_bench.data.photos import MAX_PIXELS, RAISED_PIXEL_LIMIT, convert_to_rgb, normalize_photo
from osr_bench.errors import InputError

MAX_ASPECT_RATIO = 32  # A longer image is trimmed before resizing, which bounds the memory.
_REOPEN_LOCK = threading.Lock()


class UnreadableImageError(InputError):
    """The message is the file's path and the reason."""


@dataclass(frozen=True)
class Crop:
    """Resizes an image to a square, and keeps its center.

    Args:
        resize: The side length after resizing.
        size: The side length of the result.
        keep_aspect: Whether the longer side is trimmed first. The thesis distorts the aspect ratio.
            `shorter_side` resizes that side and trims afterwards, as torchvision's transforms do.
        photos: Whether `normalize_photo` applies. ImageNet is read without it, as in the reference code.
        bit_depth: The number of bits in use in the data set's photos of over 8 bits.
        interpolation: Pillow's resampling filter.

    Examples:
        >>> Crop(resize=12, size=8)(Image.new("L", (30, 20))).shape
        (8, 8, 3)
    """

    resize: int
    size: int
    keep_aspect: bool | Literal["shorter_side"] = False
    photos: bool = False
    bit_depth: int | None = None
    interpolation: Interpolation = "bilinear"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the cropped pixels. A JPEG that is not loaded yet may be left at a reduced size."""
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"it has {image.width} x {image.height} pixels, and the limit is {MAX_PIXELS:,}")
        image = (
            normalize_photo(image, 2 * self.resize, self.bit_depth) if self.photos else convert_to_rgb(image)
        )
        resampling = Image.Resampling[self.interpolation.upper()]
        if self.keep_aspect == "shorter_side":
            limit = MAX_ASPECT_RATIO * min(image.size)
            image = image if max(image.size) <= limit else _crop_center(image, limit)
            width, height = (self.resize * length // min(image.size) for length in image.size)
            resized = image.resize((width, height), resampling)
        else:
            fit = ImageOps.fit if self.keep_aspect else Image.Image.resize
            resized = fit(image, (self.resize, self.resize), resampling)
        return np.asarray(_crop_center(resized, self.size))


def _crop_center(image: Image.Image, max_length: int) -> Image.Image:
    width, height = (min(length, max_length) for length in image.size)
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def checksum(content: bytes) -> int:
    return xxhash.xxh3_64_intdigest(content)


def compute_file_checksums(directory: Path, names: Sequence[str]) -> list[int]:
    return [checksum((directory / name).read_bytes()) for name in names]


def decode(path: Path, crop: Crop, expected_checksum: int | None = None) -> NDArray[np.uint8]:
    """Return the uint8 pixels of an image file, shape `crop.shape`. The format is detected from the content.

    Raises:
        UnreadableImageError: If it cannot be decoded, or does not have the `expected_checksum`.
    """
    content = path.read_bytes()
    if expected_checksum is not None and checksum(content) != expected_checksum:
        raise UnreadableImageError(f"{path} (it changed during this run)")
    try:
        with RAISED_PIXEL_LIMIT:
            return crop(Image.open(io.BytesIO(content)))
    except UnidentifiedImageError:
        raise UnreadableImageError(f"{path} (not an image)") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many types for a corrupt file.
        raise UnreadableImageError(f"{path} ({error})") from None


def decode_into_file(
    directory: Path, crop: Crop, pixel_file: Path, files: Sequence[tuple[int, tuple[str, int]]]
) -> list[UnreadableImageError]:
    """Write each `(row, (name, checksum))` to its row of the existing `pixel_file`. Return the failures."""
    errors = []
    with pixel_file.open("r+b") as stream:
        for row, (name, expected_checksum) in files:
            try:
                pixels = decode(directory / name, crop, expected_checksum)
            except UnreadableImageError as error:
                errors.append(error)
            else:
                stream.seek(row * pixels.nbytes)
                stream.write(pixels.data)
    return errors


def _reopen_image(image: Image.Image) -> Image.Image:
    """Return another object for a file that is not loaded yet, so that the caller's is not modified."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile or image.fp is None:
        return image
    with _REOPEN_LOCK:  # The same object may occur twice among the inputs.
        image.fp.seek(0)
        copy = Image.open(io.BytesIO(image.fp.read()))
    copy.seek(image.tell())
    return copy


def read_images(
    crop: Crop, images: Sequence[str | Image.Image]
) -> list[NDArray[np.uint8] | UnreadableImageError]:
    """Return the cropped pixels of each path or PIL image, or the error of an unreadable one."""

    def read_image(image: str | Image.Image) -> NDArray[np.uint8] | UnreadableImageError:
        try:
            if not isinstance(image, Image.Image):
                return decode(Path(image), crop)
            with RAISED_PIXEL_LIMIT:
                return crop(_reopen_image(image))
        except UnreadableImageError as error:
            return error
        except Exception as error:
            return UnreadableImageError(f"{image} ({getattr(error, 'strerror', None) or error})")

    return list(map(read_image, images))
