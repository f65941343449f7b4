"""A pruned, exact search for each query's best extreme vector.

Distance matrices have shape (P, Q) for Q queries. P is the vector count V, padded to complete bands with rows
of the largest finite value.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from osr_bench.posthoc.weibull import Weibull
from osr_bench.utils.blocks import get_block_row_count

BLOCK_SIZE = 32
BLOCKS_PER_BAND = 8  # The vectors of one band have similar Weibull shapes.


class ExtremeVectors(NamedTuple):
    """One Weibull distribution for each training vector.

    Attributes:
        margin: Shape (V,). The distance multiplier times the tail's largest distance, or -inf for a vector
            that the set cover dropped.
        shape: Shape (V,). The Weibull shape.
        log_scale: Shape (V,). The log of the Weibull scale.
    """

    margin: Tensor
    shape: Tensor
    log_scale: Tensor

    def compute_log_hazard(self, distances: Tensor, index: Tensor | slice) -> Tensor:
        """Return h of the vectors at `index`, at `distances` of a broadcastable shape."""
        return Weibull(self.shape[index], self.log_scale[index]).compute_log_hazard(
            self.margin[index] - distances
        )

    def build_blocks(self) -> Tensor:
        """Group similar vectors, so that one bound is tight for each block.

        Returns:
            Shape (P / BLOCK_SIZE, BLOCK_SIZE). Vector indices, ascending in each row.
        """
        bands = self.shape.argsort().argsort() // (
            BLOCK_SIZE * BLOCKS_PER_BAND * self._count_bands_per_shape()
        )
        by_margin = self.margin.argsort()
        order = by_margin[bands[by_margin].argsort(stable=True)]
        padding = torch.arange(len(order), get_padded_count(len(order)), device=order.device)
        return torch.cat([order, padding]).view(-1, BLOCK_SIZE).sort().values

    def _count_bands_per_shape(self) -> int:
        """Balance a block's ranges of margins and of shapes, which both loosen its bound."""
        kept = self.margin.isfinite()
        margin_spread = self.margin[kept].std(correction=0) / self.margin[kept].mean()
        shape_spread = self.shape[kept].log().std(correction=0)
        blocks_per_shape = (len(self.margin) / BLOCK_SIZE * margin_spread / shape_spread).sqrt()
        return round(float((blocks_per_shape / BLOCKS_PER_BAND).nan_to_num(1).clamp(1, len(self.margin))))


def get_padded_count(count: int) -> int:
    """Return `count` rounded up to complete bands."""
    return count + -count % (BLOCK_SIZE * BLOCKS_PER_BAND)


def compute_block_minima(distances: Tensor, blocks: Tensor) -> Tensor:
    """Compute each query's smallest distance to each block.

    Args:
        distances: Shape (P, Q).
        blocks: Shape (B, BLOCK_SIZE). Vector indices.

    Returns:
        Shape (B, Q).
    """
    parts = blocks.split(get_block_row_count(BLOCK_SIZE * distances.shape[1], distances.device))
    return torch.cat([distances.index_select(0, p.flatten()).unflatten(0, p.shape).amin(1) for p in parts])


def find_nearest_vectors(distances: Tensor) -> Tensor:
    """Return `distances.argmin(0)`, in two steps, because `amin` is much faster than `argmin`."""
    blocked = distances.unflatten(0, (-1, BLOCK_SIZE))
    closest = blocked.amin(dim=1).argmin(dim=0)
    return closest * BLOCK_SIZE + blocked[closest, :, torch.arange(len(closest))].argmin(dim=1)


