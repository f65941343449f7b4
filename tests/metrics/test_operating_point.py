import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, roc_curve

from osr_bench.errors import InputError
from osr_bench.metrics import (
    best_accuracy_threshold,
    figures_at_threshold,
    oscr_curve,
    threshold_at_fpr,
    threshold_at_tpr,
)

SCORES = st.sampled_from([-math.inf, -1.0, 0.0, 0.5, 2.0]) | st.floats(-9, 9)
KNOWNS = st.lists(st.tuples(st.integers(0, 3), SCORES, st.integers(0, 3)), min_size=1, max_size=20)
NEGATIVES = st.lists(st.tuples(st.integers(0, 3), SCORES, st.integers(-2, -1)), min_size=1, max_size=20)
SPLITS = st.builds(lambda a, b: [np.array(column) for column in zip(*a, *b, strict=True)], KNOWNS, NEGATIVES)
RATES = st.sampled_from([0, 0.1, 0.25, 1 / 3, 0.5, 0.95, 1]) | st.floats(0, 1)


def apply_threshold(label, score, target, threshold):
    return np.maximum(target, -1), np.where(score >= threshold, label, -1)


@settings(max_examples=60)
@given(SPLITS, SCORES)
def test_metrics_equal_scikit_learn(split, threshold):
    pair = apply_threshold(*split, threshold)
    expected = {"oosa": accuracy_score(*pair), "macro_f1": f1_score(*pair, average="macro")}
    actual = figures_at_threshold(*split, threshold)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@given(SPLITS)
def test_best_accuracy_threshold_is_lowest_maximizer(split):
    selected = best_accuracy_threshold(oscr_curve(*split))
    correct_counts = {t: np.equal(*apply_threshold(*split, t)).sum() for t in [*split[1], math.inf, selected]}
    assert correct_counts[selected] == max(correct_counts.values())
    assert all(count < correct_counts[selected] for t, count in correct_counts.items() if t < selected)


@given(SPLITS, RATES)
def test_thresholds_meet_their_rate_and_are_tight(split, rate):
    _, score, target = split
    curve, negatives, knowns = oscr_curve(*split), score[target < 0], score[target >= 0]
    strict, lenient = threshold_at_fpr(curve, rate), threshold_at_tpr(curve, rate)
    assert np.mean(negatives >= strict) <= rate <= np.mean(knowns >= lenient)
    assert all(np.mean(negatives >= t) > rate for t in score[score < strict])
    assert all(np.mean(knowns >= t) < rate for t in score[score > lenient])


def test_fpr_at_95_tpr_and_macro_f1_on_tied_scores(device):
    rng = np.random.default_rng(0)
    target, label = rng.integers(-2, 5, 5000), rng.integers(0, 5, 5000)
    score = np.round(rng.normal(size=5000) + 2 * (target >= 0), 1)
    fpr, tpr, _ = roc_curve(target >= 0, score, drop_intermediate=False)
    split = label, torch.tensor(score, device=device), target
    assert oscr_curve(*split).summary()["fpr_at_95_tpr"].item() == fpr[tpr >= 0.95].min()
    expected = f1_score(*apply_threshold(label, score, target, 1.0), average="macro")
    assert figures_at_threshold(*split, 1.0)["macro_f1"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("target", [[0, 1], [-1, -1], []])
def test_validation_without_knowns_or_negatives_gives_nan(target):
    zeros = np.zeros(len(target))
    threshold = best_accuracy_threshold(oscr_curve(zeros, zeros, np.array(target)))
    metrics = figures_at_threshold(np.zeros(2), np.ones(2), np.array([0, -2]), threshold)
    assert np.isnan([threshold, *metrics.values()]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_a_threshold_can_accept_nothing(dtype):
    score = torch.tensor([3, 3, 1], dtype=dtype)
    assert not (score >= threshold_at_fpr(oscr_curve(np.zeros(3), score, np.array([0, -1, -1])), 0.4)).any()


@pytest.mark.parametrize(
    ("select_threshold", "target", "rate", "message"),
    [
        (threshold_at_fpr, [0, 0], 0.1, "no negatives"),
        (threshold_at_tpr, [-1, -1], 0.9, "no knowns"),
        (threshold_at_tpr, [0, -1], 95, "between 0 and 1"),
        (threshold_at_fpr, [0, -1], math.nan, "between 0 and 1"),
        (threshold_at_fpr, [-1, 0], 0.1, "score infinity"),
    ],
)
def test_unreachable_rates_raise_input_error(select_threshold, target, rate, message):
    with pytest.raises(InputError, match=message):
        select_threshold(oscr_curve(np.zeros(2), np.array([math.inf, 0]), np.array(target)), rate)
