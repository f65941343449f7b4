"""Outlier Exposure (Hendrycks, Mazeika and Dietterich, 2019).

L = mean of -log p_y over the knowns + weight * mean of -mean_c(log p_c) over the negatives.
"""

from typing import Any

from torch import Tensor

from osr_bench.data.datamodule import Batch
from osr_bench.training.losses import compute_known_cross_entropy, compute_masked_mean
from osr_bench.training.module import OpenSetModule


def compute_uniformity_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return -compute_masked_mean(logits.log_softmax(dim=1).mean(dim=1), labels < 0)


class OutlierExposure(OpenSetModule):
    """Trains negatives toward a uniform softmax. Unlike EOS, it averages knowns and negatives separately.

    Args:
        *args: The arguments of `OpenSetModule`.
        weight: Scales the negatives' term.
    """

    monitor = "val/confidence"
    negatives = "paired"
    applies_label_smoothing = True

    def __init__(self, *args: Any, weight: float) -> None:
        super().__init__(*args)
        self.weight = weight

    def loss(self, batch: Batch) -> Tensor:
        logits, labels = self(batch.inputs)[1], batch.labels
        cross_entropy = compute_known_cross_entropy(logits, labels, self.label_smoothing)
        return cross_entropy + self.weight * compute_uniformity_loss(logits, labels)
