"""The random transformations of training images, applied to a whole batch on its device."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from osr_bench.data.color_jitter import JITTER_VALUE_COUNT, ColorJitter
from osr_bench.data.randaugment import RandAugment
from osr_bench.data.warping import compute_grid_terms, crop_padded_images, sample_nearest
from osr_bench.utils.blocks import get_block_row_count, list_slices

# Uniform random numbers for each image: flip, angle, and a crop's area, aspect, x and y.
RANDOM_VALUE_COUNT = 6
# The further ones have fixed columns, so that enabling one transformation does not change another.
PADDING_COLUMNS = slice(RANDOM_VALUE_COUNT, RANDOM_VALUE_COUNT + 2)
JITTER_COLUMNS = slice(PADDING_COLUMNS.stop, PADDING_COLUMNS.stop + JITTER_VALUE_COUNT)
RANDAUGMENT_COLUMNS = slice(JITTER_COLUMNS.stop, None)
MAX_ASPECT = 4 / 3


@dataclass(frozen=True)
class Augmentation:
    """The random transformations of training images.

    Args:
        flip: Whether half of the images are mirrored.
        rotation: The largest angle in degrees. The corners become black.
        min_area: The smallest fraction of the area that a random crop keeps.
        padding: The black border, in pixels, around the warped image from which a random crop is taken.
        randaugment: Applied after that crop, or first of all if it is Vaze's.
        color_jitter: Applied last.
    """

    flip: bool = False
    rotation: float = 0
    min_area: float = 1
    padding: int = 0
    randaugment: RandAugment = field(default_factory=RandAugment)
    color_jitter: ColorJitter = field(default_factory=ColorJitter)

    @property
    def has_warp(self) -> bool:
        """Whether `warp_images` changes an image."""
        return bool(self.flip or self.rotation or self.min_area < 1)

    @property
    def has_distortion(self) -> bool:
        """Whether `distort_images` changes an image."""
        return bool(self.padding or self.randaugment.num_ops or not self.color_jitter.is_identity)

    @property
    def random_value_count(self) -> int:
        """The number of random values that each image needs."""
        count = RANDAUGMENT_COLUMNS.start + self.randaugment.random_value_count
        return count if self.has_distortion else RANDOM_VALUE_COUNT

    def distort_before_warp(self, pixels: Tensor, random_values: Tensor) -> Tensor:
        """Return Vaze's RandAugment of uint8 `pixels`, shape (N, H, H, 3), if that is the variant."""
        if not self.randaugment.is_vaze:
            return pixels
        values = random_values[:, RANDAUGMENT_COLUMNS]
        blocks = list_slices(len(pixels), get_block_row_count(pixels.shape[1] ** 2, pixels.device))
        return torch.cat(
            [self.randaugment.transform_images(pixels[block], values[block]) for block in blocks]
        )

    def distort_images(self, pixels: Tensor, random_values: Tensor) -> Tensor:
        """Return the padded crop, RandAugment and color jitter of `pixels`, as uint8 (N, H, H, 3)."""
        if pixels.is_floating_point():
            pixels = pixels.round().to(torch.uint8)
        blocks = list_slices(len(pixels), get_block_row_count(pixels.shape[1] ** 2, pixels.device))
        return torch.cat([self._distort_block(pixels[block], random_values[block]) for block in blocks])

    def _distort_block(self, pixels: Tensor, random_values: Tensor) -> Tensor:
        if self.padding:
            pixels = crop_padded_images(pixels, self.padding, random_values[:, PADDING_COLUMNS])
        if not self.randaugment.is_vaze:
            pixels = self.randaugment.transform_images(pixels, random_values[:, RANDAUGMENT_COLUMNS])
        return self.color_jitter.transform_images(pixels, random_values[:, JITTER_COLUMNS])

    def warp_images(self, pixels: Tensor, size: int, random_values: Tensor) -> Tensor:
        """Map (N, H, H, 3) to (N, size, size, 3). Without crops, sample the nearest pixel."""
        columns, rows = compute_grid_terms(self.compute_matrices(random_values).float(), size)
        sample = self._sample_bilinear if self.min_area < 1 else sample_nearest
        blocks = list_slices(len(pixels), get_block_row_count(size**2, pixels.device))
        return torch.cat([sample(pixels[block], columns[block], rows[block]) for block in blocks])

    def _sample_bilinear(self, pixels: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
        grid = (columns[:, :, None, :] + rows[:, :, :, None]).permute(0, 2, 3, 1)
        images, padding = pixels.permute(0, 3, 1, 2).float(), "zeros" if self.rotation else "border"
        return F.grid_sample(images, grid, "bilinear", padding, align_corners=False).permute(0, 2, 3, 1)

    def compute_matrices(self, random_values: Tensor) -> Tensor:
        """Return (N, 2, 3): affine maps from output to input coordinates, which both span -1 to 1."""
        flip, angle, area, aspect, x, y = (2 * random_values[:, :RANDOM_VALUE_COUNT] - 1).unbind(dim=1)
        area = self.min_area + (1 - self.min_area) * (area + 1) / 2
        # The aspect ratio is limited so that the crop stays inside the image.
        aspect = (aspect * (-area.log()).clamp(max=math.log(MAX_ASPECT))).exp()
        width, height = (area * aspect).sqrt(), (area / aspect).sqrt()
        signed_width = torch.where(self.flip & (flip < 0), -width, width)
        angle = torch.deg2rad(angle * self.rotation)
        cos, sin = angle.cos(), angle.sin()
        rows = [
            signed_width * cos,
            -signed_width * sin,
            x * (1 - width),
            height * sin,
            height * cos,
            y * (1 - height),
        ]
        return torch.stack(rows, dim=1).view(-1, 2, 3)
