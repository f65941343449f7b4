"""Batched maximum-likelihood fits of Weibull distributions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from osr_bench.utils.blocks import get_block_row_count, list_slices

# A tail of equal values has no finite shape. At MAX_SHAPE, the CDF is a step function.
MAX_SHAPE = 1e9
MAX_STEPS = 100
# A rescaled log so far below -1 that its weight is exactly 0.
PADDING_LOG = -1e4


class Weibull(NamedTuple):
    """The parameters of N Weibull distributions.

    Attributes:
        shape: Shape (N,).
        log_scale: Shape (N,).
    """

    shape: Tensor
    log_scale: Tensor

    def compute_log_hazard(self, excess: Tensor) -> Tensor:
        """Return the log cumulative hazard at `1 + excess`. It ranks as the CDF does, without saturating."""
        return self.shape * (excess.clamp(min=-1).log1p_() - self.log_scale)


def compute_cdf(log_hazard: Tensor) -> Tensor:
    """Return the CDF `1 - exp(-exp(log_hazard))`, elementwise."""
    return -torch.expm1(-log_hazard.exp())


def fit_weibull(gaps: Tensor, multiplier: float = 1.0, counts: Tensor | None = None) -> Weibull:
    """Fit one distribution to each row of `1 + multiplier * gaps`, independently of the other rows.

    Args:
        gaps: Shape (N, T). Each row has its maximum in the first column and its minimum at 0.
        multiplier: The positive factor on `gaps`.
        counts: Shape (N,). The number of valid leading columns in each row; the others must be 0.

    Returns:
        Float64 parameters of shape (N,).

    Raises:
        FloatingPointError: If a fit does not converge.
    """
    width = gaps.shape[1]
    counts = gaps.new_full((len(gaps),), width, dtype=torch.int64) if counts is None else counts
    is_ragged = bool((counts < width).any())
    span = (gaps[:, 0] * multiplier).log1p_()
    is_constant = span < 1 / MAX_SHAPE
    inverse_span = span.clamp(min=1 / MAX_SHAPE).reciprocal()

    # The logs are rescaled to [-1, 0], so that no power overflows whatever the shape.
    logs = torch.empty_like(gaps, memory_format=torch.contiguous_format)
    sums = gaps.new_empty(2, len(gaps))
    for rows in list_slices(len(gaps), get_block_row_count(width, gaps.device)):
        unit = (gaps[rows] * multiplier).log1p_().mul_(inverse_span[rows, None])
        torch.sub(unit, 1, out=logs[rows])
        torch.sum(unit, dim=1, out=sums[0, rows])
        torch.sum(unit.mul_(unit), dim=1, out=sums[1, rows])
    if is_ragged:
        logs.masked_fill_(torch.arange(width, device=gaps.device) >= counts[:, None], PADDING_LOG)
    mean, square = sums.double() / counts
    deviation = (square - mean**2).clamp(min=1e-12).sqrt()

    rate, log_total = _solve_likelihood_equation(
        logs, mean - 1, start=1 / deviation, active=(~is_constant).nonzero()[:, 0]
    )
    shape = (rate * inverse_span).clamp(max=MAX_SHAPE).masked_fill(is_constant, MAX_SHAPE)
    log_scale = span * (1 + (log_total - counts.double().log()) / rate)
    return Weibull(shape, log_scale.masked_fill(is_constant, 0))


def _solve_likelihood_equation(
    logs: Tensor, mean: Tensor, start: Tensor, active: Tensor
) -> tuple[Tensor, Tensor]:
    """The rate k at which k (E[y] - mean) = 1 under weights exp(k y), and the log of the weights' sum.

    The log of the left side is nearly linear in log k, with a slope of at least 1. So Halley's method
    takes about two steps, and each residual brackets the root for the rare step that overshoots.
    """
    tolerance = (50 * torch.finfo(logs.dtype).eps) ** (1 / 3)  # The error left is the last step cubed.
    rate, log_total = start.clone(), torch.zeros_like(start)
    low, high = torch.full_like(start, -math.inf), torch.full_like(start, math.inf)
    for _ in range(MAX_STEPS):
        if not len(active):
            return rate, log_total
        k = rate[active]
        total, *raw = _compute_weighted_sums(logs, active, k)
        first, second, third = (moment / total for moment in raw)
        variance = (second - first * first).clamp(min=0)
        skew = third - first * (3 * variance + first * first)
        gap = (first - mean[active]).clamp(min=1e-30)

        residual, elasticity = (k * gap).log(), k * variance / gap
        newton = -residual / (1 + elasticity)
        curvature = (elasticity * (1 - elasticity) + k * k * skew / gap) / (1 + elasticity)
        step = newton / (1 + 0.5 * newton * curvature).clamp(0.5, 2)
        converged = step.abs() < tolerance

        log_rate = k.log()
        low[active] = below = torch.maximum(low[active], log_rate - residual.clamp(min=0))
        high[active] = above = torch.minimum(high[active], log_rate - residual.clamp(max=0))
        target = log_rate + step
        target = torch.where(converged | ((target > below) & (target < above)), target, (below + above) / 2)
        rate[active] = new_rate = target.exp()
        change = new_rate - k
        log_total[active] = total.log() + change * (first + change * (variance / 2 + change * skew / 6))
        active = active[~converged]
    raise FloatingPointError(f"{len(active)} Weibull fits did not converge in {MAX_STEPS} steps.")


def _compute_weighted_sums(logs: Tensor, active: Tensor, rate: Tensor) -> Tensor:
    """For each active row y, the sums of exp(rate y) times 1, y, y^2 and y^3."""
    exponent = (rate * math.log2(math.e)).to(logs.dtype)[:, None]
    sums = logs.new_empty(4, len(active))
    for rows in list_slices(len(active), get_block_row_count(logs.shape[1], logs.device)):
        y = logs[rows] if len(active) == len(logs) else logs.index_select(0, active[rows])
        weights = (y * exponent[rows]).exp2_()
        torch.sum(weights, dim=1, out=sums[0, rows])
        for power in (1, 2, 3):
            torch.sum(weights.mul_(y), dim=1, out=sums[power, rows])
    return sums.double()
