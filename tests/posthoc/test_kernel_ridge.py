import numpy as np
import oracles
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge as ReferenceKernelRidge
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from osr_bench.posthoc import KernelRidge

FEATURES, LABELS, _, QUERIES, _ = oracles.make_clusters(0, (30, 50, 20), 16, query_count=40)


def assert_scores_equal(scorer, expected, features=FEATURES, labels=LABELS):
    label, score = scorer.fit(features, labels).predict(QUERIES)
    assert label.tolist() == expected.argmax(axis=1).tolist()
    assert score.numpy() == pytest.approx(expected.max(axis=1), abs=1e-4)


@pytest.mark.parametrize(("gamma", "penalty", "copy_count"), [(3, 0.1, 1), (0.5, 2, 1), (3, 0.1, 2)])
def test_equals_exact_regression_where_all_samples_are_landmarks(gamma, penalty, copy_count):
    features, labels = np.tile(FEATURES, (copy_count, 1)), np.tile(LABELS, copy_count)
    # On the unit sphere, the squared distance is 2 - 2 cos.
    reference = ReferenceKernelRidge(alpha=penalty, kernel="rbf", gamma=gamma / 2)
    reference.fit(normalize(features.astype(float)), np.eye(3)[labels])
    assert_scores_equal(KernelRidge(gamma, penalty), reference.predict(normalize(QUERIES)), features, labels)


def test_equal_landmarks_give_the_exact_regression():
    features, labels = np.repeat(FEATURES, 8, axis=0), np.repeat(LABELS, 8)
    reference = ReferenceKernelRidge(alpha=0.1, kernel="rbf", gamma=1.5)
    reference.fit(normalize(features.astype(float)), np.eye(3)[labels])
    assert_scores_equal(KernelRidge(3, 0.1, 200), reference.predict(normalize(QUERIES)), features, labels)


def test_equals_nystroem_regression_on_landmarks_from_each_class():
    landmarks = np.argsort(LABELS, kind="stable")[::5]
    assert np.bincount(LABELS[landmarks]).tolist() == [6, 10, 4]
    features = normalize(FEATURES.astype(float))
    mapping = Nystroem(gamma=1.5, n_components=20).fit(features[landmarks])
    reference = Ridge(alpha=0.1, fit_intercept=False).fit(mapping.transform(features), np.eye(3)[LABELS])
    assert_scores_equal(KernelRidge(3, 0.1, 20), reference.predict(mapping.transform(normalize(QUERIES))))
