"""What the loaders of pretrained models have in common.

A built-in backbone's module supports pretrained weights with `load_pretrained_model`, which takes a
`Checkpoint` or None, `needs_head`, and the backbone's arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from osr_bench.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from osr_bench.models.network import Backbone

Labels = list[list[str]]  # The names of each output.


@dataclass(frozen=True)
class PretrainedModel:
    """A backbone with its weights.

    Attributes:
        backbone: Computes the inputs of the head.
        head: The `weight`, shape (K, D), and any `bias` of the last linear layer. Empty if there is none.
        labels: The names of the K outputs, if known.
        arguments: Further arguments, with which the backbone's function needs no file and no network.
        tokenizer: The JSON form of a text model's tokenizer.
    """

    backbone: Backbone
    head: dict[str, Tensor] = field(default_factory=dict)
    labels: Labels = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    tokenizer: str | None = None


class ImageEncoder(nn.Module):
    """Converts images from the pipeline's normalization to the one that a model's weights expect.

    Args:
        model: The wrapped model.
        mean: Each channel's mean, on a scale from 0 to 1. With one value, it applies to all channels.
        std: Each channel's standard deviation.
    """

    gain: Tensor
    shift: Tensor

    def __init__(self, model: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        own_mean, own_std, model_mean, model_std = (
            torch.tensor(values).view(-1, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD, mean, std)
        )
        self.model = model
        self.register_buffer("gain", own_std / model_std)
        self.register_buffer("shift", (own_mean - model_mean) / model_std)

    def normalize_images(self, images: Tensor) -> Tensor:
        return torch.addcmul(self.shift, images, self.gain)


def create_example_images(image_size: int) -> Tensor:
    return torch.randn(2, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))


def is_same_function(head: dict[str, Tensor], features: Any, logits: Any) -> bool:
    """Return whether `head` maps `features` to `logits`."""
    if not (isinstance(features, Tensor) and isinstance(logits, Tensor)):
        return False
    if (
        features.shape != (len(logits), head["weight"].shape[1])
        or logits.shape[1:] != head["weight"].shape[:1]
    ):
        return False
    error = nn.functional.linear(features, head["weight"], head.get("bias")) - logits
    return bool(error.abs().max() <= 1e-3 * logits.abs().max())


@torch.no_grad()
def find_linear_head(model: nn.Module, compute_logits: Callable[[], Any]) -> str | None:
    """Return the name of the linear layer whose outputs `compute_logits` returns, if there is one."""
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and name}
    called: list[nn.Linear] = []
    hooks = [layer.register_forward_pre_hook(lambda layer, _: called.append(layer)) for layer in names]
    logits = compute_logits()
    for hook in hooks:
        hook.remove()
    if not called:
        return None
    head = called[-1]
    inputs: list[Tensor] = []
    model.set_submodule(names[head], identity := nn.Identity())
    identity.register_forward_hook(lambda _, __, output: inputs.append(output.clone()))
    try:
        features = compute_logits()
        # Without a bias, a later scaling would commute with the layer, and be moved into the features.
        is_scaled = inputs[-1].shape == features.shape and not torch.equal(inputs[-1], features)
        is_head = not is_scaled and is_same_function(head.state_dict(), features, logits)
    except RuntimeError:  # Later layers need its number of outputs.
        is_head = False
    model.set_submodule(names[head], head)
    return names[head] if is_head else None


def list_imagenet_labels(subset: str = "imagenet-1k") -> Labels:
    """Return each output's wnid and its WordNet lemmas, which are separated by commas."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return [[wnid, info.label_name_to_description(wnid)] for wnid in info.label_names()]
