"""Scorers without a fit: functions of one sample's logits z, their softmax p and its feature f."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from osr_bench.posthoc.samples import Samples
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.posthoc.softmax import compute_top_log_odds
from osr_bench.utils.blocks import get_block_row_count, list_slices

NEGLIGIBLE_LOG = -40  # Below it, log(1 + x) is x in float64.


def score_top_class(queries: Samples, formula: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Prediction:
    """Predict the class with the largest logit, and evaluate `formula` in float64 blocks.

    Args:
        queries: N samples with logits.
        formula: Maps features (B, D), logits (B, C) and predicted classes (B,) to scores (B,).

    Returns:
        Class indices and scores of shape (N,).
    """
    label = queries.logits.argmax(dim=1)
    if torch.compiler.is_exporting():  # A loop over blocks would fix the batch size.
        return Prediction(label, formula(queries.features.double(), queries.logits.double(), label))
    score = torch.empty_like(label, dtype=torch.float64)
    width = max(queries.features.shape[1], queries.logits.shape[1])
    for rows in list_slices(len(label), get_block_row_count(width, label.device)):
        score[rows] = formula(queries.features[rows].double(), queries.logits[rows].double(), label[rows])
    return Prediction(label, score)


@dataclass(eq=False)
class MaxLogit(Scorer):
    """The largest logit: `score = max(z)`.

    Hendrycks et al., "Scaling Out-of-Distribution Detection for Real-World Settings", ICML 2022.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(MaxLogit().predict(features, logits).score.item(), 3)
        2.0
    """

    score_name = "largest logit"
    needs_training_set = False

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        top, label = queries.logits.max(dim=1)
        return Prediction(label, top)


@dataclass(eq=False)
class EnergyScore(Scorer):
    """The negative energy at temperature 1: `score = log(sum(exp(z)))`.

    Liu et al., "Energy-based Out-of-distribution Detection", NeurIPS 2020.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(EnergyScore().predict(features, logits).score.item(), 3)
        2.127
    """

    score_name = "negative energy"
    needs_training_set = False

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(queries, lambda _, logits, __: logits.logsumexp(dim=1))


@dataclass(eq=False)
class Entropy(Scorer):
    """The negative log of the softmax's Shannon entropy: `score = -log(H)`, with `H = -sum(p log(p))`.

    It ranks samples as -H does, and keeps increasing where H rounds to 0.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(Entropy().predict(features, logits).score.item(), 3)
        1.007
    """

    score_name = "negative log-entropy"
    needs_training_set = False

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(queries, lambda _, logits, __: -_compute_log_entropy(logits))


@dataclass(eq=False)
class ProbabilityTimesMagnitude(Scorer):
    """The score of Objectosphere: `score = max(p) ||f||`.

    Dhamija, Günther and Boult, "Reducing Network Agnostophobia", NeurIPS 2018.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(ProbabilityTimesMagnitude().predict(features, logits).score.item(), 3)
        4.404
    """

    score_name = "probability times norm"
    needs_training_set = False

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(
            queries, lambda features, logits, _: logits.softmax(dim=1).amax(dim=1) * features.norm(dim=1)
        )


def _compute_log_entropy(logits: Tensor) -> Tensor:
    """H = log(1 + S) + sum(d e^-d) / (1 + S), with d the others' gaps to the top logit, S = sum(e^-d)."""
    log_others = -compute_top_log_odds(logits, logits.shape[1]).score
    log_total = log_others.exp().log1p()
    gaps = logits.amax(dim=1, keepdim=True) - logits
    return torch.logaddexp(
        torch.where(log_others < NEGLIGIBLE_LOG, log_others, log_total.log()),
        (gaps.log() - gaps).logsumexp(dim=1) - log_total,
    )
