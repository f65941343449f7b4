"""The OSCR curve, and the metrics that derive from its counts.

At a threshold t, CCR(t) is the fraction of knowns with score >= t and the correct class, TPR(t) the fraction
of knowns with score >= t, and FPR(t) the fraction of unknowns with score >= t.

Dhamija, Günther and Boult, "Reducing Network Agnostophobia", NeurIPS 2018.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from osr_bench.errors import InputError
from osr_bench.utils.tensors import Array, as_labels, as_tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

THESIS_FPRS = (0.001, 0.01, 0.1, 0.15, 0.2)

CORRECT, INCORRECT, NOT_KNOWN = 0, 1, 2


@dataclass(frozen=True)
class Curve:
    """The number of accepted samples (score >= threshold) at each of T distinct scores, highest first.

    Samples with equal scores are accepted together. The counts start with a zero for the threshold that
    accepts nothing. Negatives count as unknowns. A rate whose denominator is zero is NaN.

    Attributes:
        thresholds: Shape (T,). The distinct scores, descending.
        correct: Shape (T + 1,). Accepted knowns with the correct class.
        known: Shape (T + 1,). Accepted knowns.
        unknown: Shape (T + 1,). Accepted unknowns.

    Examples:
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 1, -1, -1])
        >>> score = torch.tensor([4.0, 2.0, 3.0, 1.0])
        >>> curve = oscr_curve(label, score, target)
        >>> curve.fpr.tolist(), curve.ccr.tolist()
        ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    """

    thresholds: Tensor
    correct: Tensor
    known: Tensor
    unknown: Tensor

    @property
    def ccr(self) -> Tensor:
        """Shape (T + 1,). The fraction of knowns that are accepted with the correct class."""
        return self.correct / self.known[-1]

    @property
    def tpr(self) -> Tensor:
        """Shape (T + 1,). The fraction of knowns that are accepted, with any class."""
        return self.known / self.known[-1]

    @property
    def fpr(self) -> Tensor:
        """Shape (T + 1,). The fraction of unknowns that are accepted."""
        return self.unknown / self.unknown[-1]

    @property
    def accuracy(self) -> Tensor:
        """The closed-set accuracy: the CCR when every sample is accepted."""
        return self.correct[-1] / self.known[-1]

    @property
    def auroc(self) -> Tensor:
        """The area under TPR against FPR."""
        return self._compute_area(self.known)

    @property
    def auoscr(self) -> Tensor:
        """The area under CCR against FPR."""
        return self._compute_area(self.correct)

    @property
    def fpr_at_95_tpr(self) -> Tensor:
        """The lowest FPR of any threshold that accepts at least 95% of the knowns."""
        return self.fpr_at_tpr(0.95)

    @property
    def fnr_at_95_tnr(self) -> Tensor:
        """The lowest fraction of rejected knowns of any threshold that rejects at least 95% of the unknowns.

        OpenOOD and pytorch-ood call this FPR95, because their positive class is the unknown one.
        """
        if self.unknown[-1] == 0:
            return self.known.new_tensor(torch.nan)
        known, unknown = self._count_rejected()
        return known[torch.searchsorted(unknown / unknown[-1], 0.95)] / known[-1]

    @property
    def aupr_in(self) -> Tensor:
        """The trapezoidal area under precision against recall, with the knowns as the positive class."""
        return _compute_precision_area(self.known, self.unknown)

    @property
    def aupr_out(self) -> Tensor:
        """The trapezoidal area under precision against recall, with the unknowns as the positive class."""
        known, unknown = self._count_rejected()
        return _compute_precision_area(unknown, known)

    def fpr_at_tpr(self, tpr: float) -> Tensor:
        """Compute the lowest FPR of any threshold whose TPR is at least `tpr`.

        Args:
            tpr: The smallest allowed fraction of accepted knowns.

        Returns:
            A scalar tensor.

        Raises:
            InputError: If `tpr` is outside [0, 1].
        """
        check_rate("tpr", tpr)
        if self.known[-1] == 0:
            return self.known.new_tensor(torch.nan)
        return self.unknown[torch.searchsorted(self.tpr, tpr)] / self.unknown[-1]

    def ccr_at_fpr(self, fprs: Sequence[float]) -> Tensor:
        """Compute the highest CCR of any threshold whose FPR is at most each value of `fprs`.

        Args:
            fprs: K false positive rates.

        Returns:
            Shape (K,).

        Raises:
            InputError: If a value of `fprs` is outside [0, 1].
        """
        targets = self.unknown.new_tensor([check_rate("fprs", fpr) for fpr in fprs])
        if self.unknown[-1] == 0:
            return torch.full_like(targets, torch.nan)
        return self.correct[torch.searchsorted(self.fpr, targets, right=True) - 1] / self.known[-1]

    def summary(self, fprs: Sequence[float] = THESIS_FPRS) -> dict[str, Any]:
        """Compute the threshold-independent metrics of one section of `result.json`.

        Args:
            fprs: The false positive rates at which to report the CCR.

        Returns:
            Scalar tensors under `accuracy`, `auroc`, `auoscr`, `fpr_at_95_tpr`, `fnr_at_95_tnr`, `aupr_in`
                and `aupr_out`, and under `ccr_at_fpr` a dictionary of them with keys such as `"0.1"`.
        """
        return {
            "accuracy": self.accuracy,
            "auroc": self.auroc,
            "auoscr": self.auoscr,
            "fpr_at_95_tpr": self.fpr_at_95_tpr,
            "fnr_at_95_tnr": self.fnr_at_95_tnr,
            "aupr_in": self.aupr_in,
            "aupr_out": self.aupr_out,
            "ccr_at_fpr": dict(zip((str(float(fpr)) for fpr in fprs), self.ccr_at_fpr(fprs), strict=True)),
        }

    def plot(self, ax: "Axes | None" = None, **line_options: Any) -> "tuple[Figure, Axes]":
        """Plot CCR against FPR.

        Args:
            ax: The axes to draw on. Defaults to those of a new figure.
            **line_options: Arguments of `Axes.plot`. A `label` adds a legend.

        Returns:
            The figure and the axes.
        """
        import matplotlib.pyplot as plt

        ax = plt.subplots()[1] if ax is None else ax
        ax.plot(self.fpr.cpu().numpy(), self.ccr.cpu().numpy(), **line_options)
        ax.set(xlabel="False positive rate", ylabel="Correct classification rate")
        ax.grid(True)
        if line_options.get("label"):
            ax.legend()
        return ax.figure.figure, ax  # The root figure, also for axes in a subfigure.

    def _count_rejected(self) -> tuple[Tensor, Tensor]:
        """Return the rejected knowns and unknowns, starting with the threshold that rejects nothing."""
        return self.known[-1] - self.known.flip(0), self.unknown[-1] - self.unknown.flip(0)

    def _compute_area(self, counts: Tensor) -> Tensor:
        # All values are integers until the division, so the summation order has no effect.
        doubled_area = torch.dot(counts[1:] + counts[:-1], self.unknown.diff())
        return doubled_area / (2 * self.known[-1] * self.unknown[-1])


def _compute_precision_area(positive: Tensor, negative: Tensor) -> Tensor:
    """The curve starts at precision 1, as scikit-learn's does. NaN unless both classes have samples."""
    precision = (positive / (positive + negative)).nan_to_num(1)
    area = torch.trapezoid(precision, positive) / positive[-1]
    return area.where(negative[-1] > 0, torch.nan)


