"""The metrics whose definitions differ between papers, against scikit-learn."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from osr_bench.metrics import figures_at_threshold, oscr_curve


@st.composite
def create_predictions(draw):
    rng, count = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([2, 7, 40, 200]))
    target = np.append([0, -2], rng.integers(-2, 4, count - 2))
    score = (rng.normal(size=count) + (target >= 0)).round(draw(st.sampled_from([0, 1, 9])))
    return rng.integers(0, 4, count), score, target


@given(create_predictions())
def test_fpr95_and_aupr_equal_scikit_learn_with_either_positive_class(predictions):
    _, score, target = predictions
    summary = oscr_curve(*predictions).summary()
    conventions = [
        ("fpr_at_95_tpr", "aupr_in", target >= 0, score),
        ("fnr_at_95_tnr", "aupr_out", target < 0, -score),
    ]
    for rate_name, area_name, is_positive, values in conventions:
        fpr, tpr, _ = metrics.roc_curve(is_positive, values, drop_intermediate=False)
        precision, recall, _ = metrics.precision_recall_curve(is_positive, values)
        assert summary[rate_name] == pytest.approx(fpr[np.argmax(tpr >= 0.95)])
        assert summary[area_name] == pytest.approx(metrics.auc(recall, precision))
        assert summary["auroc"] == pytest.approx(metrics.roc_auc_score(is_positive, values))


@given(create_predictions(), st.sampled_from([-9, 0, 1, 9]))
def test_f1_equals_scikit_learn_over_known_classes_and_one_unknown_class(predictions, threshold):
    label, score, target = predictions
    expected, predicted = target.clip(min=-1), np.where(score >= threshold, label, -1)
    f1 = metrics.f1_score(expected, predicted, average=None)
    assert figures_at_threshold(*predictions, threshold) == pytest.approx(
        {
            "oosa": metrics.accuracy_score(expected, predicted),
            "macro_f1": f1.mean(),
            "f1_known": f1[1:].mean(),
            "f1_unknown": f1[0],
        }
    )


@pytest.mark.parametrize("target", [[0, 0], [-1, -2]])
def test_metrics_are_undefined_without_knowns_or_without_unknowns(target):
    summary = oscr_curve(np.array([0, 0]), np.array([1.0, 2.0]), np.array(target)).summary()
    assert all(math.isnan(summary[name]) for name in ("fnr_at_95_tnr", "aupr_in", "aupr_out"))
