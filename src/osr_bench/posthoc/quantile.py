"""An exact quantile of all known training features, without a copy of them."""

import math

import torch
from torch import Tensor

from osr_bench.posthoc.covariance import list_known_blocks
from osr_bench.posthoc.samples import TrainingSet

SAMPLE_SIZE = 2**16
INITIAL_MARGIN = 512  # Four standard deviations of a quantile's rank in the sample.


def compute_feature_quantile(train: TrainingSet, fraction: float) -> float:
    """Compute `numpy.quantile` of all values of the known training features.

    A random sample brackets the quantile, and only the values in the bracket, about 2%, are stored.

    Args:
        train: The training set.
        fraction: From 0 to 1.

    Returns:
        The quantile, interpolated linearly. It does not depend on the sample.
    """
    known, width = (train.labels >= 0).nonzero()[:, 0], train.features.shape[1]
    value_count = len(known) * width
    drawn = torch.randint(value_count, (min(SAMPLE_SIZE, value_count),), generator=torch.Generator())
    drawn = drawn.to(known.device)
    sample = train.features[known[drawn // width], drawn % width].sort().values
    position, center = fraction * (value_count - 1), int(fraction * len(sample))
    ranks, margin = (math.floor(position), math.ceil(position)), INITIAL_MARGIN
    while True:
        low = float(sample[center - margin]) if center >= margin else -math.inf
        high = float(sample[center + margin]) if center + margin < len(sample) else math.inf
        if values := _select_in_bracket(train, ranks, low, high):
            return values[0] + (values[1] - values[0]) * (position - ranks[0])
        margin *= 4


def _select_in_bracket(train: TrainingSet, ranks: tuple[int, int], low: float, high: float) -> list[float]:
    """Return the values at the ascending 0-based `ranks`, or nothing if one lies outside [low, high]."""
    below_count = low_count = high_count = 0
    parts: list[Tensor] = []
    for rows in list_known_blocks(train):
        values = train.features.index_select(0, rows)
        below_count += int((values < low).count_nonzero())
        values = values[values.clamp(low, high) == values]
        # Ties with a bound, such as the zeros of a ReLU, are counted and not stored.
        low_count += int((values == low).count_nonzero())
        values = values[values > low]
        high_count += int((values == high).count_nonzero())
        parts.append(values[values < high])
    interior = torch.cat(parts)
    indices = [rank - below_count - low_count for rank in ranks]
    if indices[0] < -low_count or indices[1] >= len(interior) + high_count:
        return []
    return [
        low if index < 0 else high if index >= len(interior) else float(interior.kthvalue(index + 1).values)
        for index in indices
    ]
