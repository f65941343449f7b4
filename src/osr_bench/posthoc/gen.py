"""GEN: `score = -log(sum((p (1 - p))^gamma))` over the largest softmax probabilities p.

The paper's score has no logarithm. This one ranks alike, and keeps increasing where p rounds to 0 or 1.

Liu, Lochman and Zach, "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection", CVPR 2023.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import GENSettings
from osr_bench.errors import InputError
from osr_bench.posthoc.kernels import select_largest
from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.samples import Samples
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.posthoc.softmax import compute_top_log_odds


@dataclass(eq=False)
class GEN(Scorer):
    """The negative log of the softmax's generalized entropy.

    Args:
        gamma: The exponent, above 0.
        top_classes: The paper's M: the number of largest probabilities in the sum, limited to all.

    Raises:
        InputError: If a setting is invalid.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(GEN().predict(features, logits).score.item(), 3)
        -0.468
    """

    gamma: float = 0.1
    top_classes: int = 100

    score_name = "negative log generalized entropy"
    settings_schema = GENSettings
    needs_training_set = False

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        if (class_count := queries.logits.shape[1]) < 2:
            raise InputError(f"GEN needs `logits` of at least 2 classes, got {class_count}.")
        return score_top_class(queries, lambda _, logits, __: -self._compute_log_entropy(logits))

    def _compute_log_entropy(self, logits: Tensor) -> Tensor:
        largest = select_largest(logits, min(self.top_classes, logits.shape[1]))
        log_odds = compute_top_log_odds(logits, logits.shape[1]).score[:, None]
        log_top = -(-log_odds).exp().log1p()
        # Only the largest probability can exceed 1/2. Its complement comes from the log-odds.
        log_others = largest[:, 1:] - largest[:, :1] + log_top
        log_products = torch.cat([2 * log_top - log_odds, log_others + (-log_others.exp()).log1p()], dim=1)
        return (log_products * self.gamma).logsumexp(dim=1)
