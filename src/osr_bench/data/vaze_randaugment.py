"""The RandAugment of Vaze, Han, Vedaldi and Zisserman (2022), which has other operations than torchvision's.

Each operation equals Pillow's at the value low + (high - low) * magnitude / 30. As in `randaugment.py`, every
image passes through one warp, one blend, one lookup table and one cutout, of which one is not the identity.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import MAX_MAGNITUDE
from osr_bench.data.color_operations import (
    LEVEL_COUNT,
    MAX_LEVEL,
    blur_images,
    compute_equalization_tables,
    convert_to_images,
    convert_to_pixels,
)
from osr_bench.data.warping import compute_grid_terms, sample_nearest

BLENDS = ("Color", "Contrast", "Brightness", "Sharpness")
DIGIT_OPERATIONS = (
    *("AutoContrast", "Equalize", "Invert", "Posterize", "Solarize", "SolarizeAdd"),
    *BLENDS,
    *("ShearX", "ShearY", "Cutout"),
)
OPERATIONS = (*DIGIT_OPERATIONS, "Rotate", "TranslateX", "TranslateY")
VALUES_PER_OPERATION = 3  # The operation with its direction, and a cutout's x and y.
CUTOUT_COLOR = (125, 123, 114)
MAX_CUTOUT_PIXELS, MAX_TRANSLATION_PIXELS = 40, 100


@dataclass(frozen=True)
class VazeRandAugment:
    """Applies operations that are drawn with replacement for each image.

    Args:
        num_ops: The number of operations in sequence.
        magnitude: From 0 to 30.
        is_for_digits: Whether rotations and translations are omitted.
    """

    num_ops: int
    magnitude: int
    is_for_digits: bool = False

    def transform_images(self, pixels: Tensor, random_values: Tensor) -> Tensor:
        """Map uint8 (N, H, H, 3) to the same, with `random_values` of shape (N, 3 * num_ops)."""
        operation_count = len(DIGIT_OPERATIONS if self.is_for_digits else OPERATIONS)
        for values in random_values.split(VALUES_PER_OPERATION, dim=1)[: self.num_ops]:
            # Each operation has two variants: the positive direction, and then the negative one.
            pixels = self._apply_variants(
                pixels, (values[:, 0] * (2 * operation_count)).long(), values[:, 1:]
            )
        return pixels

    def _apply_variants(self, pixels: Tensor, variants: Tensor, positions: Tensor) -> Tensor:
        size, operations = pixels.shape[1], variants // 2
        parameters = _get_parameters(self.magnitude, size, pixels.device)

        def create_mask(name: str) -> Tensor:
            return (operations == OPERATIONS.index(name)).view(-1, 1, 1, 1)

        warped = sample_nearest(pixels, *compute_grid_terms(parameters.matrices[variants], size))
        images = convert_to_images(warped)
        gray = _convert_to_gray(images)
        means = (gray.mean(dim=(1, 2, 3), keepdim=True, dtype=torch.float64) + 0.5).floor().float()
        gray = gray.mul_(create_mask("Color")).add_(means * create_mask("Contrast"))
        references = blur_images(images).mul_(create_mask("Sharpness")).add_(gray)
        factors = parameters.factors[variants].view(-1, 1, 1, 1)
        # Truncated, as by Pillow at the time of the paper. Pillow 13 rounds.
        images = images.sub_(references).mul_(factors).add_(references).clamp_(0, MAX_LEVEL).floor_()

        values, tables = images.flatten(2).long(), parameters.tables[variants][:, None]
        tables = torch.where(
            create_mask("AutoContrast")[..., 0], _compute_autocontrast_tables(images), tables
        )
        tables = torch.where(create_mask("Equalize")[..., 0], compute_equalization_tables(values), tables)
        pixels = convert_to_pixels(tables.to(torch.uint8).gather(2, values).view(images.shape))
        is_cut = self._create_cutout_mask(positions, size) & create_mask("Cutout")
        return torch.where(is_cut, parameters.cutout_color, pixels)

    def _create_cutout_mask(self, positions: Tensor, size: int) -> Tensor:
        """Shape (N, H, H, 1). A square that would cross the top or left border is moved, and not cropped."""
        side = self.magnitude / MAX_MAGNITUDE * MAX_CUTOUT_PIXELS
        starts = (size - (size - 1) * positions - side / 2).clamp(min=0).floor()[..., None]
        indices = torch.arange(size, device=positions.device)
        columns, rows = ((indices >= starts) & (indices <= starts + side)).unbind(dim=1)
        return (columns[:, None, :] & rows[:, :, None])[..., None]


def _convert_to_gray(images: Tensor) -> Tensor:
    """Pillow's fixed-point weights. Every intermediate value is below 2 ** 24, so float32 is exact."""
    red, green, blue = images.split(1, dim=1)
    return (19595 * red + 38470 * green + 7471 * blue).add_(2**15).div_(2**16).floor_()


