"""Mahalanobis scores, from `d_c = (f - mu_c)' S^+ (f - mu_c)`.

mu_c is the mean training feature of class c, and S^+ the pseudo-inverse of the within-class covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from osr_bench.config.hyperparameters import MahalanobisSettings, Shrinkage
from osr_bench.errors import InputError
from osr_bench.posthoc.covariance import (
    PooledCovariance,
    compute_pooled_covariance,
    compute_whitening,
    normalize_rows,
    shrink_covariance,
)
from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.distributed import DistributedContext

MIN_SAMPLES_PER_FEATURE = 10  # With fewer, the smallest eigenvalues are underestimated by half or more.
MIN_VARIANCE = 1e-20  # Relative to the squared class means; the rounding of a float64 mean is below it.


@dataclass(eq=False)
class Mahalanobis(Scorer):
    """The squared Mahalanobis distance to the nearest class mean: `score = -min_c d_c`.

    Lee et al., "A Simple Unified Framework for Detecting Out-of-Distribution Samples and Adversarial
    Attacks", NeurIPS 2018, on one layer and without input perturbation.

    Args:
        shrinkage: The weight, from 0 to 1, of the scaled identity in the covariance, or "ledoit_wolf" to
            estimate it. None is the paper's 0 with at least 10 samples per feature, else "ledoit_wolf".

    Raises:
        InputError: If `shrinkage` is invalid.

    Examples:
        >>> import torch
        >>> features = torch.tensor([[4.0, 1], [4, -1], [1, 4], [-1, 4]])
        >>> scorer = Mahalanobis(shrinkage=0).fit(features, torch.tensor([0, 0, 1, 1]), logits=features)
        >>> queries = torch.tensor([[6.0, 0]])
        >>> round(scorer.predict(queries, logits=queries).score.item(), 3)
        -8.0
    """

    shrinkage: Shrinkage = None

    score_name = "negative squared distance"
    settings_schema = MahalanobisSettings

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Compute the moments once, and each scorer's whitening."""
        moments = compute_pooled_covariance(train, cls._transform_features)
        if moments.covariance.trace() <= MIN_VARIANCE * moments.means.square().sum(dim=1).max():
            raise InputError(
                f"{cls.__name__} needs features that vary within a class, got a covariance of 0 from "
                f"{int(moments.counts.sum())} training samples of {len(moments.counts)} classes."
            )
        for scorer in scorers:
            covariance = shrink_covariance(moments.covariance, scorer._select_shrinkage(moments))
            scorer._fit_gaussians(moments, covariance)

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(
            queries,
            lambda features, *_: -self._compute_distance(self._transform_features(features) - self.center_),
        )

    @staticmethod
    def _transform_features(features: Tensor) -> Tensor:
        return features.double()

    def _select_shrinkage(self, moments: PooledCovariance) -> float:
        if self.shrinkage is None:
            has_enough_samples = moments.counts.sum() >= MIN_SAMPLES_PER_FEATURE * len(moments.covariance)
            return 0.0 if has_enough_samples else moments.shrinkage
        return moments.shrinkage if self.shrinkage == "ledoit_wolf" else self.shrinkage

    def _fit_gaussians(self, moments: PooledCovariance, covariance: Tensor) -> None:
        self.center_ = moments.counts @ moments.means / moments.counts.sum()
        self.whitening_ = compute_whitening(covariance)
        self.means_ = (moments.means - self.center_) @ self.whitening_
        self.offsets_ = self.means_.square().sum(dim=1) / 2

    def _compute_distance(self, centered: Tensor) -> Tensor:
        whitened = centered @ self.whitening_
        # The product only selects the class. The distance comes from a difference, without cancellation.
        nearest = (whitened @ self.means_.T - self.offsets_).argmax(dim=1)
        return (whitened - self.means_[nearest]).square().sum(dim=1)


@dataclass(eq=False)
class MahalanobisPlusPlus(Mahalanobis):
    """`Mahalanobis` on features that are scaled to length 1, in the fit and in the queries.

    Müller and Hein, "Mahalanobis++: Improving OOD Detection via Feature Normalization", ICML 2025.

    Examples:
        >>> import torch
        >>> features = torch.tensor([[4.0, 1], [4, -1], [1, 4], [-1, 4]])
        >>> scorer = MahalanobisPlusPlus().fit(features, torch.tensor([0, 0, 1, 1]), logits=features)
        >>> queries = torch.tensor([[6.0, 0], [60, 0]])
        >>> scorer.predict(queries, logits=queries).score.round(decimals=3).tolist()
        [-0.03, -0.03]
    """

    @staticmethod
    def _transform_features(features: Tensor) -> Tensor:
        return normalize_rows(features)


@dataclass(eq=False)
class RelativeMahalanobis(Mahalanobis):
    """`score = d_0 - min_c d_c`, where d_0 uses the mean and covariance of all training features.

    Ren et al., "A Simple Fix to Mahalanobis Distance for Improving Near-OOD Detection", 2021.

    Examples:
        >>> import torch
        >>> features = torch.tensor([[4.0, 1], [4, -1], [1, 4], [-1, 4]])
        >>> scorer = RelativeMahalanobis().fit(features, torch.tensor([0, 0, 1, 1]), logits=features)
        >>> queries = torch.tensor([[4.0, 0]])
        >>> round(scorer.predict(queries, logits=queries).score.item(), 3)
        0.941
    """

    score_name = "negative relative distance"

    def _fit_gaussians(self, moments: PooledCovariance, covariance: Tensor) -> None:
        super()._fit_gaussians(moments, covariance)
        # The total covariance is the within-class one plus that of the means, so both shrink alike.
        offsets = moments.means - self.center_
        between_classes = offsets.T * (moments.counts / moments.counts.sum()) @ offsets
        self.background_whitening_ = compute_whitening(covariance + between_classes)

    def _compute_distance(self, centered: Tensor) -> Tensor:
        background = (centered @ self.background_whitening_).square().sum(dim=1)
        return super()._compute_distance(centered) - background
