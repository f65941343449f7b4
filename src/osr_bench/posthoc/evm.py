"""The Extreme Value Machine: `score = max_i(shape_i log((1 + m d_i - d(x, i)) / scale_i))`.

Each known training vector i has a Weibull distribution (shape_i, scale_i), fitted to its distances to the
nearest samples of other classes. d_i is the largest of these distances, and m is the distance multiplier. The
score h is the log of the cumulative hazard, so the inclusion probability is 1 - exp(-exp(h)). This shifted
Weibull is the form of the vast library, which produced the thesis's tables.

With `negative_class`, the negatives are one more class, with the highest log-hazard g. Where g > h, the EVM
would predict that class, so the query is rejected: it scores -1e12 (1 + log(1 + g - h)), with probability 0.

Rudd et al., "The Extreme Value Machine", TPAMI 2018.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
from torch import Tensor

from osr_bench.config.hyperparameters import Distance, EVMSettings
from osr_bench.errors import InputError
from osr_bench.posthoc.evm_fit import MAX_DISTANCES, fit_extreme_vectors
from osr_bench.posthoc.extreme_vectors import (
    ExtremeVectors,
    SearchTable,
    compute_block_minima,
    find_nearest_vectors,
    get_padded_count,
)
from osr_bench.posthoc.neighbors import TILE_ROWS, DistanceIndex, compute_paired_distances
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.posthoc.set_cover import find_greedy_cover
from osr_bench.posthoc.weibull import compute_cdf
from osr_bench.utils.blocks import list_slices, map_blocks
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext

RECENT_CANDIDATE_COUNT = 12
# Outside a support the distance is at least 1, and inside h is above -40 times the largest shape, 1e9.
OUTSIDE_SUPPORT = -1e12
FITTED_NAMES = ("space_", "labels_", "weibulls_")
NEGATIVE_PREFIX = "negative_"  # Of the negative class's `FITTED_NAMES` in the state.


@dataclass(eq=False)
class EVM(Scorer):
    """Predicts the class of the training vector with the highest inclusion probability. Needs no logits.

    A query outside every vector's support has probability 0. It gets the class of its nearest extreme vector
    and scores -1e12 times the distance to it, which ranks such queries below all others.

    Args:
        tail_size: The number of nearest other-class samples in each Weibull fit, at least 2.
        distance_multiplier: The positive factor on the distances in the fit.
        cover_threshold: In (0, 1]. Below 1, a greedy set cover keeps only enough vectors to include every
            sample of their class with this probability.
        distance: "cosine" or "euclidean".
        use_negatives: Whether negatives count as other-class samples in the Weibull fits.
        negative_class: Whether negatives also are the extreme vectors of one further class. A query that it
            wins keeps its best known class, and ranks below all included ones. Needs `use_negatives`.

    Raises:
        InputError: If a setting is invalid.

    Examples:
        >>> features = torch.tensor([[0.0], [1.0], [8.0], [9.0]])
        >>> evm = EVM(distance="euclidean").fit(features, torch.tensor([0, 0, 1, 1]))
        >>> label, score = evm.predict(torch.tensor([[0.5], [50.0]]))
        >>> label.tolist(), evm.score_to_probability(score).round().tolist()
        ([0, 1], [1.0, 0.0])
    """

    tail_size: int = 75
    distance_multiplier: float = 0.5
    cover_threshold: float = 1.0
    distance: Distance = "cosine"
    use_negatives: bool = False
    negative_class: bool = False

    score_name = "log-hazard"
    needs_logits = False
    settings_schema = EVMSettings
    score_to_probability = staticmethod(compute_cdf)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs_negatives = self.use_negatives

    @property
    def group_key(self) -> Hashable:
        """The settings that determine the neighbor search."""
        return self.distance, self.use_negatives, self.negative_class

    @property
    def num_extreme_vectors_(self) -> int:
        """The number of known training vectors that the set cover kept."""
        return int(self.weibulls_.margin.isfinite().sum())

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Fit all `scorers` from one neighbor search."""
        first, class_count = scorers[0], len(train.classes)
        # Sorted by class, with the negatives last.
        labels, order = train.labels.masked_fill(train.labels < 0, class_count).sort(stable=True)
        known_count = int((labels < class_count).sum())
        if not first.use_negatives:
            labels, order = labels[:known_count], order[:known_count]
        elif known_count == len(labels):
            raise InputError("Expected `labels` to contain -1 with `use_negatives=True`, got no negatives.")
        search_index = DistanceIndex(train.features.index_select(0, order), first.distance)
        points = [(scorer.tail_size, scorer.distance_multiplier) for scorer in scorers]

        def fit_rows(models: Sequence[EVM], rows: slice, row_labels: Tensor) -> None:
            index = search_index
            if first.use_negatives:
                index = DistanceIndex(search_index.vectors[rows], first.distance)
            fits = fit_extreme_vectors(search_index, labels, rows, points, distributed)
            for model, weibulls in zip(models, fits, strict=True):
                model.space_, model.labels_, model.weibulls_ = index, row_labels, weibulls
            if to_reduce := [model for model in models if model.cover_threshold < 1]:
                _reduce_models(to_reduce, distributed)

        fit_rows(scorers, slice(0, known_count), labels[:known_count])
        if first.negative_class:
            for scorer in scorers:
                scorer.negatives_ = scorer._create_negative_model()
            rows = slice(known_count, len(labels))
            fit_rows([scorer.negatives_ for scorer in scorers], rows, torch.zeros_like(labels[rows]))

    @classmethod
    def score_group(
        cls, scorers: Sequence[Self], queries: Samples, distributed: DistributedContext
    ) -> list[Prediction]:
        """Return each scorer's prediction, from one distance matrix."""
        index, labels = scorers[0].space_, scorers[0].labels_
        # Points with one tail size rank the vectors alike, so they share the blocks and their minima.
        tails = {scorer.tail_size: scorer for scorer in scorers}
        grouping = {tail: scorer.weibulls_.build_blocks() for tail, scorer in tails.items()}
        tables = [SearchTable(s.weibulls_, grouping[s.tail_size], index.dtype) for s in scorers]
        blocks, padded_count = _list_query_blocks(len(queries.features), index), get_padded_count(len(index))
        buffer = queries.features.new_empty(padded_count * blocks[0].stop, dtype=index.dtype)

        def score_block(rows: slice) -> tuple[Tensor, Tensor]:
            features = queries.features[rows]
            distances = buffer[: padded_count * len(features)].view(padded_count, -1)
            index.fill_transposed(features, distances[: len(index)])
            distances[len(index) :] = torch.finfo(index.dtype).max
            minima = {tail: compute_block_minima(distances, members) for tail, members in grouping.items()}
            nearest = find_nearest_vectors(distances)
            best_vectors: list[Tensor] = []
            for scorer, table in zip(scorers, tables, strict=True):
                # Adjacent grid points often have the same best vectors.
                candidates = torch.stack(
                    [
                        nearest,
                        table.flattest_vector.expand_as(nearest),
                        *best_vectors[-RECENT_CANDIDATE_COUNT:],
                    ]
                )
                best = table.find_best_vectors(distances, minima[scorer.tail_size], candidates)
                best_vectors.append(scorer._fall_back_to_nearest(best, nearest, distances.T))
            # The search only selects the vector; its score uses a float64 distance.
            exact = index.compute_exact_distances(features, torch.stack(best_vectors, dim=1))
            scores = [
                s.weibulls_.compute_log_hazard(d, w)
                for s, d, w in zip(scorers, exact.T, best_vectors, strict=True)
            ]
            return labels[torch.stack(best_vectors)], _rank_outside_support(torch.stack(scores), exact.T)

        predicted, scores = map_blocks(
            score_block, blocks, "Scoring with the EVM", distributed, labels.device
        )
        if scorers[0].negative_class:
            negatives = EVM.score_group([scorer.negatives_ for scorer in scorers], queries, distributed)
            scores = _reject_negatives(scores, torch.stack([each.score for each in negatives]))
        return list(map(Prediction, predicted, scores))

    def score_dense(self, queries: Samples) -> Prediction:
        """Return the prediction of `score`, from the hazards of all extreme vectors."""
        distances = self.space_.compute_dense_distances(queries.features).double()
        top, best = self.weibulls_.compute_log_hazard(distances, slice(None)).max(dim=1)
        nearest = distances.where(self.weibulls_.margin > -math.inf, math.inf).argmin(dim=1)
        best = best.where(top > -math.inf, nearest)
        exact = compute_paired_distances(queries.features, self.space_.vectors[best], self.distance)
        scores = _rank_outside_support(self.weibulls_.compute_log_hazard(exact, best), exact)
        if self.negative_class:
            scores = _reject_negatives(scores, self.negatives_.score_dense(queries).score)
        return Prediction(self.labels_[best], scores)

    def compute_probabilities(self, queries: Samples) -> Tensor:
        """Return each class's highest inclusion probability, of shape (N, C)."""
        index, classes = self.space_, _list_class_slices(self.labels_)
        table = SearchTable(self.weibulls_, self.weibulls_.build_blocks(), index.dtype)

        def score_block(rows: slice) -> Tensor:
            features = queries.features[rows]
            best = [
                class_slice.start
                + table.compute_log_hazard(
                    index.compute_distances(features, class_slice), class_slice
                ).argmax(dim=1)
                for class_slice in classes
            ]
            best_vectors = torch.stack(best, dim=1)
            return self.weibulls_.compute_log_hazard(
                index.compute_exact_distances(features, best_vectors), best_vectors
            )

        blocks = _list_query_blocks(len(queries.features), index)
        hazards = torch.cat(SINGLE_PROCESS.map(score_block, blocks, "Scoring with the EVM"))
        if self.negative_class:
            hazards = _reject_negatives(hazards, self.negatives_.score(queries).score[:, None])
        return compute_cdf(hazards)

    def learned(self) -> dict[str, Any]:
        """Return the learned attributes as tensors."""
        learned = super().learned() | {
            "space_": self.space_.vectors,
            "weibulls_": torch.stack(self.weibulls_),
        }
        if self.negative_class:
            del learned["negatives_"]
            negatives = self.negatives_.learned()
            learned |= {NEGATIVE_PREFIX + name: negatives[name] for name in FITTED_NAMES}
        return learned

    def recall(self, learned: dict[str, Any]) -> None:
        """Rebuild the distance index and the Weibull parameters from `learned`."""
        super().recall(learned)
        self.space_: DistanceIndex = DistanceIndex(learned["space_"], self.distance)
        self.weibulls_: ExtremeVectors = ExtremeVectors(*learned["weibulls_"])
        self.labels_: Tensor = learned["labels_"]
        if self.negative_class:
            self.negatives_: EVM = self._create_negative_model()
            self.negatives_.recall({name: vars(self).pop(NEGATIVE_PREFIX + name) for name in FITTED_NAMES})

    def _create_negative_model(self) -> "EVM":
        """Return an unfitted EVM for the negatives' extreme vectors, so that they use the same search."""
        return EVM(self.tail_size, self.distance_multiplier, self.cover_threshold, self.distance)

    def _fall_back_to_nearest(self, best: Tensor, nearest: Tensor, distances: Tensor) -> Tensor:
        if self.cover_threshold == 1:
            return torch.where(best < 0, nearest, best)
        kept, outside = self.weibulls_.margin.isfinite().nonzero()[:, 0], (best < 0).nonzero()
        return best.index_put((outside[:, 0],), kept[distances[outside, kept].argmin(dim=1)])


