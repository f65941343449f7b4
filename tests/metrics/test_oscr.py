import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from osr_bench.errors import InputError
from osr_bench.metrics import OSCR, oscr_curve
from osr_bench.utils.mappings import flatten_mapping

FPRS = (0.0, 0.001, 0.1, 0.15, 1 / 3, 0.5, 1.0)
SCORES = st.sampled_from([-math.inf, -1.0, -0.0, 0.0, 0.5, 1e300, math.inf]) | st.floats(allow_nan=False)
SAMPLES = st.tuples(st.integers(0, 2), SCORES, st.integers(-2, 2))


def compute_rate(hits, total):
    return hits / total if total else math.nan


def compute_reference_metrics(samples):
    knowns = [(score, label == target) for label, score, target in samples if target >= 0]
    unknowns = [score for _, score, target in samples if target < 0]
    points = [(compute_rate(0, len(unknowns)), compute_rate(0, len(knowns)))]
    for _, threshold, _ in samples:
        fpr = compute_rate(sum(score >= threshold for score in unknowns), len(unknowns))
        points.append(
            (
                fpr,
                compute_rate(
                    sum(is_correct and score >= threshold for score, is_correct in knowns), len(knowns)
                ),
            )
        )
    pairs = [((k > u) + (k == u) / 2, is_correct) for k, is_correct in knowns for u in unknowns]
    sufficient_thresholds = [
        t for t, _ in knowns if 20 * sum(score >= t for score, _ in knowns) >= 19 * len(knowns)
    ]
    return {
        "fpr_at_95_tpr": compute_rate(sum(u >= max(sufficient_thresholds) for u in unknowns), len(unknowns))
        if knowns
        else math.nan,
        "accuracy": compute_rate(sum(is_correct for _, is_correct in knowns), len(knowns)),
        "auroc": compute_rate(sum(weight for weight, _ in pairs), len(pairs)),
        "auoscr": compute_rate(sum(weight * is_correct for weight, is_correct in pairs), len(pairs)),
    } | {f"ccr_at_fpr.{t}": max((ccr for fpr, ccr in points if fpr <= t), default=math.nan) for t in FPRS}


def update_metric(metric, samples, index=None):
    label, score, target = (np.array([sample[column] for sample in samples]) for column in range(3))
    metric.update(label, score, target, index=index)


def compute_flat_metrics(metric):
    metrics = flatten_mapping(metric.compute())
    # test_conventions.py compares the others with scikit-learn.
    return {key: value.item() for key, value in metrics.items() if not key.startswith(("aupr", "fnr"))}


@settings(max_examples=300)
@given(st.lists(st.lists(SAMPLES, max_size=15), min_size=1, max_size=3), st.booleans())
def test_equals_brute_force(batches, without_unknowns):
    batches = [[s for s in batch if s[2] >= 0 or not without_unknowns] for batch in batches]
    metric = OSCR(FPRS)
    for batch in batches:
        update_metric(metric, batch)
    expected = compute_reference_metrics([sample for batch in batches for sample in batch])
    assert compute_flat_metrics(metric) == pytest.approx(expected, abs=1e-12, nan_ok=True)


@given(st.lists(SAMPLES, min_size=4, max_size=20))
def test_an_index_removes_padding(samples):
    metric = OSCR(FPRS)
    update_metric(metric, samples, index=np.arange(len(samples)))
    update_metric(metric, samples[:3], index=np.arange(3))
    assert compute_flat_metrics(metric) == pytest.approx(
        compute_reference_metrics(samples), abs=1e-12, nan_ok=True
    )


def test_auroc_matches_scikit_learn_on_large_tied_scores(device):
    rng = np.random.default_rng(0)
    target = rng.integers(-2, 3, 5000)
    score = 1000 + np.round(rng.normal(size=5000) + (target >= 0), 1)
    curve = oscr_curve(target, torch.tensor(score, device=device), target)
    assert curve.auroc.item() == pytest.approx(roc_auc_score(target >= 0, score), abs=1e-12)


def test_forward_returns_batch_metrics_and_accumulates_state():
    metric = OSCR(fprs=(0.1,))
    metric(torch.tensor([0, 0]), torch.tensor([2.0, 1.0]), torch.tensor([0, -1]))
    assert metric(torch.tensor([0]), torch.tensor([3.0]), torch.tensor([1]))["accuracy"] == 0
    assert metric.compute()["ccr_at_fpr"]["0.1"] == 0.5
    metric.reset()
    metric.update(torch.tensor([0]), torch.tensor([3.0]), torch.tensor([0]))
    assert metric.compute()["accuracy"] == 1


def test_nan_score_raises_in_compute():
    label, score, target = np.zeros(2), np.array([1, math.nan]), np.array([0, -1])
    metric = OSCR()
    metric.update(label, score, target)
    for call in (metric.compute, lambda: oscr_curve(label, score, target)):
        with pytest.raises(InputError, match="1 NaN in 2"):
            call()


@pytest.mark.parametrize(("score_count", "index_count"), [(1, 2), (2, 1)])
def test_shape_mismatch_raises_in_update(score_count, index_count):
    with pytest.raises(InputError, match="shape"):
        OSCR().update(np.zeros(2), np.ones(score_count), np.zeros(2), np.arange(index_count))


def test_plot_draws_the_curve_on_new_or_given_axes():
    import matplotlib.pyplot as plt

    metric = OSCR()
    update_metric(metric, [(0, 4.0, 0), (0, 3.0, -1), (0, 2.0, 1)])
    figure, ax = metric.plot(score=True)
    assert metric.compute_curve().plot(ax=ax, label="second") == (figure, ax) == metric.plot(ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines] == 3 * [[[0, 0], [0, 0.5], [1, 0.5], [1, 0.5]]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["AUOSCR=0.500", "second"]
    plt.close(figure)
