"""The closed-form scorers, against their papers' formulas written out sample by sample."""

from decimal import Decimal, localcontext

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cosine
from scipy.special import logsumexp, softmax

from osr_bench.errors import InputError
from osr_bench.posthoc import (
    COSTARR,
    GHOST,
    EnergyScore,
    Entropy,
    Head,
    MaxLogit,
    PostMax,
    ProbabilityTimesMagnitude,
)

# Wide enough that the queries fill several blocks, and noisy enough that some samples are misclassified.
FEATURES, LABELS, _, QUERIES, _ = oracles.make_clusters(1, width=2048, spread=3, query_count=300, dtype=float)
RNG = np.random.default_rng(0)
HEAD = Head(RNG.normal(size=(3, 2048)) / 4, RNG.normal(size=3))
HEAD.weight[:, :40] += np.stack([FEATURES[c == LABELS, :40].mean(0) for c in range(3)])
LOGITS, QUERY_LOGITS = (values @ HEAD.weight.T + HEAD.bias for values in (FEATURES, QUERIES))
CORRECT = LOGITS.argmax(1) == LABELS


def compute_ghost_score(f, z):
    class_features = FEATURES[CORRECT & (z.argmax() == LABELS)]
    return z.max() / np.sum(np.abs(f - class_features.mean(0)) / class_features.std(0, ddof=1))


def compute_costarr_score(f, z):
    class_features, w = FEATURES[CORRECT & (z.argmax() == LABELS)], HEAD.weight[z.argmax()]
    rescaled = np.clip((z.max() - LOGITS[CORRECT].min()) / np.ptp(LOGITS[CORRECT]), 0, 1)
    return rescaled * (
        1 - cosine(np.hstack([f, f * w]), np.hstack([class_features, class_features * w]).mean(0)) / 2
    )


def compute_exact_log_entropy(logits):
    with localcontext(prec=500):
        terms = [Decimal(z).exp() for z in logits]
        return float((-sum(p * p.ln() for p in (term / sum(terms) for term in terms))).ln())


@pytest.mark.parametrize(
    ("scorer", "formula"),
    [
        (MaxLogit, lambda f, z: z.max()),
        (EnergyScore, lambda f, z: logsumexp(z)),
        (PostMax, lambda f, z: z.max() / np.linalg.norm(f)),
        (ProbabilityTimesMagnitude, lambda f, z: softmax(z).max() * np.linalg.norm(f)),
        (GHOST, compute_ghost_score),
        (COSTARR, compute_costarr_score),
    ],
)
def test_equals_its_formula(scorer, formula):
    assert 0.5 < CORRECT.mean() < 1
    label, score = scorer().fit(FEATURES, LABELS, LOGITS, HEAD).predict(QUERIES, QUERY_LOGITS)
    assert label.tolist() == QUERY_LOGITS.argmax(1).tolist()
    np.testing.assert_allclose(score, list(map(formula, QUERIES, QUERY_LOGITS)), rtol=1e-10)


def test_entropy_equals_scipy():
    logits = QUERY_LOGITS / 30
    score = Entropy().predict(QUERIES, logits).score
    np.testing.assert_allclose((-score).exp(), stats.entropy(softmax(logits, 1), axis=1), rtol=1e-9)


@given(st.lists(st.floats(-450, 450) | st.sampled_from([0.0, 39.0, 41.0]), min_size=2, max_size=3))
def test_entropy_is_exact_where_probabilities_saturate(logits):
    score = Entropy().predict(np.ones((1, 1)), np.array([logits])).score
    assert -score.item() == pytest.approx(compute_exact_log_entropy(logits), rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("scorer", [MaxLogit, EnergyScore, Entropy, PostMax])
def test_huge_logits_keep_their_order(scorer):
    logits = np.geomspace(1, 1e30, 50, dtype=np.float32)[:, None] * np.array([1, 0, -1], np.float32)
    assert (scorer().predict(np.ones((50, 2)), logits).score.diff() > 0).all()


def test_postmax_equals_reference_values():
    features = np.array([[3.0, 4], [5, 12], [0, -2], [0, 0]])
    logits = np.array([[10.0, 1], [-2, 6.5], [-3, -7], [1, 2]])
    label, score = PostMax().predict(features, logits)
    assert label.tolist() == [0, 1, 0, 1]
    assert score.tolist() == [2, 0.5, -1.5, -np.inf]


def test_ghost_skips_constant_dimensions():
    train, queries = np.insert(FEATURES, 0, 0.1, axis=1), np.insert(QUERIES, 0, 7, axis=1)
    score = GHOST().fit(train, LABELS, LOGITS).predict(queries, QUERY_LOGITS).score
    np.testing.assert_allclose(score, list(map(compute_ghost_score, QUERIES, QUERY_LOGITS)), rtol=1e-10)


def test_ghost_at_class_mean_and_with_zero_variance(caplog):
    # Class 1 has one correct sample, and class 2 has none.
    train = np.array([[2.0, 0, 0], [4, 0, 0], [0, 1, 0], [1, 0, 0]])
    queries = np.array([[3.0, 0, 0], [4, 0, 0], [0, 1, 0], [0, 0, 1]])
    score = GHOST().fit(train, np.array([0, 0, 1, 2]), train).predict(queries, queries).score
    assert np.inf > score[0] > score[1] == pytest.approx(4 * 2**0.5)
    assert score[2:].tolist() == [-np.inf, -np.inf]
    assert "samples: 1, 2." in caplog.text


def test_costarr_outside_training_range_and_without_correct_samples(caplog):
    train = np.array([[4.0, 0, 0], [0, 2, 0], [1, 0, 0]])
    scorer = COSTARR().fit(train, np.arange(3), train, Head(np.eye(3)))
    queries = np.array(
        [[9.0, 0, 0], [9, 0, 9 * 6**0.5 / 3], [0, 0, 2], [0, 0, 0], [-1, -5, -5], [-2, -5, -5]]
    )
    expected = [1, (1 + 3**0.5 / 2) / 2, 0.25, 0, -0.25, -0.5]
    assert scorer.predict(queries, queries).score.tolist() == pytest.approx(expected)
    assert "training samples: 2." in caplog.text


def test_fit_without_correct_samples_raises_input_error():
    with pytest.raises(InputError, match="no training sample correctly"):
        GHOST().fit(FEATURES, LABELS, -np.eye(3)[LABELS])
