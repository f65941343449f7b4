"""Split-conformal thresholds, whose error rate holds on new samples and not only on the calibration set."""

import math
from fractions import Fraction

import numpy as np
import torch

from osr_bench.errors import InputError
from osr_bench.utils.tensors import Array, as_tensor


def count_required_samples(error_rate: float, confidence: float | None = None) -> int:
    """Count the calibration samples that a threshold needs to guarantee `error_rate`.

    Args:
        error_rate: The bound on the expected error rate.
        confidence: If given, the rate itself is at most `error_rate` with this probability.

    Returns:
        The smallest sufficient sample count.

    Raises:
        InputError: If `error_rate` is outside (0, 1], or `confidence` is outside (0, 1).
    """
    _check_rates(error_rate, confidence)
    if confidence is None or error_rate == 1:
        return max(1, math.ceil(1 / _to_fraction(error_rate)) - 1)
    return math.ceil(round(math.log1p(-confidence) / math.log1p(-error_rate), 9))


def compute_conformal_rank(sample_count: int, error_rate: float, confidence: float | None = None) -> int:
    """Compute k, such that a new sample exceeds the k-th largest calibration score at most at `error_rate`.

    Args:
        sample_count: The number of calibration samples.
        error_rate: The bound on the expected error rate.
        confidence: If given, the rate itself is at most `error_rate` with this probability.

    Returns:
        The largest such k, or 0 if there is none.

    Raises:
        InputError: If `error_rate` is outside (0, 1], or `confidence` is outside (0, 1).
    """
    _check_rates(error_rate, confidence)
    if confidence is None:
        return min(sample_count, math.floor(_to_fraction(error_rate) * (sample_count + 1)))
    from scipy.special import bdtr

    return int((bdtr(np.arange(sample_count), sample_count, error_rate) <= 1 - confidence).sum())


def compute_conformal_threshold(negative_score: Array, fpr: float, confidence: float | None = None) -> float:
    """Return a threshold that new negatives reach at a rate of at most `fpr`.

    Args:
        negative_score: Shape (N,). Scores of negatives that neither training nor fitting has seen.
        fpr: The bound on the expected false-positive rate.
        confidence: If given, the rate itself is at most `fpr` with this probability.

    Returns:
        The next float above one of the scores.

    Raises:
        InputError: If a rate or score is invalid, or there are too few negatives. The message gives the
            required count.

    Examples:
        >>> round(compute_conformal_threshold(torch.arange(99.0), fpr=0.1), 6)
        89.0
    """
    score = as_tensor(negative_score).double()
    if score.ndim != 1 or score.isnan().any():
        raise InputError(f"Expected a vector of scores without NaN, got shape {tuple(score.shape)}.")
    if not (rank := compute_conformal_rank(len(score), fpr, confidence)):
        goal = f"fpr={fpr:g}" + (f" with confidence={confidence:g}" if confidence else "")
        raise InputError(
            f"{goal} needs at least {count_required_samples(fpr, confidence):,} negatives for calibration, "
            f"and there are {len(score):,}."
        )
    highest_rejected = torch.kthvalue(score, len(score) + 1 - rank).values.item()
    if highest_rejected == math.inf:
        raise InputError(f"No threshold has an FPR of at most {fpr:g}: too many negatives score infinity.")
    return math.nextafter(highest_rejected, math.inf)


def _to_fraction(rate: float) -> Fraction:
    return Fraction(rate).limit_denominator(10**12)  # 0.29 * 100 is below 29 in float64.


def _check_rates(error_rate: float, confidence: float | None) -> None:
    if not 1e-12 <= error_rate <= 1:
        raise InputError(f"Expected the error rate to be between 0 and 1, and above 0, got {error_rate}.")
    if confidence is not None and not 0 < confidence < 1:
        raise InputError(f"Expected `confidence` to be strictly between 0 and 1, got {confidence}.")
