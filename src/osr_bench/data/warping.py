"""Affine warps of square images, with one matrix for each image."""

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_grid_terms(matrices: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return each output column's and each row's term of the input coordinates, shape (N, 2, size) each.

    Args:
        matrices: Shape (N, 2, 3): affine maps from output to input coordinates, which both span -1 to 1.
        size: The side length of the output.
    """
    centers = (2 * torch.arange(size, device=matrices.device) + 1) / size - 1
    return matrices[..., 0:1] * centers + matrices[..., 2:], matrices[..., 1:2] * centers


def sample_nearest(pixels: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    """One gather of bytes from zero-padded images: many times faster on a CPU than grid_sample."""
    count, side = pixels.shape[:2]
    padded = F.pad(pixels.flatten(2), (3, 3, 1, 1)).view(-1, 3)
    points = ((columns + 1) * (side / 2) + 1)[:, :, None, :] + (rows * (side / 2))[:, :, :, None]
    x, y = points.clamp_(0, side + 1).int().unbind(dim=1)
    offsets = torch.arange(count, dtype=torch.int32, device=pixels.device)[:, None, None] * (side + 2) ** 2
    index = torch.add(x, y, alpha=side + 2).add_(offsets)
    return padded.index_select(0, index.flatten()).view(*index.shape, 3)


def crop_padded_images(pixels: Tensor, padding: int, random_values: Tensor) -> Tensor:
    """Return torchvision's `RandomCrop(H, padding)` of `pixels`, shape (N, H, H, 3).

    Args:
        pixels: The images.
        padding: The number of black pixels on each side.
        random_values: Shape (N, 2), uniform in [0, 1). They select the crop's x and y.
    """
    size = pixels.shape[1]
    shifts = (random_values * (2 * padding + 1)).floor().float() - padding
    identity = torch.eye(2, device=pixels.device).expand(len(pixels), 2, 2)
    matrices = torch.cat([identity, shifts[..., None] * (2 / size)], dim=2)
    return sample_nearest(pixels, *compute_grid_terms(matrices, size))