def _rank_outside_support(hazards: Tensor, distances: Tensor) -> Tensor:
    return hazards.where(hazards > -math.inf, OUTSIDE_SUPPORT * distances)


def _reject_negatives(hazards: Tensor, negative_hazards: Tensor) -> Tensor:
    """Rank the queries that the negative class wins by its margin, so that they do not tie."""
    margins = (negative_hazards - hazards).clamp(min=0)
    return hazards.where(negative_hazards <= hazards, OUTSIDE_SUPPORT * (1 + margins.log1p()))


def _reduce_models(scorers: Sequence[EVM], distributed: DistributedContext) -> None:
    index = scorers[0].space_

    def cover_class(class_slice: slice) -> list[Tensor]:
        distances, kept = index.compute_distances(index.vectors[class_slice], class_slice), []
        for scorer in scorers:
            # The Weibull CDF, solved for the distance at which it falls to the threshold.
            margin, shape, log_scale = (part[class_slice] for part in scorer.weibulls_)
            radius = margin - torch.expm1(log_scale + math.log(-math.log1p(-scorer.cover_threshold)) / shape)
            kept.append(find_greedy_cover(distances <= radius[:, None].to(distances.dtype)))
        return kept

    masks = map_blocks(
        cover_class,
        _list_class_slices(scorers[0].labels_),
        "Reducing the EVM",
        distributed,
        index.vectors.device,
    )
    for scorer, kept in zip(scorers, masks, strict=True):
        margin = scorer.weibulls_.margin.masked_fill(~kept, -math.inf)
        scorer.weibulls_ = scorer.weibulls_._replace(margin=margin)


def _list_class_slices(sorted_labels: Tensor) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *accumulate(sorted_labels.bincount().tolist())])]


def _list_query_blocks(count: int, index: DistanceIndex) -> list[slice]:
    return list_slices(count, min(TILE_ROWS, max(1, MAX_DISTANCES // len(index))))