class SearchTable:
    """Extreme vectors as h = shape log(1 + offset - slope d), with an upper bound on h for each block.

    Args:
        vectors: The fitted distributions.
        blocks: The result of `vectors.build_blocks()`.
        dtype: The dtype of the distances.
    """

    def __init__(self, vectors: ExtremeVectors, blocks: Tensor, dtype: torch.dtype) -> None:
        margin, shape, log_scale = (
            F.pad(part, (0, blocks.numel() - len(part)), value=padding)
            for part, padding in zip(vectors, (-math.inf, 1, 0), strict=True)
        )
        scale, zero_at = log_scale.exp(), margin - log_scale.expm1()
        self._blocks, self._coefficients = blocks, torch.stack([zero_at / scale, 1 / scale, shape]).to(dtype)
        # Far from all vectors, the one whose h decreases most slowly is the best.
        self.flattest_vector = (shape / scale).masked_fill(margin.isinf(), math.inf).argmin()
        self._block_coefficients = self._coefficients[:, blocks].contiguous()

        # With z the distance at which h = 0, h = steepness * scale * log(1 + (z - d) / scale). That rises
        # with z and with scale, so a block's largest z, and its band's largest scale and extreme steepness,
        # bound all of the block.
        bands = blocks.view(-1, BLOCKS_PER_BAND * BLOCK_SIZE)
        steepness, dropped = (shape / scale)[bands], margin.isinf()[bands]
        top_scale = scale[bands].masked_fill_(dropped, 1).amax(dim=1, keepdim=True)
        steepest = steepness.masked_fill(dropped, 1e-30).amax(dim=1, keepdim=True)
        flattest = steepness.masked_fill(dropped, 1e30).amin(dim=1, keepdim=True)
        limit = top_scale + zero_at[blocks].amax(dim=1).view(-1, BLOCKS_PER_BAND)
        # The tolerance prevents rounding errors from pruning the best vector.
        self._block_limit = (limit * (1 + 8 * torch.finfo(dtype).eps)).to(dtype)[:, :, None]
        self._band_scale = top_scale.to(dtype)
        self._band_rates = (math.log2(math.e) / top_scale / torch.cat([steepest, flattest], dim=1)).to(dtype)

    def compute_log_hazard(self, distances: Tensor, index: Tensor | slice) -> Tensor:
        """Return h of the vectors at `index` in the table's dtype, which suffices to select among them."""
        return _compute_log_hazard(distances, *self._coefficients[:, index])

    def find_best_vectors(self, distances: Tensor, minima: Tensor, candidates: Tensor) -> Tensor:
        """Find each query's first vector with the highest h.

        Args:
            distances: Shape (P, Q).
            minima: Shape (B, Q), from `compute_block_minima`.
            candidates: Shape (K, Q). Vector indices that give the initial lower bound. They affect only the
                running time.

        Returns:
            Shape (Q,). Vector indices, or -1 for a query outside every support.
        """
        lower_bound = self.compute_log_hazard(distances.gather(0, candidates), candidates).amax(dim=0)
        block, query = self._find_candidate_blocks(minima, lower_bound)

        def evaluate_blocks(block: Tensor, query: Tensor) -> Tensor:
            indices = self._blocks.index_select(0, block).mul_(distances.shape[1]).add_(query[:, None])
            # A CPU gathers on several threads only if the index has several rows.
            block_distances = distances.view(1, -1).expand(len(indices), -1).gather(1, indices)
            return _compute_log_hazard(
                block_distances, *(part.index_select(0, block) for part in self._block_coefficients)
            )

        size = get_block_row_count(BLOCK_SIZE, distances.device)
        pairs = zip(block.split(size), query.split(size), strict=True)
        block_maxima = torch.cat([evaluate_blocks(*pair).amax(dim=1) for pair in pairs])
        top = torch.full_like(lower_bound, -math.inf).scatter_reduce_(0, query, block_maxima, "amax")
        is_best = (block_maxima == top[query]) & (block_maxima > -math.inf)
        block, query = block[is_best], query[is_best]
        first_indices = self._blocks[block, evaluate_blocks(block, query).argmax(dim=1)]
        return torch.full_like(candidates[0], -1).scatter_reduce_(
            0, query, first_indices, "amin", include_self=False
        )

    def _find_candidate_blocks(self, minima: Tensor, lower_bound: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (block, query) pairs whose upper bound reaches `lower_bound`, without a logarithm."""
        by_sign = torch.stack([lower_bound.clamp(min=0), lower_bound.clamp(-1e30, 0)])
        required = (self._band_rates @ by_sign).exp2_().mul_(self._band_scale)
        slack = self._block_limit - minima.unflatten(0, (-1, BLOCKS_PER_BAND))
        # Comparing and listing cost more than the arithmetic, so entire bands are pruned first.
        band, query = (slack.amax(dim=1) >= required).nonzero(as_tuple=True)
        pair, within = (slack[band, :, query] >= required[band, query, None]).nonzero(as_tuple=True)
        return band[pair] * BLOCKS_PER_BAND + within, query[pair]


def _compute_log_hazard(distances: Tensor, offset: Tensor, slope: Tensor, shape: Tensor) -> Tensor:
    return torch.addcmul(offset, distances, slope, value=-1).clamp_(min=-1).log1p_().mul_(shape)
