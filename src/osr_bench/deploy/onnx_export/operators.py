"""Replacements for the float64 operations that the ONNX exporter would translate inexactly."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _compute_log1p(values: Tensor) -> Tensor:
    """The exporter's log(1 + x) rounds a small x to 0. The second factor cancels that rounding."""
    shifted = 1 + values
    return torch.where(shifted == 1, values, shifted.log() * (values / (shifted - 1)))


def _compute_logsumexp(values: Tensor, dim: int) -> Tensor:
    """Gives -inf, as torch does, if there are no values or all are -inf."""
    if values.shape[dim] == 0:
        shape = [size for axis, size in enumerate(values.shape) if axis != dim]
        return values.new_full(shape, -torch.inf)
    top = values.amax(dim=dim, keepdim=True)
    shift = torch.where(top.isinf(), torch.zeros_like(top), top)
    return (values - shift).exp().sum(dim=dim).log() + shift.squeeze(dim)


def _compute_logaddexp(left: Tensor, right: Tensor) -> Tensor:
    gap = torch.where(left == right, torch.zeros_like(left), (left - right).abs())  # inf - inf is NaN.
    return torch.maximum(left, right) + _compute_log1p((-gap).exp())


def _sort_stably(values: Tensor, dim: int, descending: bool, stable: bool) -> tuple[Tensor, Tensor]:
    """ONNX defines TopK to be stable, and the exporter has no stable sort."""
    return values.topk(values.shape[dim], dim, largest=descending)


# The scorers use the results of their in-place calls, never the modified operands.
_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "log1p": _compute_log1p,
    "log1p_": _compute_log1p,
    "logaddexp": _compute_logaddexp,
    "logsumexp": _compute_logsumexp,
    "sort": _sort_stably,
}


class ExactOperators(TorchFunctionMode):
    """Within this context, a native scorer traces to ONNX operators that keep float64 accuracy."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(value, Tensor) and value.dtype == torch.float64 for value in args):
            args = [_convert_scalar(value) for value in args]
            kwargs = {name: _convert_scalar(value) for name, value in kwargs.items()}
        return _REPLACEMENTS.get(getattr(function, "__name__", ""), function)(*args, **kwargs)


def _convert_scalar(value: Any) -> Any:
    """The exporter rounds a Python float to float32, which turns 1e-300 into 0."""
    is_rounded = isinstance(value, float) and abs(value) != torch.inf
    return torch.tensor(value, dtype=torch.float64) if is_rounded else value
