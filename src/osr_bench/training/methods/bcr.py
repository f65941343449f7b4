"""Background-class regularization (Cho and Choo, ECCV 2022).

With D the squared distance to the nearest mean, n features, and the probability of inclusion Q(n/2, D/2),
L = cross-entropy + weight * (mean of -log Q over the knowns, counting only the correctly classified ones,
+ mean of -log(1 - Q) over the negatives). Q is the upper tail of a chi-square distribution.
"""

from typing import Any

from torch import Tensor

from osr_bench.data.datamodule import Batch
from osr_bench.training.incomplete_gamma import compute_log_gamma_tails
from osr_bench.training.losses import compute_known_cross_entropy, compute_masked_mean
from osr_bench.training.methods.distance import DistanceClassifier


def compute_inclusion_loss(squared_distances: Tensor, labels: Tensor, feature_dim: int) -> Tensor:
    """Return the class-inclusion loss of `squared_distances`, shape (N, C)."""
    nearest, predicted = squared_distances.min(dim=1)
    log_outside, log_inside = compute_log_gamma_tails(feature_dim / 2, nearest / 2)
    inside = compute_masked_mean(log_inside * (predicted == labels), labels >= 0)
    return -(inside + compute_masked_mean(log_outside, labels < 0)).to(squared_distances.dtype)


class BCR(DistanceClassifier):
    """The distance classifier with the class-inclusion loss.

    Args:
        *args: The arguments of `OpenSetModule`.
        scale: The factor of the squared distances in the logits.
        weight: Scales the class-inclusion loss.
        mean_rms: The fixed root mean square of each class mean. None trains their lengths too.
    """

    monitor = "val/auoscr"
    negatives = "paired"
    applies_label_smoothing = True

    def __init__(self, *args: Any, scale: float, weight: float, mean_rms: float | None = None) -> None:
        super().__init__(*args, scale=scale, mean_rms=mean_rms)
        self.weight = weight

    def loss(self, batch: Batch) -> Tensor:
        features, logits = self(batch.inputs)
        inclusion = compute_inclusion_loss(-logits / self.scale, batch.labels, features.shape[1])
        cross_entropy = compute_known_cross_entropy(logits, batch.labels, self.label_smoothing)
        return cross_entropy + self.weight * inclusion
