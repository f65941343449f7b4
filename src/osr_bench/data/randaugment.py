"""RandAugment (Cubuk, Zoph, Shlens and Le, 2020), with torchvision's operations and magnitudes.

Selecting the images of one operation would synchronize with the host. So every image passes through one
affine warp, one blend and one lookup table, of which at most one is not the identity.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import DEFAULT_MAGNITUDE, MAX_MAGNITUDE
from osr_bench.config.sections import RandAugmentVariant
from osr_bench.data.color_operations import (
    LEVEL_COUNT,
    MAX_LEVEL,
    blend_images,
    blur_images,
    compute_autocontrast_tables,
    compute_equalization_tables,
    compute_gray_reference,
    convert_to_images,
    convert_to_pixels,
)
from osr_bench.data.vaze_randaugment import VALUES_PER_OPERATION, VazeRandAugment
from osr_bench.data.warping import compute_grid_terms, sample_nearest

BLENDS = ("Brightness", "Color", "Contrast", "Sharpness")
OPERATIONS = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *BLENDS,
    *("Posterize", "Solarize", "AutoContrast", "Equalize"),
)


@dataclass(frozen=True)
class RandAugment:
    """Applies operations that are drawn for each image, each in a random direction.

    Args:
        num_ops: The number of operations in sequence.
        magnitude: Their strength, from 0 to 30.
        variant: Whose operations apply: torchvision's, or those of `VazeRandAugment`.
    """

    num_ops: int = 0
    magnitude: int = DEFAULT_MAGNITUDE
    variant: RandAugmentVariant = "torchvision"

    @property
    def is_vaze(self) -> bool:
        return self.variant != "torchvision"

    @property
    def random_value_count(self) -> int:
        return self.num_ops * (VALUES_PER_OPERATION if self.is_vaze else 1)

    def transform_images(self, pixels: Tensor, random_values: Tensor) -> Tensor:
        """Map uint8 (N, H, H, 3) to the same, with `random_values` of shape (N, random_value_count)."""
        if self.is_vaze:
            transform = VazeRandAugment(self.num_ops, self.magnitude, self.variant == "vaze_digits")
            return transform.transform_images(pixels, random_values)
        for step in range(self.num_ops):
            # Each operation has two variants: the positive direction, and then the negative one.
            variants = (random_values[:, step] * (2 * len(OPERATIONS))).long()
            pixels = self._apply_variants(pixels, variants)
        return pixels

    def _apply_variants(self, pixels: Tensor, variants: Tensor) -> Tensor:
        size, operations = pixels.shape[1], variants // 2
        matrices, factors, tables = (
            values[variants] for values in _get_variant_parameters(self.magnitude, size, pixels.device)
        )

        def create_mask(name: str) -> Tensor:
            return (operations == OPERATIONS.index(name)).view(-1, 1, 1)

        images = convert_to_images(sample_nearest(pixels, *compute_grid_terms(matrices, size)))
        gray = compute_gray_reference(
            images, create_mask("Color").flatten(), create_mask("Contrast").flatten()
        )
        references = blur_images(images).mul_(create_mask("Sharpness")[..., None]).add_(gray)
        images = blend_images(images, references, factors)

        values = images.flatten(2).long()
        tables = torch.where(
            create_mask("AutoContrast"), compute_autocontrast_tables(images), tables[:, None]
        )
        tables = torch.where(create_mask("Equalize"), compute_equalization_tables(values), tables)
        return convert_to_pixels(tables.to(torch.uint8).gather(2, values).view(images.shape))


class _VariantParameters(NamedTuple):
    matrices: Tensor  # Shape (V, 2, 3).
    factors: Tensor  # Shape (V,).
    tables: Tensor  # Shape (V, 256).


@cache
def _get_variant_parameters(magnitude: int, size: int, device: torch.device) -> _VariantParameters:
    """Cached, because creating a CUDA tensor from Python values synchronizes the stream."""
    variants = [(name, sign * magnitude / MAX_MAGNITUDE) for name in OPERATIONS for sign in (1, -1)]
    matrices = [_compute_matrix(name, strength, size) for name, strength in variants]
    factors = [1 + 0.9 * strength * (name in BLENDS) for name, strength in variants]
    tables = [_compute_table(name, magnitude) for name, _ in variants]
    return _VariantParameters(
        torch.tensor(matrices, dtype=torch.float32, device=device).view(-1, 2, 3),
        torch.tensor(factors, dtype=torch.float64, device=device),
        torch.tensor(tables, device=device),
    )


def _compute_matrix(name: str, strength: float, size: int) -> list[float]:
    """A shear keeps the top left corner fixed, and a translation moves by whole pixels."""
    shear, shift = 0.3 * strength, int(150 / 331 * size * strength) * 2 / size
    cos, sin = math.cos(math.radians(30 * strength)), math.sin(math.radians(30 * strength))
    matrices: dict[str, list[float]] = {
        "ShearX": [1, shear, shear, 0, 1, 0],
        "ShearY": [1, 0, 0, shear, 1, shear],
        "TranslateX": [1, 0, -shift, 0, 1, 0],
        "TranslateY": [1, 0, 0, 0, 1, -shift],
        "Rotate": [cos, -sin, 0, sin, cos, 0],
    }
    return matrices.get(name, [1, 0, 0, 0, 1, 0])


def _compute_table(name: str, magnitude: int) -> list[int]:
    levels = range(LEVEL_COUNT)
    if name == "Posterize":
        dropped_bits = round(4 * magnitude / MAX_MAGNITUDE)
        return [level >> dropped_bits << dropped_bits for level in levels]
    if name == "Solarize":
        threshold = MAX_LEVEL * (MAX_MAGNITUDE - magnitude) / MAX_MAGNITUDE
        return [MAX_LEVEL - level if level >= threshold else level for level in levels]
    return list(levels)
