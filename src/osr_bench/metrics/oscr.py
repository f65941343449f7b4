"""The OSCR curve as a torchmetrics `Metric`, and the state that it shares with the scalar metrics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from osr_bench.errors import InputError
from osr_bench.metrics.curve import (
    THESIS_FPRS,
    Curve,
    check_rate,
    check_scores,
    compute_outcomes,
    count_outcomes,
)
from osr_bench.utils.tensors import Array, as_tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NO_INDEX = -1


class CurveMetric(Metric):
    """Base class of the metrics that derive from a `Curve`. It stores every sample, so they are exact.

    All subclasses have the same state, so a `MetricCollection` puts them in one compute group.

    Args:
        **kwargs: Arguments of `torchmetrics.Metric`.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    rows: list[Tensor]  # One float64 row (index, score, outcome) for each sample.

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("rows", default=[], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        """Discard all samples."""
        self.rows = []  # `Metric.reset` clears the list in place, and a compute group shares it.
        super().reset()
        # A rank without samples would send a float32 vector, and gloo aborts on the mismatch.
        self.rows.append(torch.empty(0, 3, dtype=torch.float64, device=self.device))

    def update(self, label: Array, score: Array, target: Array, index: Array | None = None) -> None:
        """Add a batch. With integer labels and all inputs on the metric's device, the host does not block.

        Args:
            label: Shape (N,). The predicted known classes.
            score: Shape (N,). Higher means more likely known. `compute` raises `InputError` for NaN.
            target: Shape (N,). The true classes, below 0 for negatives and unknowns.
            index: Shape (N,). Indices in the data set. Samples with the same index count once, which
                removes the padding of a `DistributedSampler`.

        Raises:
            InputError: If the shapes differ, or a label is not an integer.
        """
        score, outcome = compute_outcomes(label, score, target)
        index = torch.full(score.shape, NO_INDEX, device=self.device) if index is None else as_tensor(index)
        if index.shape != score.shape:
            raise InputError(f"Expected `index` to have shape {(*score.shape,)}, got {(*index.shape,)}.")
        columns = [column.to(self.device, torch.float64) for column in (index, score, outcome)]
        self.rows.append(torch.stack(columns, dim=1))

    def compute_curve(self) -> Curve:
        """Compute the curve of all samples. Under DDP, every rank must call this.

        Returns:
            The curve, on the metric's device.

        Raises:
            InputError: If a score is NaN.
        """
        with self.sync_context(self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._build_curve()

    def _build_curve(self) -> Curve:
        index, score, outcome = dim_zero_cat(self.rows).unbind(dim=1)
        check_scores(score)
        if (index != NO_INDEX).any():
            index, order = index.sort(stable=True)
            kept = order[(index.diff(prepend=index[:1] - 1) != 0) | (index == NO_INDEX)]
            score, outcome = score[kept], outcome[kept]
        return count_outcomes(score, outcome.to(torch.int8))


class OSCR(CurveMetric):
    """All metrics of `Curve.summary`, such as AUROC and CCR at several FPRs, exact across batches and ranks.

    Args:
        fprs: The false positive rates at which to report the CCR.
        **kwargs: Arguments of `torchmetrics.Metric`.

    Raises:
        InputError: If a value of `fprs` is outside [0, 1].

    Examples:
        >>> metric = OSCR(fprs=[0.1])
        >>> metric.update(torch.tensor([0, 1, 1]), torch.tensor([0.9, 0.2, 0.5]), torch.tensor([0, 1, -1]))
        >>> metric.compute()["ccr_at_fpr"]["0.1"].item()
        0.5
    """

    def __init__(self, fprs: Sequence[float] = THESIS_FPRS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fprs = tuple(check_rate("fprs", fpr) for fpr in fprs)

    def compute(self) -> dict[str, Any]:
        """Compute the metrics of all samples.

        Returns:
            The dictionary of `Curve.summary`. A metric that requires unknowns is NaN without them.

        Raises:
            InputError: If a score is NaN.
        """
        return self._build_curve().summary(self.fprs)

    def plot(
        self, curve: Curve | None = None, score: bool = False, ax: "Axes | None" = None
    ) -> "tuple[Figure, Axes]":
        """Plot CCR against FPR.

        Args:
            curve: The curve to plot. Defaults to `compute_curve()`, which every rank must call.
            score: Whether to show the AUOSCR in a legend.
            ax: The axes to draw on. Defaults to those of a new figure.

        Returns:
            The figure and the axes.

        Raises:
            InputError: If `curve` is not a `Curve`, or a score is NaN.
        """
        curve = self.compute_curve() if curve is None else curve
        if not isinstance(curve, Curve):
            raise InputError(f"Expected `curve` to be a result of `compute_curve`, got {type(curve)}.")
        return curve.plot(ax, label=f"AUOSCR={curve.auoscr:.3f}" if score else None)
