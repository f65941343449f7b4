"""Heads, which map features (N, D) to logits. Each constructor also receives the network's previous head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LinearHead(nn.Linear):
    """A linear layer from shape (N, D) to (N, C + extra_outputs).

    Args:
        feature_dim: D, the size of a feature vector.
        class_count: C, the number of known classes.
        bias: Whether the layer has a bias.
        extra_outputs: The number of outputs after the known classes'.
    """

    def __init__(
        self,
        feature_dim: int,
        class_count: int,
        _previous: nn.Module | None = None,
        *,
        bias: bool = True,
        extra_outputs: int = 0,
    ) -> None:
        super().__init__(feature_dim, class_count + extra_outputs, bias)


class DistanceHead(nn.Module):
    """The logits are the squared distances to trainable class means, times `-scale`.

    With `mean_rms`, only the means' directions are trained, and each has that root mean square. Free means
    differ in length, which biases the logits, and shrink under weight decay until confident samples
    lie beyond them, which inverts the score.

    Args:
        feature_dim: D, the size of a feature vector.
        class_count: C, the number of known classes.
        scale: The factor of the squared distances.
        mean_rms: The root mean square of each mean. None trains their lengths too.

    Examples:
        >>> DistanceHead(4, 2, scale=0.5, mean_rms=3)(torch.zeros(1, 4)).detach().round()
        tensor([[-18., -18.]])
    """

    def __init__(
        self,
        feature_dim: int,
        class_count: int,
        _previous: nn.Module | None = None,
        *,
        scale: float,
        mean_rms: float | None = None,
    ) -> None:
        super().__init__()
        self.points = nn.Parameter(torch.randn(class_count, feature_dim))
        self.scale, self.mean_norm = scale, mean_rms and mean_rms * feature_dim**0.5

    def forward(self, features: Tensor) -> Tensor:
        means = self.mean_norm * F.normalize(self.points) if self.mean_norm else self.points
        return -self.scale * compute_squared_distances(features, means)


class ReciprocalHead(nn.Module):
    """Each class's trainable point represents all other samples, so its logit grows with the distance.

    Args:
        feature_dim: D, the size of a feature vector.
        class_count: C, the number of known classes.
    """

    def __init__(self, feature_dim: int, class_count: int, _previous: nn.Module | None = None) -> None:
        super().__init__()
        self.points = nn.Parameter(0.1 * torch.randn(class_count, feature_dim))

    def forward(self, features: Tensor) -> Tensor:
        return compute_squared_distances(features, self.points) / features.shape[1] - features @ self.points.T


class BoundaryHead(nn.Module):
    """The highest logit is that of the nearest centroid, and equals its radius minus the distance to it.

    Args:
        feature_dim: D, the size of a feature vector.
        class_count: C, the number of known classes.
    """

    centroids: Tensor

    def __init__(self, feature_dim: int, class_count: int, _previous: nn.Module | None = None) -> None:
        super().__init__()
        self.register_buffer("centroids", torch.zeros(class_count, feature_dim))
        self.unconstrained_radii = nn.Parameter(torch.randn(class_count))

    @property
    def radii(self) -> Tensor:
        return F.softplus(self.unconstrained_radii)

    def forward(self, features: Tensor) -> Tensor:
        distances = compute_squared_distances(features, self.centroids).clamp(min=0).sqrt()
        return self.radii[distances.argmin(dim=1), None] - distances


class PlaceholderHead(nn.Module):
    """Returns shape (N, C + 1): the known logits of `base`, and the maximum of the dummy classifiers.

    Outside training, that last logit includes `dummy_bias`.

    Args:
        feature_dim: D, the size of a feature vector.
        class_count: C, the number of known classes.
        base: The previous head, with at least C outputs.
        num_dummies: The number of dummy classifiers.
    """

    dummy_bias: Tensor

    def __init__(self, feature_dim: int, class_count: int, base: nn.Module, *, num_dummies: int) -> None:
        super().__init__()
        self.base, self.class_count = base, class_count
        self.dummies = nn.Linear(feature_dim, num_dummies)
        self.register_buffer("dummy_bias", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        dummy = self.dummies(features).amax(dim=1, keepdim=True) + (0.0 if self.training else self.dummy_bias)
        return torch.cat([self.base(features)[:, : self.class_count], dummy], dim=1)


def compute_squared_distances(features: Tensor, points: Tensor) -> Tensor:
    """Return float32 (N, C). In float64, the product form loses no digit that float32 can represent."""
    features, points = features.double(), points.double()
    squared_norms = features.square().sum(dim=1, keepdim=True) + points.square().sum(dim=1)
    return (squared_norms - 2 * features @ points.T).float()
