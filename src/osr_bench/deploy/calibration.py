"""A threshold from validation scores, and the rates to expect at it."""

import logging
import math
import sys
from dataclasses import dataclass

from scipy.stats import binomtest
from torch import Tensor

from osr_bench.deploy.artifact import Tensors
from osr_bench.errors import InputError
from osr_bench.metrics import oscr_curve, threshold_at_tpr
from osr_bench.metrics.conformal import (
    compute_conformal_rank,
    compute_conformal_threshold,
    count_required_samples,
)

log = logging.getLogger(__name__)

DEFAULT_FPR, DEFAULT_ACCEPT = 0.01, 0.95
FPR_HINT = (
    "Pass inputs of other classes with --negatives (in Python, negatives=), accept a fraction of knowns with "
    "--accept 0.95 (accept=0.95), or run the job again with two or more classes in protocol.negative."
)


@dataclass(frozen=True)
class Rate:
    """A measured fraction of samples.

    Attributes:
        count: The number of samples that meet the condition.
        total: The number of samples.

    Examples:
        >>> print(Rate(9, 10))
        90.00% (9 of 10; 95% interval 55.50% to 99.75%)
    """

    count: int
    total: int

    @property
    def value(self) -> float:
        """The fraction `count / total`."""
        return self.count / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The bounds of the exact (Clopper-Pearson) 95% confidence interval."""
        low, high = binomtest(self.count, self.total).proportion_ci()
        return float(low), float(high)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.2%} ({self.count:,} of {self.total:,}; 95% interval {low:.2%} to {high:.2%})"


@dataclass(frozen=True)
class Calibration:
    """A threshold, and the rates that were measured at it.

    Attributes:
        threshold: An input is accepted if its score is at least this value.
        criterion: How the threshold was set, as text.
        accepted: The validation knowns that are accepted.
        correct: The validation knowns that are accepted with their true class.
        false_positives: The negatives that are accepted. None if there are none, or if training or fitting
            used their classes.
        test_false_positives: The job's test unknowns that are accepted, which never set the threshold. None
            if their scores are not stored.
        caveat: What the rates do not guarantee, as text.
    """

    threshold: float
    criterion: str
    accepted: Rate
    correct: Rate
    false_positives: Rate | None
    test_false_positives: Rate | None
    caveat: str

    def __str__(self) -> str:
        lines = [
            f"Threshold {self.threshold:.6g}, set {self.criterion}:",
            f"  knowns accepted         {self.accepted}",
            f"  accepted and correct    {self.correct}",
            f"  negatives accepted      {self.false_positives or 'not measured'}",
            f"  test unknowns accepted  {self.test_false_positives or 'not measured'}",
        ]
        return "\n".join([*lines, self.caveat])


def calibrate_threshold(
    validation: Tensors,
    fpr: float | None = None,
    accept: float | None = None,
    confidence: float | None = None,
    *,
    trained_on_negatives: bool = False,
    unknown_score: Tensor | None = None,
) -> Calibration:
    """Return a threshold and its rates.

    Args:
        validation: Each validation sample's `label`, `score` and `target`.
        fpr: The bound on the fraction of new negatives to accept. The default if there are enough negatives.
        accept: The fraction of knowns to accept.
        confidence: The probability with which `fpr` or `accept` must hold on new samples.
        trained_on_negatives: Whether training or fitting saw these negatives' classes. They are then ignored.
        unknown_score: The scores of the test unknowns, for the rate that is shown beside the others.
    """
    label, score, target = (validation[name] for name in ("label", "score", "target"))
    known = target >= 0
    negative_score = score[~known][: 0 if trained_on_negatives else None]
    if fpr is not None and accept is not None:
        raise InputError("Expected fpr or accept, not both: either one sets the threshold.")
    caveat = "The FPR holds for unknowns that resemble these negatives. Others may be accepted more often."
    if not len(negative_score):
        caveat = (
            "The classifier was trained or fitted on negatives, and the job reserved no class of them."
            if trained_on_negatives and not known.all()
            else "The job's validation data has no negatives."
        )
        if fpr is not None:
            raise InputError(f"{caveat} {FPR_HINT} Test data never sets a threshold.")
        caveat += " No FPR is guaranteed."
    elif fpr is None and accept is None:
        if len(negative_score) >= (required_count := count_required_samples(DEFAULT_FPR, confidence)):
            fpr = DEFAULT_FPR
        else:
            caveat += f" The default FPR of {DEFAULT_FPR} needs at least {required_count:,} negatives."
    if fpr is not None:
        threshold = compute_conformal_threshold(negative_score, fpr, confidence)
        rate = "FPR" if confidence else "expected FPR"
        criterion = f"on {len(negative_score):,} negatives for an {rate} of at most {fpr:g}"
        if threshold < -sys.float_info.max / 2 and (score > -math.inf).any():
            # Stored ties at -inf may be finite scores in this release, so all of those are rejected.
            threshold = float(score[score > -math.inf].min())
        if (score[known] >= threshold).double().mean() < 0.5:
            log.warning(
                "This FPR rejects most knowns. Allow a higher one, or train on negatives (approach=eos)."
            )
    else:
        accept = DEFAULT_ACCEPT if accept is None else accept
        threshold = _compute_acceptance_threshold(validation, accept, confidence)
        criterion = f"on validation data to accept at least {accept:g} of the knowns"
    if threshold == -math.inf:
        log.warning("The threshold is the lowest possible score, so every input is accepted.")
    accepted = (score >= threshold) & known
    return Calibration(
        threshold,
        criterion + (f", with confidence {confidence:g}" if confidence else ""),
        Rate(int(accepted.sum()), int(known.sum())),
        Rate(int((accepted & (label == target)).sum()), int(known.sum())),
        _count_accepted(negative_score, threshold),
        _count_accepted(unknown_score, threshold),
        caveat,
    )


def _count_accepted(score: Tensor | None, threshold: float) -> Rate | None:
    return Rate(int((score >= threshold).sum()), len(score)) if score is not None and len(score) else None


def _compute_acceptance_threshold(validation: Tensors, accept: float, confidence: float | None) -> float:
    threshold = threshold_at_tpr(oscr_curve(**validation), accept)
    known_score = validation["score"][validation["target"] >= 0]
    known_count, error_rate = len(known_score), round(1 - accept, 12)
    if confidence is None:
        if error_rate * known_count < 1 - 1e-9:
            log.warning(
                f"{known_count:,} validation knowns are too few to resolve accept={accept:g}. The threshold "
                f"accepts them all, and may reject up to {Rate(0, known_count).interval[1]:.2%} of new ones."
            )
        return threshold
    if not (rank := compute_conformal_rank(known_count, error_rate, confidence)):
        required_count = count_required_samples(error_rate, confidence)
        raise InputError(
            f"accept={accept:g} with confidence={confidence:g} needs at least {required_count:,} validation "
            f"knowns, and there are {known_count:,}."
        )
    return float(known_score.kthvalue(rank).values)
