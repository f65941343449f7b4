"""Thresholds selected on validation data, and the metrics of one threshold on test data."""

import math

import torch
from torch import Tensor

from osr_bench.errors import InputError
from osr_bench.metrics.curve import Curve, check_rate, check_scores, compute_outcomes
from osr_bench.utils.tensors import Array, as_tensor


def best_accuracy_threshold(validation: Curve) -> float:
    """Select the lowest threshold that maximizes open-set accuracy.

    Args:
        validation: The curve of the validation data.

    Returns:
        One of the scores, or the next float above all of them. NaN without knowns or without negatives.

    Examples:
        >>> from osr_bench.metrics import oscr_curve
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 1, -1, -1])
        >>> score = torch.tensor([4.0, 2.0, 3.0, 1.0])
        >>> best_accuracy_threshold(oscr_curve(label, score, target))
        2.0
    """
    if validation.known[-1] == 0 or validation.unknown[-1] == 0:
        return math.nan
    net_correct = (validation.correct - validation.unknown)[_get_first_reachable_index(validation) :]
    return _get_threshold(validation, len(validation.correct) - 1 - int(net_correct.flip(0).argmax()))


def threshold_at_fpr(validation: Curve, fpr: float) -> float:
    """Select the threshold that accepts the most samples with an FPR of at most `fpr`.

    Args:
        validation: The curve of the validation data.
        fpr: The largest allowed fraction of accepted negatives.

    Returns:
        One of the scores, or the next float above all of them.

    Raises:
        InputError: If `fpr` is outside [0, 1], there are no negatives, or too many of them score infinity.

    Examples:
        >>> from osr_bench.metrics import oscr_curve
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 1, -1, -1])
        >>> score = torch.tensor([4.0, 2.0, 3.0, 1.0])
        >>> threshold_at_fpr(oscr_curve(label, score, target), fpr=0.1)
        4.0
    """
    _check_target_rate("fpr", fpr, validation.unknown, "negatives")
    index = int(torch.searchsorted(validation.fpr, fpr, right=True)) - 1
    if index < _get_first_reachable_index(validation):
        raise InputError(f"No threshold has an FPR of at most {fpr}: too many negatives score infinity.")
    return _get_threshold(validation, index)


def threshold_at_tpr(validation: Curve, tpr: float) -> float:
    """Select the threshold that accepts the fewest samples with a TPR of at least `tpr`.

    Args:
        validation: The curve of the validation data.
        tpr: The smallest allowed fraction of accepted knowns.

    Returns:
        One of the scores, or the next float above all of them.

    Raises:
        InputError: If `tpr` is outside [0, 1], or there are no knowns.

    Examples:
        >>> from osr_bench.metrics import oscr_curve
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 1, -1, -1])
        >>> score = torch.tensor([4.0, 2.0, 3.0, 1.0])
        >>> threshold_at_tpr(oscr_curve(label, score, target), tpr=0.95)
        2.0
    """
    _check_target_rate("tpr", tpr, validation.known, "knowns")
    return _get_threshold(validation, int(torch.searchsorted(validation.tpr, tpr)))


def figures_at_threshold(label: Array, score: Array, target: Array, threshold: float) -> dict[str, float]:
    """Compute open-set accuracy and macro F1, with "unknown" as one more class.

    Args:
        label: Shape (N,). The predicted known classes.
        score: Shape (N,). Higher means more likely known.
        target: Shape (N,). The true classes, below 0 for negatives and unknowns.
        threshold: Samples that score below it are predicted as unknown.

    Returns:
        `oosa`, `macro_f1`, `f1_known` (the mean over the known classes) and `f1_unknown`, all NaN if
            `threshold` is NaN. A class that is neither present nor predicted has no F1, and enters no mean.

    Raises:
        InputError: If the shapes differ, a label is not an integer, or a score is NaN.

    Examples:
        >>> label, target = torch.tensor([0, 1, 0, 0]), torch.tensor([0, 1, -1, -1])
        >>> score = torch.tensor([4.0, 2.0, 3.0, 1.0])
        >>> figures_at_threshold(label, score, target, threshold=2.0)["oosa"]
        0.75
    """
    score, _ = compute_outcomes(label, score, target)
    check_scores(score)
    if math.isnan(threshold):
        return dict.fromkeys(["oosa", "macro_f1", "f1_known", "f1_unknown"], math.nan)
    # Class 0 is "unknown".
    predicted, expected = (
        (as_tensor(part, score.device).long() + 1).clamp_(min=0) for part in (label, target)
    )
    predicted *= score.double() >= threshold
    # Consecutive indices, so that memory does not depend on the label values.
    classes, indices = torch.cat([predicted, expected]).unique(return_inverse=True)
    predicted, expected = indices.chunk(2)
    occurrences = indices.bincount()
    true_positives = expected[predicted == expected].bincount(minlength=len(occurrences)).double()
    f1 = 2 * true_positives / occurrences
    return {
        "oosa": float(true_positives.sum() / len(score)),
        "macro_f1": float(f1.mean()),
        "f1_known": float(f1[classes > 0].mean()),
        "f1_unknown": float(f1[classes == 0].mean()),
    }


def _check_target_rate(name: str, rate: float, counts: Tensor, role: str) -> None:
    check_rate(name, rate)
    if counts[-1] == 0:
        raise InputError(
            f"Expected validation data with {role} to set a threshold by `{name}`, got no {role}."
        )


def _get_first_reachable_index(curve: Curve) -> int:
    """Index 0 of the curve accepts no sample, which no threshold achieves if a score is infinite."""
    return int(curve.thresholds[0] == math.inf)


def _get_threshold(curve: Curve, index: int) -> float:
    if index:
        return float(curve.thresholds[index - 1])
    top = curve.thresholds[0] * 1.0  # `nextafter` requires a floating-point dtype.
    return float(top.nextafter(top.new_tensor(math.inf)))
