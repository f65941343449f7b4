"""VGG32, or `classifier32`: the network of the standard open-set benchmarks (Neal et al., 2018).

The layers, their names and their initialization are those that Chen et al. (2021) and Vaze et al. (2022) use.
"""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from osr_bench.errors import InputError
from osr_bench.models.checkpoint import Checkpoint
from osr_bench.models.network import Backbone
from osr_bench.models.normalization import prepend_normalization
from osr_bench.models.pretrained import PretrainedModel

CHANNELS = (3, 64, 64, *[128] * 7)
BLOCK_LENGTH = 3
UNUSED_LAYER = "bn10."  # The authors' checkpoints have it, and their forward pass skips it.


def build_vgg32(mean: Sequence[float] | None = None, std: Sequence[float] | None = None) -> Backbone:
    """Return the network, split after the second of its three blocks. Its head has no bias."""
    return _split_layers(_create_layers(), mean, std)


def load_pretrained_model(
    checkpoint: Checkpoint | None,
    needs_head: bool,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> PretrainedModel:
    """Return the network with the weights of `checkpoint`, whose keys are those of `classifier32`."""
    if checkpoint is None:
        raise InputError("model=vgg32 has no pretrained weights. Set model.checkpoint=FILE.")
    layers = _create_layers()
    unused = [UNUSED_LAYER + key for key in nn.BatchNorm2d(1).state_dict()]
    head = checkpoint.load_into(layers, "fc", unused)
    return PretrainedModel(_split_layers(layers, mean, std), head)


def _create_layers() -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number in range(1, len(CHANNELS)):
        block, position = divmod(number - 1, BLOCK_LENGTH)
        if position == 0:
            layers[f"dropout{block + 1}"] = nn.Dropout2d(0.2)
        stride = 2 if position == BLOCK_LENGTH - 1 else 1
        convolution = nn.Conv2d(CHANNELS[number - 1], CHANNELS[number], 3, stride, padding=1, bias=False)
        batch_norm = nn.BatchNorm2d(CHANNELS[number])
        nn.init.normal_(convolution.weight, 0, 0.05)
        nn.init.normal_(batch_norm.weight, 1, 0.02)
        layers[f"conv{number}"], layers[f"bn{number}"] = convolution, batch_norm
        layers[f"activation{number}"] = nn.LeakyReLU(0.2, inplace=True)
    return nn.Sequential(layers)


def _split_layers(
    layers: nn.Sequential, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Backbone:
    modules, boundary = list(layers), len(layers) * 2 // 3
    early = prepend_normalization(modules[:boundary], mean, std)
    late = nn.Sequential(*modules[boundary:], nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Backbone(early, late, CHANNELS[-1], has_head_bias=False)
