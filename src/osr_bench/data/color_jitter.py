"""torchvision's `ColorJitter`, with factors and an order for each image of a batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from osr_bench.data.color_operations import (
    blend_images,
    compute_gray_reference,
    convert_to_images,
    convert_to_pixels,
    shift_hues,
)

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
JITTER_VALUE_COUNT = 8  # Each operation's factor, and then each one's sort key.


@dataclass(frozen=True)
class ColorJitter:
    """Random changes of color, in random order.

    Args:
        brightness: The factor is uniform between max(0, 1 - brightness) and 1 + brightness.
        contrast: Likewise.
        saturation: Likewise.
        hue: The largest rotation of the hue, in turns.
    """

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0

    @property
    def is_identity(self) -> bool:
        return not (self.brightness or self.contrast or self.saturation or self.hue)

    def transform_images(self, pixels: Tensor, random_values: Tensor) -> Tensor:
        """Map uint8 (N, H, W, 3) to the same, with `random_values` of shape (N, JITTER_VALUE_COUNT)."""
        if self.is_identity:
            return pixels
        values, sort_keys = random_values.chunk(2, dim=1)
        images, blends = convert_to_images(pixels), self._list_blends(values, sort_keys)
        # The hue is the slowest, so it runs once. Each blend has a factor of 1 either before or after it.
        hue_keys = sort_keys[:, HUE] if self.hue else 1
        for operations, factors, keys in blends:
            images = _apply_blend(images, operations, factors.where(keys < hue_keys, 1))
        if self.hue:
            images = shift_hues(images, (2 * values[:, HUE] - 1) * self.hue)
            for operations, factors, keys in blends:
                images = _apply_blend(images, operations, factors.where(keys >= hue_keys, 1))
        return convert_to_pixels(images)

    def _list_blends(self, values: Tensor, sort_keys: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return each image's operation, factor and sort key, for each enabled blend in the image's order."""
        strengths = self.brightness, self.contrast, self.saturation
        factors, keys = values[:, :HUE].clone(), sort_keys[:, :HUE].clone()
        for operation, strength in enumerate(strengths):
            lowest = max(0, 1 - strength)
            factors[:, operation].mul_(1 + strength - lowest).add_(lowest)
            if not strength:
                keys[:, operation].fill_(torch.inf)
        keys, operations = keys.sort(dim=1, stable=True)
        blends = zip(operations.T, factors.gather(1, operations).T, keys.T, strict=True)
        return list(blends)[: sum(map(bool, strengths))]


def _apply_blend(images: Tensor, operations: Tensor, factors: Tensor) -> Tensor:
    references = compute_gray_reference(images, operations == SATURATION, operations == CONTRAST)
    return blend_images(images, references, factors)
