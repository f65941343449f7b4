"""OpenMax: `score = log(p / (1 - p))`, for the most likely known class in a softmax over revised logits.

The logit z of rank i = 1..alpha is reduced by `z F (alpha - i) / alpha`, and the reductions sum to an
additional "unknown" logit. F is the class's Weibull CDF at the query's distance from the class mean. As in
the thesis, the means are those of the features rather than of the logits.

Bendale and Boult, "Towards Open Set Deep Networks", CVPR 2016.
"""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from osr_bench.config.hyperparameters import Distance, OpenMaxSettings
from osr_bench.errors import format_list
from osr_bench.posthoc.neighbors import DistanceIndex, compute_paired_distances
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.posthoc.weibull import Weibull, compute_cdf, fit_weibull
from osr_bench.utils.blocks import list_slices, map_blocks
from osr_bench.utils.distributed import DistributedContext

log = logging.getLogger(__name__)

QUERY_ROWS = 8192


@dataclass(eq=False)
class OpenMax(Scorer):
    """Moves part of the largest logits to an "unknown" class, by the query's distance from the class means.

    Every query is an outlier of a class without correctly classified training samples.

    Args:
        tail_size: The number of largest distances from a class's mean in its Weibull fit, at least 2. Only
            correctly classified samples count.
        distance_multiplier: The positive factor on the distances in the fit. It does not apply to queries.
        alpha: The number of largest logits to revise, at least 1.
        distance: "cosine" or "euclidean".

    Raises:
        InputError: If a setting is invalid.

    Examples:
        >>> features = torch.tensor([[3.0, 0], [4, 0], [6, 0], [0, 3], [0, 4], [0, 6]])
        >>> scorer = OpenMax(distance="euclidean").fit(features, torch.arange(6) // 3, logits=features)
        >>> queries, logits = torch.tensor([[4.0, 0], [40, 0]]), torch.tensor([[4.0, 0], [4, 0]])
        >>> (scorer.predict(queries, logits).score > 0).tolist()
        [True, False]
    """

    tail_size: int = 20
    distance_multiplier: float = 3.0
    alpha: int = 3
    distance: Distance = "cosine"

    score_name = "log-odds"
    settings_schema = OpenMaxSettings
    score_to_probability = staticmethod(torch.sigmoid)

    @property
    def group_key(self) -> Hashable:
        """The setting that determines the distances from the class means."""
        return self.distance

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Fit all `scorers` from one set of class means and distances."""
        means, class_distances = _compute_class_distances(train, scorers[0].distance)
        sizes = torch.tensor([len(distances) for distances in class_distances], device=means.device)
        if (sizes == 0).any():
            log.warning(
                "OpenMax treats every sample as an outlier of the classes without correctly classified "
                f"training samples: {format_list(train.classes[sizes == 0].tolist())}."
            )
        index = DistanceIndex(means, scorers[0].distance)
        max_tail_size = max(scorer.tail_size for scorer in scorers)
        farthest = [
            distances.topk(min(max_tail_size, len(distances))).values for distances in class_distances
        ]
        ranked = pad_sequence([*farthest, means.new_zeros(1)], batch_first=True)[:-1]
        fits: dict[tuple[int, float], tuple[Tensor, Weibull]] = {}
        for scorer in scorers:
            tail, multiplier = point = scorer.tail_size, scorer.distance_multiplier
            if point not in fits:
                counts = sizes.clamp(1, tail)
                start = ranked.gather(1, counts[:, None] - 1)
                weibull = fit_weibull((ranked[:, :tail] - start).clamp_(min=0), multiplier, counts)
                fits[point] = (multiplier * start[:, 0]).masked_fill(sizes == 0, -1e30), weibull
            scorer._set_fitted_state(index, *fits[point])

    @classmethod
    def score_group(
        cls, scorers: Sequence[Self], queries: Samples, distributed: DistributedContext
    ) -> list[Prediction]:
        """Return each scorer's prediction, from one ranking of the logits."""

        def score_block(rows: slice) -> tuple[Tensor, Tensor]:
            distances = scorers[0].means_.compute_distances(queries.features[rows])
            ranking = _Ranking(queries.logits[rows], distances, scorers)
            labels, scores = zip(*map(ranking.compute_log_odds, scorers), strict=True)
            return torch.cat(labels), torch.cat(scores)

        blocks, device = list_slices(len(queries.features), QUERY_ROWS), queries.features.device
        return list(
            map(Prediction, *map_blocks(score_block, blocks, "Scoring with OpenMax", distributed, device))
        )

    def score_dense(self, queries: Samples) -> Prediction:
        """Return the prediction of `score`, in one block."""
        distances = self.means_.compute_dense_distances(queries.features)
        label, score = _Ranking(queries.logits, distances, [self]).compute_log_odds(self)
        return Prediction(label[0], score[0])

    def compute_probabilities(self, queries: Samples) -> Tensor:
        """Return the softmax of the revised logits without the unknown class, of shape (N, C)."""
        parts = []
        for rows in list_slices(len(queries.features), QUERY_ROWS):
            ranking = _Ranking(
                queries.logits[rows], self.means_.compute_distances(queries.features[rows]), [self]
            )
            revised, unknown = ranking.revise_logits(self)
            logits = queries.logits[rows].double().scatter(1, ranking.classes.T, revised.T)
            parts.append(torch.cat([logits, unknown.T], dim=1).softmax(dim=1)[:, :-1])
        return torch.cat(parts)

    def learned(self) -> dict[str, Any]:
        """Return the learned attributes as tensors."""
        return super().learned() | {"means_": self.means_.vectors, "weibull_": torch.stack(self.weibull_)}

    def recall(self, learned: dict[str, Any]) -> None:
        """Rebuild the distance index and the Weibull parameters from `learned`."""
        super().recall(learned)
        self.means_, self.weibull_ = (
            DistanceIndex(learned["means_"], self.distance),
            Weibull(*learned["weibull_"]),
        )

    def _set_fitted_state(self, means: DistanceIndex, tail_start: Tensor, weibull: Weibull) -> None:
        self.means_, self.tail_start_, self.weibull_ = means, tail_start, weibull


