"""torchvision's ResNets, split after the third of their four stages."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.models import ResNet, get_model, get_model_weights

from osr_bench.errors import InputError, format_list
from osr_bench.models.checkpoint import Checkpoint, pop_head
from osr_bench.models.network import Backbone
from osr_bench.models.normalization import prepend_normalization
from osr_bench.models.pretrained import PretrainedModel, list_imagenet_labels

# MoCo v2's checkpoints have a projection of two layers instead of a classifier.
PROJECTION_KEYS = ("fc.0.weight", "fc.0.bias", "fc.2.weight", "fc.2.bias")


def build_resnet(
    depth: int,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    torchvision_weights: str | None = None,
) -> Backbone:
    """Return the ResNet with random weights. Only `load_pretrained_model` reads `torchvision_weights`."""
    return _split_resnet(get_model(f"resnet{depth}"), mean, std)


def load_pretrained_model(
    checkpoint: Checkpoint | None,
    needs_head: bool,
    depth: int,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    torchvision_weights: str | None = None,
) -> PretrainedModel:
    """Return the ResNet with the weights of `checkpoint`, whose keys are torchvision's, or the named ones."""
    if not (checkpoint or torchvision_weights):
        raise InputError(
            f"model=resnet{depth} has no pretrained weights. Use model=timm or model.checkpoint."
        )
    model = get_model(f"resnet{depth}")
    if checkpoint:
        head = checkpoint.load_into(model, "fc", PROJECTION_KEYS)
        return PretrainedModel(_split_resnet(model, mean, std), head)
    state = _download_weights(depth, str(torchvision_weights))
    model.load_state_dict(state)
    return PretrainedModel(_split_resnet(model, mean, std), pop_head(state, "fc"), list_imagenet_labels())


def _download_weights(depth: int, name: str) -> dict[str, Tensor]:
    choices = get_model_weights(f"resnet{depth}").__members__
    if name not in choices:
        raise InputError(
            f"Expected model.torchvision_weights to be one of {format_list(choices)}, got {name}."
        )
    try:
        return dict(choices[name].get_state_dict(check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download {choices[name].url}: {error}. Download it elsewhere, and set model.checkpoint."
        ) from error


def _split_resnet(model: ResNet, mean: Sequence[float] | None, std: Sequence[float] | None) -> Backbone:
    early = [model.conv1, model.bn1, model.relu, model.maxpool, model.layer1, model.layer2, model.layer3]
    late = nn.Sequential(model.layer4, model.avgpool, nn.Flatten())
    return Backbone(prepend_normalization(early, mean, std), late, model.fc.in_features)
