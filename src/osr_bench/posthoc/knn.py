"""KNN: `score = -||u - u_(k)||`, where u is the feature scaled to length 1.

u_(k) is the k-th nearest of the known training features, which are scaled alike.

Sun et al., "Out-of-Distribution Detection with Deep Nearest Neighbors", ICML 2022.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import KNNSettings
from osr_bench.posthoc.covariance import compute_known_mean, iterate_known_features, normalize_rows
from osr_bench.posthoc.product_search import (
    find_largest_products,
    get_bank_dtype,
    map_neighbors,
    score_query_tiles,
)
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.distributed import DistributedContext

log = logging.getLogger(__name__)

SAMPLES_PER_NEIGHBOR, MAX_DEFAULT_K = 1000, 1000
RANK_MARGIN = 2  # The float32 search can swap near ties, so this many ranks on each side of k are compared.


def limit_neighbor_count(k: int, bank_size: int) -> int:
    """Return `k`, or `bank_size` with a warning if that is smaller."""
    if k > bank_size:
        log.warning(f"k={k} exceeds the {bank_size} stored training samples, so k is {bank_size}.")
    return min(k, bank_size)


@dataclass(eq=False)
class KNN(Scorer):
    """The negative distance from the normalized feature to the k-th nearest normalized training feature.

    A zero feature has no direction, and scores -inf.

    Args:
        k: The neighbor's rank, limited to the number of training samples. None is that number divided by
            1000, rounded up, and at most 1000: the paper's 50 on CIFAR and 1000 on ImageNet.

    Raises:
        InputError: If `k` is invalid.

    Examples:
        >>> features = torch.tensor([[2.0, 0], [0, 3]])
        >>> scorer = KNN(k=2).fit(features, torch.tensor([0, 1]), logits=features)
        >>> queries = torch.tensor([[5.0, 0]])
        >>> round(scorer.predict(queries, logits=queries).score.item(), 3)
        -1.414
    """

    k: int | None = None

    score_name = "negative neighbor distance"
    settings_schema = KNNSettings

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Store one copy of the normalized features, centered to limit cancellation in the search."""
        center, sample_count = compute_known_mean(train, normalize_rows), int((train.labels >= 0).sum())
        bank = center.new_empty(sample_count, len(center), dtype=get_bank_dtype(len(center)))
        start = 0
        for features in iterate_known_features(train):
            bank[start : start + len(features)] = normalize_rows(features).sub_(center)
            start += len(features)
        offsets = bank.norm(dim=1).square() / -2
        for scorer in scorers:
            scorer._set_bank(center, bank, offsets)

    def _set_bank(self, center: Tensor, bank: Tensor, offsets: Tensor) -> None:
        default_k = min(math.ceil(len(bank) / SAMPLES_PER_NEIGHBOR), MAX_DEFAULT_K)
        self.center_, self.bank_, self.offsets_ = center, bank, offsets
        self.k_ = limit_neighbor_count(self.k or default_k, len(bank))

    @classmethod
    def score_group(
        cls, scorers: Sequence[Self], queries: Samples, distributed: DistributedContext
    ) -> list[Prediction]:
        """Return each scorer's prediction, from one search for the largest k."""
        first = scorers[0]
        count = min(max(scorer.k_ for scorer in scorers) + RANK_MARGIN, len(first.bank_))

        def score_tile(tile: Samples) -> list[Tensor]:
            directions = normalize_rows(tile.features)
            centered, is_zero = directions - first.center_, directions.norm(dim=1) == 0
            indices = find_largest_products(centered, first.bank_, first.offsets_, count)
            return [
                torch.where(is_zero, -math.inf, -scorer._compute_distance(centered, indices))
                for scorer in scorers
            ]

        return score_query_tiles(queries, score_tile, distributed)

    def _compute_distance(self, centered: Tensor, indices: Tensor) -> Tensor:
        start = max(0, self.k_ - 1 - RANK_MARGIN)
        distances = map_neighbors(
            lambda query, neighbors: (neighbors - query).norm(dim=2),
            centered,
            self.bank_,
            indices[:, start : self.k_ + RANK_MARGIN],
        )
        return distances.topk(self.k_ - start, largest=False).values[:, -1]
