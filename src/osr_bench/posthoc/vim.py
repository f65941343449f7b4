"""ViM: `score = log(sum(exp(z))) - alpha r(f)`.

r is the length of `f - o` outside the principal subspace of the training features about the origin
`o = -W^+ b`, and alpha is the training mean of the largest logit divided by that of r.

Wang et al., "ViM: Out-Of-Distribution with Virtual-logit Matching", CVPR 2022.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import ViMSettings
from osr_bench.errors import InputError
from osr_bench.posthoc.covariance import MIN_EIGENVALUE, compute_known_mean, iterate_known_features
from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.distributed import DistributedContext

log = logging.getLogger(__name__)

MAX_DEFAULT_RANK_FRACTION = 0.75
HEAD_RANK_TOLERANCE = 1e-6  # Smaller singular values, relative to the largest, are float32 rounding.


@dataclass(eq=False)
class ViM(Scorer):
    """The energy score less a virtual logit, which grows with the distance from the principal subspace.

    Args:
        dimension: That of the principal subspace, limited to the training features' rank less 1. None is
            the paper's 1000 from 2048 features, 512 from 768, and else half the features; or half the rank,
            if the paper's value exceeds 3/4 of the rank.

    Raises:
        InputError: If `dimension` is invalid.

    Examples:
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[4.0, 0], [0, 2]])
        >>> scorer = ViM(1).fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(features, logits=features).score.round(decimals=3).tolist()
        [4.018, -3.873]
    """

    dimension: int | None = None

    score_name = "energy less virtual logit"
    settings_schema = ViMSettings
    needs_head = True

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Compute the eigenvectors once, and each scorer's residual basis and alpha."""
        mean_logit = float(train.logits.amax(dim=1)[train.labels >= 0].double().mean())
        if mean_logit <= 0:
            raise InputError(
                f"ViM needs a positive largest training logit, got a mean of {mean_logit:.3g}, which would "
                "invert its residual term. Use Mahalanobis or KNN."
            )
        origin = -torch.linalg.pinv(train.weight, rtol=HEAD_RANK_TOLERANCE) @ train.bias
        moments = origin.new_zeros(len(origin), len(origin))
        for features in iterate_known_features(train):
            features -= origin
            moments.addmm_(features.T, features)
        eigenvalues, eigenvectors = torch.linalg.eigh(moments)
        if (rank := int((eigenvalues > MIN_EIGENVALUE * eigenvalues[-1]).sum())) < 2:
            raise InputError(f"ViM needs training features of rank 2 or more, got rank {rank}.")
        for scorer in scorers:
            dimension = scorer._select_dimension(len(origin), rank)
            scorer._fit_residual(train, origin, eigenvectors[:, :-dimension].contiguous(), mean_logit)

    def _fit_residual(self, train: TrainingSet, origin: Tensor, basis: Tensor, mean_logit: float) -> None:
        self.origin_, self.residual_basis_ = origin, basis
        self.alpha_ = mean_logit / float(compute_known_mean(train, self._compute_residual))

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(
            queries,
            lambda features, logits, _: (
                logits.logsumexp(dim=1) - self._compute_residual(features) * self.alpha_
            ),
        )

    def _compute_residual(self, features: Tensor) -> Tensor:
        return ((features - self.origin_) @ self.residual_basis_).norm(dim=1)

    def _select_dimension(self, width: int, rank: int) -> int:
        """At the rank, the training residuals would be rounding error, and alpha arbitrary."""
        if self.dimension is None:
            published = 1000 if width >= 2048 else 512 if width >= 768 else width // 2
            return published if published <= MAX_DEFAULT_RANK_FRACTION * rank else rank // 2
        if self.dimension >= rank:
            log.warning(
                f"dimension={self.dimension} leaves ViM no residual in training features of rank {rank}, "
                f"so dimension is {rank - 1}."
            )
        return min(self.dimension, rank - 1)
