"""NNGuide: `score = E(z) mean(k largest of E(z_i) cos(f, f_i))`, with `E(z) = log(sum(exp(z)))`.

f and z are the feature and the logits, and i runs over a random subset of the known training samples.

Park, Jung and Teoh, "Nearest Neighbor Guidance for Out-of-Distribution Detection", ICCV 2023.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import NNGuideSettings
from osr_bench.errors import InputError
from osr_bench.posthoc.covariance import normalize_rows
from osr_bench.posthoc.knn import limit_neighbor_count
from osr_bench.posthoc.product_search import (
    find_largest_products,
    get_bank_dtype,
    map_neighbors,
    score_query_tiles,
)
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.blocks import get_block_row_count, list_slices
from osr_bench.utils.distributed import DistributedContext

DEFAULT_BANK_FRACTION, MIN_DEFAULT_BANK_SIZE = 0.01, 10_000


@dataclass(eq=False)
class NNGuide(Scorer):
    """The energy score times the similarity to confident training samples.

    Args:
        k: The number of neighbors, limited to the size of the bank.
        bank_fraction: The fraction of the training samples that is stored, drawn with a fixed seed. None is
            the paper's 1% on ImageNet, but at least 10,000 samples, or all if there are fewer.

    Raises:
        InputError: If a setting is invalid.

    Examples:
        >>> features = torch.tensor([[2.0, 0], [0, 3]])
        >>> scorer = NNGuide(k=1).fit(features, torch.tensor([0, 1]), logits=features)
        >>> scorer.predict(features, logits=features).score.round(decimals=2).tolist()
        [4.52, 9.29]
    """

    k: int = 10
    bank_fraction: float | None = None

    score_name = "guided energy"
    settings_schema = NNGuideSettings

    @property
    def group_key(self) -> Hashable:
        """Scorers with the same `bank_fraction` share their bank and its search."""
        return self.bank_fraction

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Store the normalized features of the bank's samples, each times its energy score."""
        indices, width = scorers[0]._draw_bank_indices(train.labels), train.features.shape[1]
        bank = train.features.new_empty(len(indices), width, dtype=get_bank_dtype(width))
        energies = bank.new_empty(len(indices), dtype=torch.float64)
        for rows in list_slices(len(indices), get_block_row_count(width, bank.device)):
            energies[rows] = train.logits[indices[rows]].double().logsumexp(dim=1)
            bank[rows] = normalize_rows(train.features[indices[rows]]).mul_(energies[rows, None])
        if (median := energies.median()) <= 0:
            raise InputError(
                f"NNGuide needs a positive logsumexp of the training logits, got a median of {median:.3g}, "
                "which would invert its score. Use a network with a linear head, or KNN."
            )
        for scorer in scorers:
            scorer._set_bank(bank)

    def _set_bank(self, bank: Tensor) -> None:
        self.bank_, self.k_ = bank, limit_neighbor_count(self.k, len(bank))

    @classmethod
    def score_group(
        cls, scorers: Sequence[Self], queries: Samples, distributed: DistributedContext
    ) -> list[Prediction]:
        """Return each scorer's prediction, from one search for the largest k."""
        bank, count = scorers[0].bank_, max(scorer.k_ for scorer in scorers)

        def score_tile(tile: Samples) -> list[Tensor]:
            directions, energy = normalize_rows(tile.features), tile.logits.double().logsumexp(dim=1)
            indices = find_largest_products(directions, bank, bank.new_zeros(len(bank)), count)
            products = map_neighbors(torch.linalg.vecdot, directions, bank, indices)
            return [energy * products[:, : scorer.k_].sum(dim=1) / scorer.k_ for scorer in scorers]

        return score_query_tiles(queries, score_tile, distributed)

    def _draw_bank_indices(self, labels: Tensor) -> Tensor:
        known = (labels >= 0).nonzero()[:, 0]
        size = round((self.bank_fraction or DEFAULT_BANK_FRACTION) * len(known))
        size = max(size, 1 if self.bank_fraction else MIN_DEFAULT_BANK_SIZE)
        order = torch.randperm(len(known), generator=torch.Generator().manual_seed(0))
        return known[order[:size].to(known.device)]