def _compute_autocontrast_tables(images: Tensor) -> Tensor:
    """Pillow rounds in float64, so its tables differ from torchvision's."""
    levels = torch.arange(LEVEL_COUNT, device=images.device)
    lowest, highest = (bound[..., None].double() for bound in images.flatten(2).aminmax(dim=2))
    scales = torch.full_like(lowest, MAX_LEVEL) / (highest - lowest).clamp(min=1)
    stretched = (levels * scales - lowest * scales).clamp(0, MAX_LEVEL)
    return torch.where(highest > lowest, stretched.long(), levels)


class _Parameters(NamedTuple):
    matrices: Tensor  # Shape (V, 2, 3).
    factors: Tensor  # Shape (V,).
    tables: Tensor  # Shape (V, 256).
    cutout_color: Tensor  # Shape (3,).


@cache
def _get_parameters(magnitude: int, size: int, device: torch.device) -> _Parameters:
    """Cached, because creating a CUDA tensor from Python values synchronizes the stream."""
    strength = magnitude / MAX_MAGNITUDE
    variants = [(name, sign) for name in OPERATIONS for sign in (1, -1)]
    matrices = [_compute_matrix(name, sign * strength, size) for name, sign in variants]
    factors = [0.1 + 1.8 * strength if name in BLENDS else 1 for name, _ in variants]
    return _Parameters(
        torch.tensor(matrices, dtype=torch.float32, device=device).view(-1, 2, 3),
        torch.tensor(factors, dtype=torch.float32, device=device),
        torch.tensor([_compute_table(name, strength) for name, _ in variants], device=device),
        torch.tensor(CUTOUT_COLOR, dtype=torch.uint8, device=device),
    )


def _compute_matrix(name: str, strength: float, size: int) -> list[float]:
    """A shear keeps the top left corner fixed. A translation does not depend on the image's size."""
    shear, shift = 0.3 * strength, MAX_TRANSLATION_PIXELS * strength * 2 / size
    cos, sin = math.cos(math.radians(30 * strength)), math.sin(math.radians(30 * strength))
    matrices: dict[str, list[float]] = {
        "ShearX": [1, shear, shear, 0, 1, 0],
        "ShearY": [1, 0, 0, shear, 1, shear],
        "TranslateX": [1, 0, shift, 0, 1, 0],
        "TranslateY": [1, 0, 0, 0, 1, shift],
        "Rotate": [cos, -sin, 0, sin, cos, 0],
    }
    return matrices.get(name, [1, 0, 0, 0, 1, 0])


def _compute_table(name: str, strength: float) -> list[int]:
    levels = list(range(LEVEL_COUNT))
    if name == "Posterize":
        dropped_bits = 8 - max(1, int(4 * strength))
        return [level >> dropped_bits << dropped_bits for level in levels]
    if name == "SolarizeAdd":
        levels = [min(int(level + 110 * strength), MAX_LEVEL) for level in levels]
    threshold = {"Invert": 0, "Solarize": LEVEL_COUNT * strength, "SolarizeAdd": 128}.get(name, LEVEL_COUNT)
    return [level if level < threshold else MAX_LEVEL - level for level in levels]
