"""The logs of the regularized incomplete gamma functions, where the functions themselves underflow."""

import math
from typing import Any

import torch
from torch import Tensor


def compute_log_gamma_tails(a: float, t: Tensor) -> tuple[Tensor, Tensor]:
    """Return log P(a, t) and log Q(a, t) = log(1 - P), differentiable in `t`. 2a is an integer."""
    return _LogGammaTails.apply(a, t.double().clamp(min=1e-30))


class _LogGammaTails(torch.autograd.Function):
    """Both tails are sums of the terms t^s exp(-t) / s!, at s = a, a + 1, ... and at s = a - 1, a - 2, ..."""

    @staticmethod
    def forward(ctx: Any, a: float, t: Tensor) -> tuple[Tensor, Tensor]:
        def compute_log_terms(first: float, count: int) -> Tensor:
            s = first + torch.arange(count, dtype=t.dtype, device=t.device)
            return s * t.log()[..., None] - t[..., None] - (s + 1).lgamma()

        # The infinite sum is used only for t < a + 1, where its terms fall faster than a Gaussian's.
        lower = compute_log_terms(a, 40 + int(10 * math.sqrt(a))).logsumexp(dim=-1)
        upper = compute_log_terms(a % 1, int(a)).logsumexp(dim=-1)
        if a % 1:
            upper = torch.logaddexp(upper, math.log(2) + torch.special.log_ndtr(-(2 * t).sqrt()))
        uses_lower_sum = t < a + 1
        log_p = torch.where(uses_lower_sum, lower, torch.log1p(-upper.exp()))
        log_q = torch.where(uses_lower_sum, torch.log1p(-lower.exp()), upper)
        ctx.save_for_backward(compute_log_terms(a - 1, 1)[..., 0], log_p, log_q)
        return log_p, log_q

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        log_density, log_p, log_q = ctx.saved_tensors
        return None, gradients[0] * (log_density - log_p).exp() - gradients[1] * (log_density - log_q).exp()
