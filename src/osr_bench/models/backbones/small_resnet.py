"""The ResNet for 32 px images that OpenOOD trains on CIFAR (He et al., 2016; Zhang et al., 2023).

Unlike torchvision's, it has a 3 x 3 stem of stride 1, no max pooling, and torch's default initialization.
"""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn

from osr_bench.errors import InputError
from osr_bench.models.checkpoint import Checkpoint
from osr_bench.models.network import Backbone
from osr_bench.models.normalization import prepend_normalization
from osr_bench.models.pretrained import PretrainedModel

BLOCK_COUNTS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
WIDTHS = (64, 128, 256, 512)


class ResidualBlock(nn.Module):
    """From shape (N, in_channels, H, W) to (N, out_channels, H / stride, W / stride), with OpenOOD's keys."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = _create_convolution(in_channels, out_channels, 3, stride)
        self.conv2, self.bn2 = _create_convolution(out_channels, out_channels, 3)
        projection = _create_convolution(in_channels, out_channels, 1, stride) if stride > 1 else ()
        self.shortcut = nn.Sequential(*projection)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(inputs)).relu_()
        return (self.bn2(self.conv2(hidden)) + self.shortcut(inputs)).relu_()


def build_small_resnet(
    depth: int, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> Backbone:
    """Return the network, split after the third of its four stages."""
    return _split_layers(_create_layers(depth), mean, std)


def load_pretrained_model(
    checkpoint: Checkpoint | None,
    needs_head: bool,
    depth: int,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> PretrainedModel:
    """Return the network with the weights of `checkpoint`, whose keys are those of `ResNet18_32x32`."""
    if checkpoint is None:
        raise InputError("The 32 px ResNet has no pretrained weights. Set model.checkpoint=FILE.")
    layers = _create_layers(depth)
    layers.fc = nn.Linear(WIDTHS[-1], 1)  # So that a head without its bias is an error.
    head = checkpoint.load_into(layers, "fc")
    del layers.fc
    return PretrainedModel(_split_layers(layers, mean, std), head)


def _create_layers(depth: int) -> nn.Sequential:
    if depth not in BLOCK_COUNTS:
        raise InputError(f"Expected model.depth to be 18 or 34 for the 32 px ResNet, got {depth}.")
    convolution, batch_norm = _create_convolution(3, WIDTHS[0], 3)
    layers = OrderedDict[str, nn.Module](conv1=convolution, bn1=batch_norm, relu=nn.ReLU(inplace=True))
    for index, (width, block_count) in enumerate(zip(WIDTHS, BLOCK_COUNTS[depth], strict=True)):
        first = ResidualBlock(width // 2, width, stride=2) if index else ResidualBlock(width, width)
        rest = [ResidualBlock(width, width) for _ in range(block_count - 1)]
        layers[f"layer{index + 1}"] = nn.Sequential(first, *rest)
    return nn.Sequential(layers)


def _split_layers(
    layers: nn.Sequential, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Backbone:
    *early, last = layers
    late = nn.Sequential(last, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Backbone(prepend_normalization(early, mean, std), late, WIDTHS[-1])


def _create_convolution(
    in_channels: int, out_channels: int, size: int, stride: int = 1
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    convolution = nn.Conv2d(in_channels, out_channels, size, stride, size // 2, bias=False)
    return convolution, nn.BatchNorm2d(out_channels)
