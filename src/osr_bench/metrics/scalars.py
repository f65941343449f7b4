"""Metrics with one value each, for `LightningModule.log` and `MetricCollection`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from osr_bench.metrics.curve import check_rate
from osr_bench.metrics.oscr import CurveMetric

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class ScalarMetric(CurveMetric):
    """Base class of the metrics whose `compute` returns one float64 value in [0, 1], or NaN if undefined."""

    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def plot(
        self, val: Tensor | Sequence[Tensor] | None = None, ax: "Axes | None" = None
    ) -> "tuple[Figure | None, Any]":
        """Plot one value, or a sequence of values.

        Args:
            val: Results of `compute` or `forward`. Defaults to `compute()`.
            ax: The axes to draw on. Defaults to those of a new figure.

        Returns:
            The new figure, or None if `ax` is given, and the axes.
        """
        return self._plot(val, ax)


class CCRAtFPR(ScalarMetric):
    """The highest correct classification rate of any threshold whose FPR is at most `fpr`.

    Args:
        fpr: The largest allowed fraction of accepted unknowns.
        **kwargs: Arguments of `torchmetrics.Metric`.

    Raises:
        InputError: If `fpr` is outside [0, 1].

    Examples:
        >>> import torch
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 0, -1, -1])
        >>> CCRAtFPR(0.5)(label, torch.tensor([0.6, 0.9, 0.7, 0.1]), target).item()
        0.5
    """

    def __init__(self, fpr: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fpr = check_rate("fpr", fpr)

    def compute(self) -> Tensor:
        """Return the metric as a scalar tensor, which is NaN without knowns or without unknowns."""
        return self._build_curve().ccr_at_fpr([self.fpr])[0]


class FPRAtTPR(ScalarMetric):
    """The lowest false positive rate of any threshold whose TPR is at least `tpr`.

    Args:
        tpr: The smallest allowed fraction of accepted knowns.
        **kwargs: Arguments of `torchmetrics.Metric`.

    Raises:
        InputError: If `tpr` is outside [0, 1].

    Examples:
        >>> import torch
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 0, -1, -1])
        >>> FPRAtTPR(0.95)(label, torch.tensor([0.6, 0.9, 0.7, 0.1]), target).item()
        0.5
    """

    higher_is_better = False

    def __init__(self, tpr: float = 0.95, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tpr = check_rate("tpr", tpr)

    def compute(self) -> Tensor:
        """Return the metric as a scalar tensor, which is NaN without knowns or without unknowns."""
        return self._build_curve().fpr_at_tpr(self.tpr)


class AUROC(ScalarMetric):
    """The area under TPR against FPR: the probability that a known scores above an unknown.

    Args:
        **kwargs: Arguments of `torchmetrics.Metric`.

    Examples:
        >>> import torch
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 0, -1, -1])
        >>> AUROC()(label, torch.tensor([0.6, 0.9, 0.7, 0.1]), target).item()
        0.75
    """

    def compute(self) -> Tensor:
        """Return the metric as a scalar tensor, which is NaN without knowns or without unknowns."""
        return self._build_curve().auroc


class AUOSCR(ScalarMetric):
    """The area under CCR against FPR.

    Args:
        **kwargs: Arguments of `torchmetrics.Metric`.

    Examples:
        >>> import torch
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 0, -1, -1])
        >>> AUOSCR()(label, torch.tensor([0.6, 0.9, 0.7, 0.1]), target).item()
        0.25
    """

    def compute(self) -> Tensor:
        """Return the metric as a scalar tensor, which is NaN without knowns or without unknowns."""
        return self._build_curve().auoscr


class ClosedSetAccuracy(ScalarMetric):
    """The fraction of knowns with the correct class, regardless of their scores.

    Args:
        **kwargs: Arguments of `torchmetrics.Metric`.

    Examples:
        >>> import torch
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 0, -1, -1])
        >>> ClosedSetAccuracy()(label, torch.tensor([0.6, 0.9, 0.7, 0.1]), target).item()
        0.5
    """

    def compute(self) -> Tensor:
        """Return the metric as a scalar tensor, which is NaN without knowns."""
        return self._build_curve().accuracy
