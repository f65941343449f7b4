import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from osr_bench.errors import InputError
from osr_bench.metrics import compute_conformal_threshold
from osr_bench.metrics.conformal import compute_conformal_rank, count_required_samples

TRIAL_COUNT = 2000


@pytest.mark.parametrize("sample_count", [100, 1000])
@pytest.mark.parametrize("fpr", [0.1, 0.05])
@pytest.mark.parametrize("level_count", [10**9, 200, 7])
def test_both_rules_hold_in_simulation(sample_count, fpr, level_count):
    """Scores are uniform on `level_count` integers, so few levels give ties, and the true FPR is exact."""
    trials = np.random.default_rng(0).integers(level_count, size=(TRIAL_COUNT, sample_count))
    marginal, confident = (
        1 - np.ceil([compute_conformal_threshold(scores, fpr, confidence) for scores in trials]) / level_count
        for confidence in (None, 0.95)
    )
    assert marginal.mean() <= fpr + 3 * marginal.std() / TRIAL_COUNT**0.5
    assert (confident > fpr).mean() <= 0.05 + 3 * (0.05 * 0.95 / TRIAL_COUNT) ** 0.5
    if level_count == 10**9:  # Without ties, the marginal rule is tight.
        assert marginal.mean() == pytest.approx(fpr, rel=0.04)


@given(st.integers(1, 3000), st.integers(1, 99), st.sampled_from([0.5, 0.9, 0.95, 0.99]))
def test_ranks_follow_their_definitions(sample_count, percent, confidence):
    rate = percent / 100
    assert compute_conformal_rank(sample_count, rate) == percent * (sample_count + 1) // 100
    ranks = np.arange(1, sample_count + 1)
    bounds = beta.ppf(confidence, ranks, sample_count + 1 - ranks)
    rank = compute_conformal_rank(sample_count, rate, confidence)
    assert (bounds < rate - 1e-9).sum() <= rank <= (bounds < rate + 1e-9).sum()


@pytest.mark.parametrize("confidence", [None, 0.95])
@pytest.mark.parametrize("rate", [0.29, 0.1, 0.03, 0.001])
def test_required_count_is_the_smallest_with_a_threshold(rate, confidence):
    count = count_required_samples(rate, confidence)
    assert [compute_conformal_rank(n, rate, confidence) for n in (count - 1, count)] == [0, 1]


@pytest.mark.parametrize(
    ("scores", "fpr", "confidence"),
    [([1.0], 0, None), ([1.0], 0.5, 1), ([np.nan], 0.5, None), ([np.inf], 0.5, None)],
)
def test_invalid_input_raises_input_error(scores, fpr, confidence):
    with pytest.raises(InputError):
        compute_conformal_threshold(np.array(scores), fpr, confidence)
