"""The maximum softmax probability p, as log-odds: `score = log(p / (1 - p))`.

Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution Examples in Neural
Networks", ICLR 2017.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from osr_bench.config.hyperparameters import StrictModel
from osr_bench.posthoc.samples import Samples
from osr_bench.posthoc.scorer import Prediction, Scorer


def compute_top_log_odds(logits: Tensor, known_count: int) -> Prediction:
    """Compute the log-odds of the most likely known class, in the softmax over all logits.

    Args:
        logits: Shape (N, K).
        known_count: The number of leading logits that belong to known classes.

    Returns:
        Class indices and float64 scores of shape (N,).
    """
    logits = logits.double()
    top, label = logits[:, :known_count].max(dim=1)
    return Prediction(label, top - logits.scatter(1, label[:, None], -torch.inf).logsumexp(dim=1))


class _MaxSoftmaxSettings(StrictModel):
    extra_outputs: NonNegativeInt


@dataclass(eq=False)
class MaxSoftmax(Scorer):
    """The log-odds of the largest softmax probability, which do not saturate as the probability does.

    Args:
        extra_outputs: The number of trailing logits, such as PROSER's dummy, that are part of the softmax
            but never predicted.

    Raises:
        InputError: If `extra_outputs` is not an integer >= 0.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(MaxSoftmax().predict(features, logits).score.item(), 3)
        2.0
    """

    extra_outputs: int = 0

    score_name = "log-odds"
    needs_training_set = False
    settings_schema = _MaxSoftmaxSettings

    def score(self, queries: Samples) -> Prediction:
        """Return the known class with the largest logit, and its log-odds."""
        return compute_top_log_odds(queries.logits, queries.logits.shape[1] - self.extra_outputs)

    def compute_probabilities(self, queries: Samples) -> Tensor:
        """Return the softmax without the extra outputs, of shape (N, C)."""
        return queries.logits.double().softmax(dim=1)[:, : queries.logits.shape[1] - self.extra_outputs]

    @staticmethod
    def score_to_probability(score: Tensor) -> Tensor:
        """Return the sigmoid of the log-odds."""
        return score.sigmoid()
