"""Exhaustive search for the vectors that have the largest dot products with each query."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from osr_bench.posthoc.kernels import compute_dot_products
from osr_bench.posthoc.neighbors import MAX_FLOAT64_FEATURE_DIM, TILE_COLUMNS, TILE_ROWS
from osr_bench.posthoc.samples import Samples
from osr_bench.posthoc.scorer import Prediction
from osr_bench.utils.blocks import get_block_row_count, list_slices, map_blocks
from osr_bench.utils.distributed import DistributedContext

SEARCH_COLUMNS = 16384  # With `TILE_ROWS`, 64 MiB of float32 products.
GROUP_SIZE = 16


def get_bank_dtype(width: int) -> torch.dtype:
    """Return the dtype in which vectors of `width` values are stored and searched."""
    return torch.float64 if width <= MAX_FLOAT64_FEATURE_DIM else torch.float32


def find_largest_products(queries: Tensor, bank: Tensor, offsets: Tensor, count: int) -> Tensor:
    """Find the largest values in each row of `queries @ bank.T + offsets`, in the dtype of `bank`.

    Args:
        queries: Shape (Q, D), with Q at most `TILE_ROWS`.
        bank: Shape (V, D).
        offsets: Shape (V,).
        count: At most V.

    Returns:
        Shape (Q, count). Indices into `bank`, by descending value.
    """
    queries = queries.to(bank.dtype)
    if torch.compiler.is_exporting():
        return (queries @ bank.T + offsets).topk(count).indices
    buffer = bank.new_empty(len(queries), min(SEARCH_COLUMNS, len(bank) + -len(bank) % GROUP_SIZE))
    values, indices = buffer[:, :0], buffer[:, :0].long()
    for columns in list_slices(len(bank), SEARCH_COLUMNS):
        width = columns.stop - columns.start
        for tile in list_slices(width, TILE_COLUMNS if bank.is_cpu else width):
            products = compute_dot_products(queries, bank[columns][tile])
            torch.add(products, offsets[columns][tile], out=buffer[:, tile])
        padded = buffer[:, : width + -width % GROUP_SIZE]
        padded[:, width:] = -torch.inf
        new_values, new_indices = _select_candidates(padded, min(count, width))
        values, order = torch.cat([values, new_values], dim=1).topk(min(count, columns.stop))
        indices = torch.cat([indices, new_indices + columns.start], dim=1).gather(1, order)
    return indices


def _select_candidates(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each row's `count` largest values and their indices, in any order.

    They lie in the `count` groups of columns with the largest maxima, and a maximum is faster than `topk`.
    """
    group_count = values.shape[1] // GROUP_SIZE
    if 4 * count > group_count:
        return values.topk(count, sorted=False)
    groups = values.unflatten(1, (GROUP_SIZE, group_count))
    best_groups = groups.amax(dim=1).topk(count, sorted=False).indices
    members = groups.gather(2, best_groups[:, None].expand(-1, GROUP_SIZE, -1))
    largest, order = members.flatten(1).topk(count, sorted=False)
    return largest, order // count * group_count + best_groups.gather(1, order % count)


def map_neighbors(
    function: Callable[[Tensor, Tensor], Tensor], queries: Tensor, bank: Tensor, indices: Tensor
) -> Tensor:
    """Evaluate a function of each query and its selected vectors, in float64 blocks.

    Args:
        function: Maps queries (B, 1, D) and vectors (B, K, D) to shape (B, K).
        queries: Shape (Q, D), float64.
        bank: Shape (V, D).
        indices: Shape (Q, K). Indices into `bank`.

    Returns:
        Shape (Q, K).
    """
    if torch.compiler.is_exporting():
        return function(queries[:, None], bank[indices].double())
    blocks = list_slices(len(queries), get_block_row_count(indices.shape[1] * bank.shape[1], bank.device))
    return torch.cat([function(queries[rows, None], bank[indices[rows]].double()) for rows in blocks])


def score_query_tiles(
    queries: Samples, formula: Callable[[Samples], Sequence[Tensor]], distributed: DistributedContext
) -> list[Prediction]:
    """Predict the class with the largest logit, and evaluate `formula` on tiles that the ranks share.

    Args:
        queries: N samples with logits.
        formula: Maps at most `TILE_ROWS` samples to the scores of each scorer.
        distributed: The ranks that share the computation.

    Returns:
        One prediction for each scorer.
    """
    label = queries.logits.argmax(dim=1)
    if torch.compiler.is_exporting():  # A loop over tiles would fix the batch size.
        return [Prediction(label, score) for score in formula(queries)]
    tiles = list_slices(len(label), TILE_ROWS)
    scores = map_blocks(
        lambda rows: formula(queries.take(rows)), tiles, "Searching neighbors", distributed, label.device
    )
    return [Prediction(label, score) for score in scores]
