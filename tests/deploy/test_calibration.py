import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from osr_bench.deploy.calibration import Rate, calibrate_threshold
from osr_bench.errors import InputError

SCORES = st.lists(st.sampled_from([-math.inf, 0.0, 1.0]) | st.floats(-5, 5), min_size=1, max_size=30)


def create_validation(knowns, negatives):
    """Every other known is classified correctly."""
    target = torch.tensor([0] * len(knowns) + [-1] * len(negatives))
    score = torch.tensor([*knowns, *negatives], dtype=torch.float64)
    return {"label": torch.arange(len(target)) % 2, "score": score, "target": target}


@given(st.integers(0, 500), st.integers(0, 500))
def test_interval_equals_the_beta_quantiles(successes, failures):
    if successes + failures:
        low = beta.ppf(0.025, successes, failures + 1) if successes else 0
        high = beta.ppf(0.975, successes + 1, failures) if failures else 1
        assert Rate(successes, successes + failures).interval == pytest.approx((low, high), abs=1e-9)


@given(SCORES, SCORES, st.floats(0, 1))
def test_rates_are_counts_at_the_threshold_and_meet_the_criterion(knowns, negatives, rate):
    calibrations = [calibrate_threshold(create_validation(knowns, negatives), accept=rate)]
    assert rate <= calibrations[0].accepted.value
    if rate * (len(negatives) + 1) >= 1 - 1e-12:
        calibrations.append(calibrate_threshold(create_validation(knowns, negatives), fpr=rate))
        assert calibrations[1].false_positives.value <= rate
    else:
        with pytest.raises(InputError, match=r"needs at least|above 0"):
            calibrate_threshold(create_validation(knowns, negatives), fpr=rate)
    for calibration in calibrations:
        assert calibration.accepted == Rate(sum(s >= calibration.threshold for s in knowns), len(knowns))
        assert calibration.correct == Rate(sum(s >= calibration.threshold for s in knowns[::2]), len(knowns))
        assert calibration.false_positives == Rate(
            sum(s >= calibration.threshold for s in negatives), len(negatives)
        )


@pytest.mark.parametrize(("confidence", "required_count"), [(None, 99), (0.95, 299)])
def test_too_few_negatives_report_the_required_count(confidence, required_count):
    knowns = range(1000, 1100)
    enough, too_few = (
        create_validation(knowns, range(count)) for count in (required_count, required_count - 1)
    )
    assert calibrate_threshold(enough, confidence=confidence).false_positives == Rate(0, required_count)
    with pytest.raises(InputError, match=f"needs at least {required_count} negatives"):
        calibrate_threshold(too_few, fpr=0.01, confidence=confidence)
    default_summary = str(calibrate_threshold(too_few, confidence=confidence))
    assert "accept at least 0.95 of the knowns" in default_summary
    assert f"needs at least {required_count} negatives" in default_summary


def test_acceptance_with_confidence_takes_the_conformal_rank():
    assert (
        calibrate_threshold(create_validation(range(1, 1001), []), accept=0.9, confidence=0.95).threshold
        == 85
    )
    with pytest.raises(InputError, match="at least 59 validation knowns"):
        calibrate_threshold(create_validation(range(58), []), confidence=0.95)


def test_stored_ties_at_minus_infinity_reject_all_lower_finite_scores():
    assert calibrate_threshold(create_validation([-7.0, 3.0], [-math.inf] * 20), fpr=0.1).threshold == -7


def test_training_negatives_cannot_set_an_fpr():
    scores = create_validation(range(100), range(-200, 0))
    with pytest.raises(InputError, match=r"trained or fitted on.*--negatives"):
        calibrate_threshold(scores, fpr=0.1, trained_on_negatives=True)
    calibration = calibrate_threshold(
        scores, trained_on_negatives=True, unknown_score=torch.tensor([4.0, 5.0, 6.0])
    )
    assert (calibration.threshold, calibration.false_positives) == (5, None)
    assert calibration.test_false_positives == Rate(2, 3)


def test_without_negatives_a_fraction_of_knowns_sets_the_threshold():
    calibration = calibrate_threshold(create_validation(range(100), []), None, None)
    assert (calibration.threshold, calibration.false_positives) == (5, None)
    with pytest.raises(InputError, match=r"--accept.*protocol\.negative"):
        calibrate_threshold(create_validation(range(100), []), 0.01, None)


@pytest.mark.parametrize("rates", [(5, None), (None, 95), (math.nan, None), (0.01, 0.95)])
def test_invalid_rates_are_rejected(rates):
    with pytest.raises(InputError, match=r"between 0 and 1|not both"):
        calibrate_threshold(create_validation([1], [0]), *rates)
