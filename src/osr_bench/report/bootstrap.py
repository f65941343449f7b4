"""The bootstrap over test samples. All jobs on a data set use the same resamples, so tests are paired."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

REPLICATE_COUNT = 1000
MAX_BLOCK_ELEMENTS = 2**24  # Samples times replicates in memory at once.
MIN_VECTORIZED_REPLICATES = 200
FPRS = (0.01, 0.1)
METRICS: tuple[str | float, ...] = (*FPRS, "accuracy", "auoscr")


def compute_replicates(jobs_rows: Sequence[Mapping[str, np.ndarray]]) -> list[np.ndarray]:
    """Return an array of shape (metrics, replicates) for each job. All jobs must have the same `target`."""
    target = jobs_rows[0]["target"]
    # Knowns and unknowns have separate generators, so the result does not depend on the block size.
    generators = np.random.default_rng(0).spawn(2)
    block_size = max(1, MAX_BLOCK_ELEMENTS // len(target))
    blocks = []
    for start in range(0, REPLICATE_COUNT, block_size):
        resamples = Resamples(target, min(block_size, REPLICATE_COUNT - start), generators)
        blocks.append([resamples.compute_metrics(rows) for rows in jobs_rows])
    return [np.hstack(parts) for parts in zip(*blocks, strict=True)]


class Resamples:
    """How often each sample is drawn in each replicate. Knowns and unknowns are drawn separately."""

    def __init__(self, target: np.ndarray, count: int, generators: Sequence[np.random.Generator]) -> None:
        self.target = target
        self.weights = np.empty((len(target), count), dtype=np.uint8)
        for mask, generator in zip((target >= 0, target < 0), generators, strict=True):
            size = np.count_nonzero(mask)
            drawn = (generator.integers(size, size=size) for _ in range(count))
            self.weights[mask] = np.array([np.bincount(d, minlength=size).astype(np.uint8) for d in drawn]).T

    def compute_metrics(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return shape (metrics, replicates). The counts are sample weights, so one sort is enough."""
        score = rows["score"]
        order = np.argsort(-score)
        unknowns = order[self.target[order] < 0]
        correct = order[(self.target[order] >= 0) & (rows["label"][order] == self.target[order])]
        above = np.searchsorted(-score[correct], -score[unknowns], side="left")
        at_or_above = np.searchsorted(-score[correct], -score[unknowns], side="right")
        accepted, false_positives = self._accumulate_weights(correct), self._accumulate_weights(unknowns)

        # A replicate's threshold lies just above the first unknown that would exceed the FPR.
        size = len(unknowns)
        allowed = np.searchsorted(np.arange(size + 1) / size, FPRS, side="right") - 1
        first_rejected = np.array([_count_at_most(false_positives, count) - 1 for count in allowed])
        ccr = np.take_along_axis(accepted, above[first_rejected], axis=0)

        # Unknowns that lie between the same two correct samples share a height, and so one term of the area.
        starts = np.flatnonzero(np.diff(above + at_or_above, prepend=-1))
        widths = np.diff(false_positives[np.append(starts, size)], axis=0)
        heights = accepted[above[starts]] + accepted[at_or_above[starts]]
        area = np.einsum("ij,ij->j", heights, widths, dtype=np.int64) / (2 * size)
        return np.vstack([ccr, accepted[-1], area]) / (len(score) - size)

    def _accumulate_weights(self, samples: np.ndarray) -> np.ndarray:
        """Return the cumulative sum of the weights of `samples`, starting with a row of zeros."""
        dtype = np.min_scalar_type(2 * len(self.target))
        counts = np.zeros((len(samples) + 1, self.weights.shape[1]), dtype=dtype)
        counts[1:] = self.weights[samples]
        if counts.shape[1] < MIN_VECTORIZED_REPLICATES:
            return counts.cumsum(axis=0, dtype=dtype, out=counts)
        # Unlike cumsum, this is vectorized across the replicates.
        for previous, row in pairwise(counts):
            row += previous
        return counts


def _count_at_most(counts: np.ndarray, limit: int) -> np.ndarray:
    """Return the number of values <= `limit` in each ascending column."""
    end = np.searchsorted(counts.min(axis=1), limit, side="right")
    return (counts[:end] <= int(limit)).sum(axis=0)


def compute_interval(replicates: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile interval."""
    low, high = np.quantile(replicates, [0.025, 0.975])
    return float(low), float(high)


def compute_p_value(difference: float, replicates: np.ndarray) -> float:
    """Return the two-sided p-value from the bootstrap's standard error.

    An empirical p-value is at least 2 / REPLICATE_COUNT, too high for a correction over many methods.
    """
    error = float(replicates.std(ddof=1))
    return math.erfc(abs(difference) / error / math.sqrt(2)) if error > 1e-12 else 1.0


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values adjusted by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
