"""A backbone, a linear feature layer and a head."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from osr_bench.config.job import ComponentSpec
from osr_bench.config.registry import resolve_component
from osr_bench.models.adapter import Adapter


class Backbone(NamedTuple):
    """A feature extractor in two halves, between which PROSER mixes samples.

    Attributes:
        early: Takes the preprocessed batch: float32 images (N, 3, H, W), or int32 tokens (N, L).
        late: Takes the output of `early`, and returns shape (N, width). It may be `nn.Identity()`.
        width: The size of the output vector.
        has_head_bias: Whether the default linear head trains a bias.

    Examples:
        >>> backbone = Backbone(nn.Conv2d(3, 4, 3), nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), 4)
        >>> backbone.to_sequential()(torch.zeros(2, 3, 8, 8)).shape
        torch.Size([2, 4])
    """

    early: nn.Module
    late: nn.Module
    width: int
    has_head_bias: bool = True

    def to_sequential(self) -> nn.Module:
        return nn.Sequential(self.early, self.late)


class Network(nn.Module):
    """Maps inputs to features and logits. The feature layer and the head always run in float32.

    Args:
        backbone: The feature extractor.
        feature_dim: The width of the linear feature layer. None makes the backbone's outputs the features,
            and `auto` adds an `Adapter`.
        num_known: The number of known classes.
    """

    def __init__(self, backbone: Backbone, feature_dim: int | Literal["auto"] | None, num_known: int) -> None:
        super().__init__()
        self.early, self.late, self.num_known = backbone.early, backbone.late, num_known
        self.feature_dim = feature_dim if isinstance(feature_dim, int) else backbone.width
        self.feature_layer: nn.Module = nn.Identity()
        if feature_dim:
            is_adapter = feature_dim == "auto"
            self.feature_layer = (
                Adapter(backbone.width) if is_adapter else nn.Linear(backbone.width, self.feature_dim)
            )
        self.head: Any = nn.Linear(self.feature_dim, num_known)
        if not backbone.has_head_bias:
            # A constant, so that the state has the same keys as that of a head fitted on fixed embeddings.
            del self.head.bias
            self.head.register_buffer("bias", torch.zeros(num_known))
        to_channels_last(self)

    def set_head(self, spec: ComponentSpec) -> None:
        """Replace or wrap the head."""
        head = resolve_component("head", spec.name)
        self.head = head.instantiate(spec.arguments, self.feature_dim, self.num_known, self.head)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, shape (N, feature_dim), and the logits, shape (N, num_known) or wider."""
        return self.forward_late(self.early(inputs))

    def forward_late(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and logits for an output of `early`."""
        pooled = self.late(hidden)
        with disable_autocast(pooled):
            features = self.feature_layer(pooled.float())
            return features, self.head(features)


def build_backbone(spec: ComponentSpec, vocabulary_size: int = 0, **options: bool) -> Backbone:
    """Call the backbone's function. A text model gets `vocabulary_size` too."""
    size = {"vocabulary_size": vocabulary_size} if vocabulary_size else {}
    return resolve_component("backbone", spec.name).instantiate(spec.arguments | size | options)


def get_linear_head(weights: Mapping[str, Tensor], num_known: int) -> dict[str, Tensor]:
    """Return the known classes' `weight` and any `bias` from a module's state, or nothing if it has none."""
    for prefix in ("network.head.base.", "network.head."):
        if f"{prefix}weight" in weights:
            return {
                name: weights[prefix + name][:num_known]
                for name in ("weight", "bias")
                if prefix + name in weights
            }
    return {}


def to_channels_last(module: nn.Module) -> nn.Module:
    """Convert `module`, unless a layer has `channels_last = False`."""
    is_supported = all(getattr(layer, "channels_last", True) for layer in module.modules())
    return module.to(memory_format=torch.channels_last) if is_supported else module


def disable_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)
