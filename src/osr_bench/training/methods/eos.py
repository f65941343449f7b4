"""The entropic open-set loss (Dhamija, Günther and Boult, "Reducing Network Agnostophobia", 2018).

L = mean over the batch of -log p_y for a known, and -w mean_c(log p_c) for a negative.
"""

from typing import Any

import torch
from torch import Tensor

from osr_bench.data.datamodule import Batch
from osr_bench.training.losses import compute_log_likelihoods
from osr_bench.training.module import OpenSetModule


def compute_entropic_loss(
    logits: Tensor, labels: Tensor, negative_weight: float = 1.0, label_smoothing: float = 0
) -> Tensor:
    """Return one mean over a mixed batch: a known's target is its class, and a negative's is uniform."""
    log_p = logits.log_softmax(dim=1)
    return -torch.where(
        labels >= 0,
        compute_log_likelihoods(log_p, labels, label_smoothing),
        negative_weight * log_p.mean(dim=1),
    ).mean()


class EOS(OpenSetModule):
    """Trains negatives toward a uniform softmax.

    Args:
        *args: The arguments of `OpenSetModule`.
        negative_weight: The weight w of a negative's term.
    """

    monitor = "val/confidence"
    negatives = "mixed"
    applies_label_smoothing = True

    def __init__(self, *args: Any, negative_weight: float) -> None:
        super().__init__(*args)
        self.negative_weight = negative_weight

    def loss(self, batch: Batch) -> Tensor:
        logits = self(batch.inputs)[1]
        return compute_entropic_loss(logits, batch.labels, self.negative_weight, self.label_smoothing)
