"""The user's own image classifier, given by the import path of its class."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from osr_bench.config.registry import Component
from osr_bench.errors import InputError
from osr_bench.models.checkpoint import Checkpoint
from osr_bench.models.network import Backbone, to_channels_last
from osr_bench.models.pretrained import ImageEncoder, PretrainedModel, create_example_images, find_linear_head


class ModuleEncoder(ImageEncoder):
    """Wraps a module from shape (N, channels, H, W) to (N, D). With one `mean`, it gets one channel."""

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(model, mean, std)
        self.is_grayscale, self.channels_last = len(mean) == 1, False

    def forward(self, images: Tensor) -> Tensor:
        images = self.normalize_images(images)
        if self.is_grayscale:  # The weights of Pillow's and torchvision's conversion.
            images = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        return self.model(images if self.channels_last else images.contiguous())


def build_module_backbone(
    architecture: str,
    image_size: int,
    has_head: bool,
    mean: Sequence[float],
    std: Sequence[float],
    **arguments: Any,
) -> Backbone:
    """Return `architecture(**arguments)` as `early`, without its last linear layer if it `has_head`.

    Raises:
        InputError: If the module cannot be built or run, or does not end as `has_head` says.
    """
    return _load_module(None, architecture, image_size, has_head, mean, std, **arguments).backbone


def load_pretrained_model(
    checkpoint: Checkpoint | None, needs_head: bool, **arguments: Any
) -> PretrainedModel:
    """Return the module with the weights of `checkpoint`."""
    if checkpoint is None:
        raise InputError("model=torch has no pretrained weights. Set model.checkpoint=FILE.")
    return _load_module(checkpoint, **arguments)


@torch.no_grad()
def _load_module(
    checkpoint: Checkpoint | None,
    /,
    architecture: str,
    image_size: int,
    has_head: bool,
    mean: Sequence[float],
    std: Sequence[float],
    **arguments: Any,
) -> PretrainedModel:
    if not (
        isinstance(mean, list | tuple) and isinstance(std, list | tuple) and len(mean) == len(std) in (1, 3)
    ):
        raise InputError(
            f"Expected model.mean and model.std to be lists of 1 or 3 numbers, got {mean} and {std}."
        )
    model = Component("architecture", architecture).instantiate(arguments)
    if not isinstance(model, nn.Module):
        raise InputError(f"Expected model.architecture to return an nn.Module, got {type(model).__name__}.")
    encoder, images = ModuleEncoder(model, mean, std).eval(), create_example_images(image_size)
    try:
        outputs = encoder(images)
    except Exception as error:
        raise InputError(
            f"{architecture} cannot run on {len(mean)} channel(s) at data.image_size={image_size}: "
            f"{' '.join(str(error).split())}. The length of model.mean sets the channel count."
        ) from error
    if not isinstance(outputs, Tensor) or outputs.ndim != 2:
        raise InputError(f"Expected {architecture} to return one tensor of shape (N, outputs).")
    head_name = _require_linear_head(encoder, images, architecture) if has_head else None
    head = checkpoint.load_into(model, head_name) if checkpoint else {}
    if head_name:
        _require_linear_head(encoder, images, architecture)  # A loaded temperature may scale the logits now.
        model.set_submodule(head_name, nn.Identity())
    encoder.channels_last = _supports_channels_last(encoder, images)
    width = encoder(images).shape[1]
    return PretrainedModel(Backbone(encoder.train(), nn.Identity(), width), head)


def _require_linear_head(encoder: ModuleEncoder, images: Tensor, architecture: str) -> str:
    if name := find_linear_head(encoder.model, lambda: encoder(images)):
        return name
    raise InputError(
        f"Expected {architecture} to return the logits of an nn.Linear layer, without a softmax or a "
        "temperature. If it returns embeddings, set model.has_head=false."
    )


def _supports_channels_last(encoder: ModuleEncoder, images: Tensor) -> bool:
    """It is faster, but `Tensor.view` may fail on it."""
    try:
        copy = deepcopy(encoder)
        copy.channels_last = True
        to_channels_last(copy)(images.contiguous(memory_format=torch.channels_last))
    except (RuntimeError, TypeError):
        return False
    return True
