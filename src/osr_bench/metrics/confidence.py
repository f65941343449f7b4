"""The thesis's weighted average confidence (its Eq. 5.2)."""

import torch
from torch import Tensor
from torchmetrics import Metric


class AverageConfidence(Metric):
    """The average of the knowns' mean true-class probability and the negatives' mean rejection confidence."""

    higher_is_better = True
    full_state_update = False

    totals: Tensor  # Rows: knowns, negatives. Columns: sum of confidences, sample count.

    def __init__(self) -> None:
        super().__init__()
        self.add_state("totals", default=torch.zeros(2, 2, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, probabilities: Tensor, rejection: Tensor, target: Tensor) -> None:
        """Add a batch.

        Args:
            probabilities: Shape (N, C). The probabilities of the known classes.
            rejection: Shape (N,). The confidence that each sample is not known.
            target: Shape (N,). The true classes, below 0 for negatives.
        """
        known = target >= 0
        confidence = torch.where(
            known, probabilities.gather(1, target.clamp(min=0)[:, None])[:, 0], rejection
        )
        membership = torch.stack([known, ~known]).double()
        self.totals += torch.stack([membership @ confidence.double(), membership.sum(dim=1)], dim=1)

    def compute(self) -> Tensor:
        """Return the metric as a scalar tensor, which is NaN without knowns or without negatives."""
        return (self.totals[:, 0] / self.totals[:, 1]).mean()