class _Ranking:
    """The largest logits of N queries, of shape (alpha, N). No other logit is revised or predicted."""

    def __init__(self, logits: Tensor, distances: Tensor, scorers: Sequence[OpenMax]) -> None:
        alphas = {scorer.alpha for scorer in scorers}
        logits, classes = logits.sort(dim=1, descending=True, stable=True)
        logits, classes = logits.double(), classes[:, : max(alphas)]
        self.logits, self.classes = logits[:, : max(alphas)].T.contiguous(), classes.T.contiguous()
        self.remainder = {alpha: logits[:, alpha:].logsumexp(dim=1)[None] for alpha in alphas}
        self._distances = distances.gather(1, classes).T.contiguous()
        self._weibull: Weibull | None = None

    def compute_log_odds(self, scorer: OpenMax) -> tuple[Tensor, Tensor]:
        """Return the most likely known class and its log-odds, both of shape (1, N)."""
        revised, unknown = self.revise_logits(scorer)
        top, rank = revised.max(dim=0, keepdim=True)
        competitors = [revised.scatter(0, rank, -torch.inf), unknown, self.remainder[scorer.alpha]]
        return self.classes.gather(0, rank), top - torch.cat(competitors).logsumexp(dim=0)

    def revise_logits(self, scorer: OpenMax) -> tuple[Tensor, Tensor]:
        """Return the `alpha` largest logits after revision, and the unknown logit."""
        if self._weibull is not scorer.weibull_:
            self._weibull = scorer.weibull_
            weibull = Weibull(*(part[self.classes] for part in scorer.weibull_))
            excess = self._distances - scorer.tail_start_[self.classes]
            self._outlier_logits = self.logits * compute_cdf(weibull.compute_log_hazard(excess))
        logits = self.logits[: scorer.alpha]
        rank = torch.arange(1, len(logits) + 1, dtype=logits.dtype, device=logits.device)[:, None]
        removed = self._outlier_logits[: scorer.alpha] * ((scorer.alpha - rank) / scorer.alpha)
        return logits - removed, removed.sum(dim=0, keepdim=True)


def _compute_class_distances(train: TrainingSet, distance: Distance) -> tuple[Tensor, list[Tensor]]:
    """Return each class's mean over its correctly classified samples, and their distances from it."""
    correct = (train.logits.argmax(dim=1) == train.labels).nonzero()[:, 0]
    labels, order = train.labels[correct].sort(stable=True)
    means, class_distances = [], []
    for members in correct[order].split(labels.bincount(minlength=len(train.classes)).tolist()):
        features = train.features.index_select(0, members).double()
        means.append(features.sum(dim=0) / max(1, len(features)))
        class_distances.append(compute_paired_distances(features, means[-1], distance))
    return torch.stack(means), class_distances
