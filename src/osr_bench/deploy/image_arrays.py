"""Convert NumPy arrays and tensors to PIL images, so that they are decoded like any other image."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from osr_bench.errors import InputError
from osr_bench.utils.tensors import Array, as_tensor

CHANNEL_COUNTS = (1, 3, 4)  # Grayscale, RGB and RGBA.
RANGE_TOLERANCE = 1e-4  # Interpolation may round to just outside [0, 1].


def is_pixel_array(value: Any) -> bool:
    """Return whether `value` is a tensor, or a NumPy array of anything but paths and objects."""
    return isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind not in "OU")


def convert_to_images(array: Array) -> Iterator[Image.Image]:
    """Yield the images of an array.

    Args:
        array: One image of shape (H, W), (H, W, C) or (C, H, W), or a batch of shape (N, H, W, C) or
            (N, C, H, W). C is 1, 3 or 4. The values are uint8, or floats in [0, 1].

    Raises:
        InputError: If the shape is ambiguous or invalid, or the dtype or a value is not supported.

    Examples:
        >>> [(image.mode, image.size) for image in convert_to_images(torch.zeros(2, 3, 6, 8))]
        [('RGB', (8, 6)), ('RGB', (8, 6))]
    """
    shape = tuple(array.shape)
    if len(shape) not in (2, 3, 4) or 0 in shape[-3:]:
        raise InputError(
            "Expected an image of shape (H, W), (H, W, C) or (C, H, W), or a batch of shape (N, H, W, C) or "
            f"(N, C, H, W), got shape {shape}."
        )
    is_channels_first = len(shape) > 2 and _is_channels_first(shape)
    for image in array if len(shape) == 4 else [array]:
        pixels = _convert_to_uint8(image)
        pixels = np.moveaxis(pixels, 0, -1) if is_channels_first else pixels
        yield Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    is_first, is_last = shape[-3] in CHANNEL_COUNTS, shape[-1] in CHANNEL_COUNTS
    if is_first and is_last:
        raise InputError(
            f"The image shape {shape} is ambiguous: the channels may be first or last. Pass PIL images."
        )
    if not (is_first or is_last):
        # (N, H, W) is never a batch, because one of 3 or 4 images would be read as a single color image.
        raise InputError(
            f"Expected 1, 3 or 4 channels before or after the height and width, got shape {shape}. A batch "
            "of grayscale images needs a channel axis, as in (N, 1, H, W)."
        )
    return is_first


def _convert_to_uint8(image: Array) -> np.ndarray:
    values = as_tensor(image, torch.device("cpu"))
    if values.dtype == torch.uint8:
        return values.numpy()
    if not values.is_floating_point():
        raise InputError(f"Expected images of dtype uint8, or floats in [0, 1], got dtype {image.dtype}.")
    low, high = float(values.min()), float(values.max())
    if not -RANGE_TOLERANCE <= low <= high <= 1 + RANGE_TOLERANCE:
        raise InputError(
            f"Expected float images to have values in [0, 1], got {low:g} to {high:g}. Pass images without "
            "normalization, which the classifier applies itself. Convert values from 0 to 255 to uint8."
        )
    return (values.float() * 255).round().to(torch.uint8).numpy()