def oscr_curve(label: Array, score: Array, target: Array) -> Curve:
    """Compute the OSCR curve.

    Args:
        label: Shape (N,). The predicted known classes.
        score: Shape (N,). Higher means more likely known.
        target: Shape (N,). The true classes, below 0 for negatives and unknowns.

    Returns:
        The curve, on the device of `score`.

    Raises:
        InputError: If the shapes differ, a label is not an integer, or a score is NaN.

    Examples:
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 1, -1, -1])
        >>> score = torch.tensor([4.0, 2.0, 3.0, 1.0])
        >>> oscr_curve(label, score, target).auoscr.item()
        0.75
    """
    score, outcome = compute_outcomes(label, score, target)
    check_scores(score)
    return count_outcomes(score, outcome)


def compute_outcomes(label: Array, score: Array, target: Array) -> tuple[Tensor, Tensor]:
    """Compare predictions with targets. Scores are not checked for NaN, which would block the host.

    Args:
        label: Shape (N,). The predicted known classes.
        score: Shape (N,). Higher means more likely known.
        target: Shape (N,). The true classes, below 0 for negatives and unknowns.

    Returns:
        The scores as a tensor, and the int8 outcomes CORRECT, INCORRECT or NOT_KNOWN, both of shape (N,).

    Raises:
        InputError: If the shapes differ, or a label is not an integer.
    """
    score = as_tensor(score)
    label, target = as_labels(label, "label", score.device), as_labels(target, "target", score.device)
    if score.ndim != 1 or not label.shape == score.shape == target.shape:
        shapes = [tuple(values.shape) for values in (label, score, target)]
        raise InputError(f"Expected `label`, `score` and `target` to have one shape (N,), got {shapes}.")
    return score, (label != target).to(torch.int8).masked_fill_(target < 0, NOT_KNOWN)


def count_outcomes(score: Tensor, outcome: Tensor) -> Curve:
    """Accumulate outcomes in descending order of score.

    Args:
        score: Shape (N,), without NaN.
        outcome: Shape (N,), from `compute_outcomes`.

    Returns:
        The curve.
    """
    score, order = score.sort(descending=True)
    outcome = outcome[order]
    thresholds, tie_counts = score.unique_consecutive(return_counts=True)
    accepted = torch.cat([tie_counts.new_zeros(1), tie_counts.cumsum(0)])

    def count_accepted(value: int) -> Tensor:
        cumulative = torch.zeros(len(score) + 1, dtype=torch.float64, device=score.device)
        cumulative[1:] = outcome == value
        return cumulative.cumsum_(0)[accepted]

    unknown = count_accepted(NOT_KNOWN)
    return Curve(thresholds, count_accepted(CORRECT), accepted - unknown, unknown)


def check_scores(score: Tensor) -> None:
    """Raise `InputError` if `score`, of shape (N,), contains NaN. On a GPU, this blocks the host."""
    if nan_count := int(score.isnan().sum()):
        raise InputError(f"Expected `score` without NaN, got {nan_count} NaN in {len(score)} values.")


def check_rate(name: str, rate: float) -> float:
    """Return `rate` as a float. Raise `InputError` for the parameter `name` unless it is in [0, 1]."""
    if not 0 <= rate <= 1:
        raise InputError(f"Expected `{name}` to be between 0 and 1, got {rate}.")
    return float(rate)
