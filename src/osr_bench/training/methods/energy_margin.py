"""Energy-bounded learning (Liu, Wang, Owens and Li, "Energy-based Out-of-distribution Detection", 2020).

With the energy E = -logsumexp(z), L = cross-entropy + weight * (mean of max(E - known_margin, 0)^2 over the
knowns + mean of max(negative_margin - E, 0)^2 over the negatives).
"""

from typing import Any

from torch import Tensor

from osr_bench.data.datamodule import Batch
from osr_bench.training.losses import compute_known_cross_entropy, compute_masked_mean
from osr_bench.training.module import OpenSetModule


def compute_energy_margin_loss(
    logits: Tensor, labels: Tensor, known_margin: float, negative_margin: float
) -> Tensor:
    energy = -logits.logsumexp(dim=1)
    excess, deficit = (energy - known_margin).relu(), (negative_margin - energy).relu()
    return compute_masked_mean(excess.square(), labels >= 0) + compute_masked_mean(
        deficit.square(), labels < 0
    )


class EnergyMargin(OpenSetModule):
    """Cross-entropy with squared hinge terms on the energy.

    Args:
        *args: The arguments of `OpenSetModule`.
        weight: Scales the hinge terms.
        known_margin: The upper bound on a known's energy.
        negative_margin: The lower bound on a negative's energy.
    """

    monitor = "val/auoscr"
    negatives = "paired"
    applies_label_smoothing = True

    def __init__(self, *args: Any, weight: float, known_margin: float, negative_margin: float) -> None:
        super().__init__(*args)
        self.weight, self.margins = weight, (known_margin, negative_margin)

    def loss(self, batch: Batch) -> Tensor:
        logits, labels = self(batch.inputs)[1], batch.labels
        hinges = compute_energy_margin_loss(logits, labels, *self.margins)
        return compute_known_cross_entropy(logits, labels, self.label_smoothing) + self.weight * hinges
