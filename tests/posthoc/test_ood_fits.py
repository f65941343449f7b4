import numpy as np
import pytest
import torch
from sklearn.covariance import ledoit_wolf
from sklearn.metrics import roc_auc_score

from osr_bench.posthoc import OOD, Head
from osr_bench.posthoc.ood_fits import estimate_scatter


@pytest.mark.parametrize("sample_count", [20, 3000])
def test_scatter_is_scikit_learns_ledoit_wolf(sample_count):
    rng = np.random.default_rng(0)
    means, labels = rng.normal(size=(3, 30)), np.arange(sample_count) % 3
    residuals = rng.normal(size=(sample_count, 30)) * np.linspace(0.2, 2, 30)
    scatter = estimate_scatter(*map(torch.from_numpy, (means[labels] + residuals, labels, means)))
    expected, _ = ledoit_wolf(residuals, assume_centered=True)
    np.testing.assert_allclose(scatter / sample_count, expected, atol=1e-6)


@pytest.mark.parametrize("detector", ["Mahalanobis", "RMD"])
def test_mahalanobis_detectors_support_as_many_features_as_samples(detector):
    rng = np.random.default_rng(0)
    means, labels = rng.normal(size=(6, 128)), np.arange(126) % 4
    target = np.r_[labels, [-2] * 100]
    features, queries = (means[each] + rng.normal(size=(len(each), 128)) for each in (labels, target))
    scorer = OOD(detector).fit(features, labels, features @ means[:4].T)
    assert roc_auc_score(target >= 0, scorer.predict(queries, queries @ means[:4].T).score) > 0.95


def test_react_keeps_a_given_threshold():
    rng = np.random.default_rng(0)
    features, weight = rng.random((50, 8)), rng.normal(size=(3, 8))
    scorer = OOD("ReAct", {"threshold": 0.3}).fit(
        features, np.arange(50) % 3, features @ weight.T, Head(weight)
    )
    expected = np.log(np.exp(features.clip(max=0.3) @ weight.T).sum(axis=1))
    np.testing.assert_allclose(scorer.predict(features, features @ weight.T).score, expected)
