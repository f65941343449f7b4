import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import weibull_min

from osr_bench.posthoc.weibull import compute_cdf, fit_weibull


def compute_gaps(values):
    return np.sort(values)[::-1] - np.min(values)


def test_matches_scipy():
    gaps = compute_gaps(np.random.default_rng(0).gamma(2, size=200))
    shape, _, scale = weibull_min.fit(1 + gaps, floc=0)
    fit = fit_weibull(torch.tensor(gaps[None]))
    assert (fit.shape.item(), fit.log_scale.exp().item()) == pytest.approx((shape, scale), rel=1e-4)


@given(
    st.integers(0, 2**32),
    st.integers(2, 3000),
    st.floats(-6, 4),
    st.sampled_from([0.001, 0.2, 1, 3, 20, 1000]),
    st.sampled_from([(torch.float32, 3e-5), (torch.float64, 1e-8)]),
)
def test_solves_the_likelihood_equation_at_any_scale_and_skew(seed, size, magnitude, power, precision):
    dtype, tolerance = precision
    random_values = np.append(np.random.default_rng(seed).random(size - 2) ** power, [0, 1])
    gaps = torch.tensor(compute_gaps(random_values * 10**magnitude)[None], dtype=dtype)
    shape, log_scale = oracles.fit_weibull(1 + gaps[0].double().numpy())
    fit = fit_weibull(gaps)
    # One low outlier drives the rescaled shape, and with it the rounding error, up to the tail's size.
    tolerance *= max(1, shape * np.log1p(gaps.max().item()) / 10)
    assert fit.shape.item() == pytest.approx(shape, rel=tolerance)
    assert fit.log_scale.item() == pytest.approx(log_scale, abs=tolerance / shape)


def test_short_rows_ignore_their_padding():
    gaps = torch.tensor([[0.9, 0.5, 0.2, 0.1, 0], [0.7, 0.3, 0, 0, 0]], dtype=torch.float64)
    fit = fit_weibull(gaps, 0.5, torch.tensor([5, 3]))
    assert (fit.shape[1], fit.log_scale[1]) == pytest.approx(oracles.fit_weibull(np.array([1.35, 1.15, 1])))


def test_constant_tail_gives_step_function():
    fit = fit_weibull(torch.zeros(1, 5))
    assert compute_cdf(fit.compute_log_hazard(torch.tensor([-1e-6, 1e-6]).double())).tolist() == [0, 1]
