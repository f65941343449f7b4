"""The wide residual network for small images (Zagoruyko and Komodakis, 2016)."""

from collections.abc import Sequence

from torch import Tensor, nn

from osr_bench.errors import InputError
from osr_bench.models.network import Backbone
from osr_bench.models.normalization import prepend_normalization


class PreActivationBlock(nn.Module):
    """A residual block from shape (N, in_channels, H, W) to (N, out_channels, H / stride, W / stride)."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            _create_convolution(in_channels, out_channels, 3, stride),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            _create_convolution(out_channels, out_channels, 3),
        )
        changes_shape = in_channels != out_channels or stride > 1
        self.project = _create_convolution(in_channels, out_channels, 1, stride) if changes_shape else None

    def forward(self, inputs: Tensor) -> Tensor:
        activated = self.activate(inputs)
        return self.residual(activated) + (self.project(activated) if self.project else inputs)


def build_wide_resnet(
    depth: int, widen: int, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> Backbone:
    """Return the network, split after the second of its three groups, where PROSER's authors mix."""
    block_count, remainder = divmod(depth - 4, 6)
    if remainder or block_count < 1 or widen < 1:
        raise InputError(
            f"Expected model.depth=6n+4, such as 16, 28 or 40, and model.widen >= 1, got {depth} and {widen}."
        )

    def build_group(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
        rest = [PreActivationBlock(out_channels, out_channels, 1) for _ in range(block_count - 1)]
        return nn.Sequential(PreActivationBlock(in_channels, out_channels, stride), *rest)

    narrow, middle, wide = 16 * widen, 32 * widen, 64 * widen
    early = prepend_normalization(
        [_create_convolution(3, 16, 3), build_group(16, narrow, 1), build_group(narrow, middle, 2)], mean, std
    )
    pool = nn.BatchNorm2d(wide), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return Backbone(early, nn.Sequential(build_group(middle, wide, 2), *pool), wide)


def _create_convolution(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    convolution = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return convolution
