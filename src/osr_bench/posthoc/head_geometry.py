"""Scorers that relate the feature f to the head's weight vectors w_c and the mean training feature mu.

z are the logits, and m is the class of the largest. A zero denominator gives the score -inf.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import FDBDSettings, NCISettings
from osr_bench.posthoc.covariance import compute_known_mean
from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.distributed import DistributedContext

MIN_SQUARED_DISTANCE = 1e-12  # Relative to the longest weight vector's; below it, two vectors are equal.


@dataclass(eq=False)
class FDBD(Scorer):
    """fDBD: `score = sum_c((z_m - z_c) / ||w_m - w_c||) / ||f - mu||`, over the classes with w_c != w_m.

    Liu and Qin, "Fast Decision Boundary based Out-of-Distribution Detector", ICML 2024.

    Args:
        distance_as_normalizer: If False, the denominator is `||f||`, as OpenOOD also tries.

    Raises:
        InputError: If `distance_as_normalizer` is invalid.

    Examples:
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[2.0, 0], [0, 2]])
        >>> scorer = FDBD().fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(features, logits=features).score.round(decimals=3).tolist()
        [1.0, 1.0]
    """

    distance_as_normalizer: bool = True

    score_name = "relative boundary distance"
    settings_schema = FDBDSettings
    needs_head = True

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Compute the mean feature, and the inverse distances between the weight vectors."""
        mean, weight = compute_known_mean(train), train.weight - train.weight.mean(dim=0)
        lengths = weight.square().sum(dim=1)
        squared = torch.addmm(lengths, weight, weight.T, alpha=-2).add_(lengths[:, None])
        inverse = squared.masked_fill_(squared <= MIN_SQUARED_DISTANCE * lengths.max(), math.inf).rsqrt_()
        for scorer in scorers:
            scorer._set_fit(mean, inverse)

    def _set_fit(self, mean: Tensor, inverse_distances: Tensor) -> None:
        self.center_ = mean if self.distance_as_normalizer else torch.zeros_like(mean)
        self.inverse_distances_ = inverse_distances

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(queries, self._compute_ratio)

    def _compute_ratio(self, features: Tensor, logits: Tensor, label: Tensor) -> Tensor:
        gaps = logits.amax(dim=1, keepdim=True) - logits
        total = torch.linalg.vecdot(gaps, self.inverse_distances_.index_select(0, label))
        return _divide_by_length(total, features - self.center_)


@dataclass(eq=False)
class NCI(Scorer):
    """NCI: `score = w_m . (f - mu) / ||f - mu|| + alpha sum(|f|)`.

    Liu and Qin, "Detecting Out-of-Distribution Through the Lens of Neural Collapse", CVPR 2025.

    Args:
        alpha: The weight of the feature's L1 norm, at least 0.

    Raises:
        InputError: If `alpha` is invalid.

    Examples:
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[2.0, 0], [0, 2]])
        >>> scorer = NCI(alpha=1).fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(features, logits=features).score.round(decimals=3).tolist()
        [2.707, 2.707]
    """

    alpha: float = 1e-4

    score_name = "proximity to the weight vector"
    settings_schema = NCISettings
    needs_head = True

    def learn(self, train: TrainingSet) -> None:
        """Compute the mean feature."""
        self.center_, self.weight_ = compute_known_mean(train), train.weight

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(queries, self._compute_proximity)

    def _compute_proximity(self, features: Tensor, _: Tensor, label: Tensor) -> Tensor:
        centered = features - self.center_
        projection = torch.linalg.vecdot(centered, self.weight_.index_select(0, label))
        return _divide_by_length(projection, centered) + features.abs().sum(dim=1) * self.alpha


def _divide_by_length(values: Tensor, vectors: Tensor) -> Tensor:
    lengths = vectors.norm(dim=1)
    return torch.where(lengths > 0, values / lengths, -math.inf)
