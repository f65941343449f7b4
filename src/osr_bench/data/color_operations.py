"""torchvision's color operations, with parameters for each image.

`images` are float32 of shape (N, 3, H, W), in which a CPU vectorizes across a channel. They hold integers
from 0 to 255, and results are truncated like torchvision's uint8 ones.
"""

import torch
from torch import Tensor

LEVEL_COUNT, MAX_LEVEL = 256, 255


def convert_to_images(pixels: Tensor) -> Tensor:
    """Map uint8 (N, H, W, 3) to float32 (N, 3, H, W)."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def convert_to_pixels(images: Tensor) -> Tensor:
    """Map (N, 3, H, W) to uint8 (N, H, W, 3)."""
    return torch.stack(images.to(torch.uint8).unbind(dim=1), dim=3)


def compute_gray_reference(images: Tensor, is_saturation: Tensor, is_contrast: Tensor) -> Tensor:
    """Return what `blend_images` needs to change the saturation, the contrast, or else the brightness.

    That is the gray image, its mean, or black, in shape (N, 1, H, W). The masks have shape (N,).
    """
    red, green, blue = images.split(1, dim=1)
    gray = (0.2989 * red + 0.587 * green + 0.114 * blue).floor_()
    # A float64 sum of integers is exact, so it does not depend on the batch's size.
    means = (gray.sum(dim=(1, 2, 3), dtype=torch.float64) / gray[0].numel()).float()
    return gray.mul_(is_saturation.view(-1, 1, 1, 1)).add_((means * is_contrast).view(-1, 1, 1, 1))


def blur_images(images: Tensor) -> Tensor:
    """Return what `blend_images` needs to change the sharpness. The border is unchanged."""
    rows = (images[:, :, :-2] + images[:, :, 1:-1]).add_(images[:, :, 2:])
    sums = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).add_(images[:, :, 1:-1, 1:-1], alpha=4)
    blurred = images.clone()
    blurred[:, :, 1:-1, 1:-1] = sums.div_(13).round_()
    return blurred


def blend_images(images: Tensor, references: Tensor, factors: Tensor) -> Tensor:
    """Return `references` at a factor of 0, and `images` at 1. `factors`, shape (N,), may exceed 1."""
    factors = factors.view(-1, 1, 1, 1)
    blended = (images * factors.float()).add_(references * (1 - factors).float())
    return blended.clamp_(0, MAX_LEVEL).floor_()


def shift_hues(images: Tensor, shifts: Tensor) -> Tensor:
    """Rotate the hues in HSV space by `shifts`, shape (N,), in turns."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, hue).div_(chroma.clamp(min=1))
    # In sixths of a turn. A channel has the full value within 1 of its own hue, and the minimum beyond 2.
    offsets = 6 * shifts.float().view(-1, 1, 1, 1) - torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    distances = hue + offsets
    distances = distances.sub_((distances / 6).round_(), alpha=6).abs_()
    shifted = distances.sub_(1).clamp_(0, 1).mul_(-chroma).add_(value)
    return shifted.mul_(255.999 / MAX_LEVEL).floor_()  # torchvision's conversion to uint8.


def compute_autocontrast_tables(images: Tensor) -> Tensor:
    """Return each channel's lookup table, shape (N, 3, 256), that stretches its range to 0 to 255."""
    levels = torch.arange(LEVEL_COUNT, device=images.device)
    lowest, highest = images.amin(dim=(2, 3))[..., None], images.amax(dim=(2, 3))[..., None]
    stretched = ((levels - lowest) * (MAX_LEVEL / (highest - lowest).clamp(min=1))).clamp(0, MAX_LEVEL)
    return torch.where(highest > lowest, stretched.long(), levels)


def compute_equalization_tables(values: Tensor) -> Tensor:
    """Return each channel's lookup table, shape (N, 3, 256), for int64 `values` of shape (N, 3, H * W)."""
    levels = torch.arange(LEVEL_COUNT, device=values.device)
    # Unlike bincount, this does not read the largest value on the host.
    counts = values.new_zeros(*values.shape[:2], LEVEL_COUNT)
    counts.scatter_add_(2, values, values.new_ones(()).expand_as(values))
    highest = (levels * (counts > 0)).amax(dim=2, keepdim=True)
    steps = (values.shape[2] - counts.gather(2, highest)) // MAX_LEVEL
    equalized = (counts.cumsum(dim=2) - counts + steps // 2) // steps.clamp(min=1)
    return torch.where(steps > 0, equalized.clamp(max=MAX_LEVEL), levels)
