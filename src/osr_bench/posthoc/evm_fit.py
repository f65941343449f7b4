"""The Weibull fits of an EVM's extreme vectors, for all grid points from one neighbor search."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from osr_bench.posthoc.extreme_vectors import ExtremeVectors
from osr_bench.posthoc.neighbors import TILE_ROWS, DistanceIndex
from osr_bench.posthoc.weibull import fit_weibull
from osr_bench.utils.blocks import list_slices, map_blocks
from osr_bench.utils.distributed import DistributedContext

MAX_DISTANCES = 2**27  # The most distances in memory at once.


def fit_extreme_vectors(
    index: DistanceIndex,
    labels: Tensor,
    rows: slice,
    points: Sequence[tuple[int, float]],
    distributed: DistributedContext,
) -> list[ExtremeVectors]:
    """Fit a Weibull distribution to each vector's distances to the nearest vectors of other classes.

    Args:
        index: All V vectors that can enter a tail.
        labels: Shape (V,). Their classes, sorted and non-negative.
        rows: Selects the vectors to fit, with an explicit start and stop.
        points: Pairs of a tail size and a distance multiplier.
        distributed: The ranks that share the computation.

    Returns:
        The distributions of the selected vectors, for each of `points`.
    """
    available = len(labels) - labels.bincount()[labels]
    max_available = int(available[rows].max())
    points = [(min(tail_size, max_available), multiplier) for tail_size, multiplier in points]
    distinct = sorted(set(points))
    max_tail_size = distinct[-1][0]

    def fit_block(block: slice) -> list[Tensor]:
        anchors = slice(rows.start + block.start, rows.start + block.stop)
        nearest, fits = index.find_other_class_distances(anchors, labels, max_tail_size), []
        for tail, same_tail in groupby(distinct, key=lambda point: point[0]):
            counts = available[anchors].clamp(max=tail)
            farthest = nearest.gather(1, counts[:, None] - 1)
            gaps = (farthest - nearest[:, :tail]).clamp_(min=0)
            for _, m in same_tail:
                fits.append(torch.stack([m * farthest[:, 0].double(), *fit_weibull(gaps, m, counts)]))
        return fits

    # Complete tiles, so that the distances do not depend on the grid's largest tail size.
    block_size = TILE_ROWS * min(8, max(1, MAX_DISTANCES // 8 // max_tail_size // TILE_ROWS))
    blocks = list_slices(rows.stop - rows.start, block_size)
    fits = map_blocks(fit_block, blocks, "Fitting the EVM", distributed, labels.device)
    fitted = dict(zip(distinct, fits, strict=True))
    return [ExtremeVectors(*fitted[point]) for point in points]
