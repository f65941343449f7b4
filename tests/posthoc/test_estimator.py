import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from osr_bench.errors import InputError
from osr_bench.metrics import oscr_curve
from osr_bench.posthoc import COSTARR, EVM, GHOST, Head, MaxLogit, MaxSoftmax, OpenSetClassifier, score_auoscr

CENTERS = np.random.default_rng(0).normal(size=(5, 16))
NAMES = np.array(["ant", "bee", "cat", "dog", "elk"])


def sample_classes(seed, class_count, samples_per_class):
    labels = np.arange(class_count * samples_per_class) % class_count
    return CENTERS[labels] + 0.7 * np.random.default_rng(seed).normal(size=(len(labels), 16)), labels


FEATURES, LABELS = sample_classes(1, 3, 60)
QUERIES, TARGET = sample_classes(2, 5, 40)


# One check uses -1 as a known class.
@parametrize_with_checks([OpenSetClassifier(EVM(distance="euclidean"), unknown_label=-9)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("classes", "unknown_label", "expected_label"),
    [
        (NAMES[:3], None, "unknown"),
        (NAMES[:3].astype(object), None, "unknown"),
        (NAMES[:3], -1, -1),
        (np.array([3, 20, 200], np.uint8), None, -1),
        (np.array([-2, -1, 0]), "other", "other"),
    ],
)
def test_predict_rejects_below_threshold(classes, unknown_label, expected_label):
    label, score = EVM().fit(FEATURES, LABELS).predict(QUERIES)
    threshold = score.median().item()
    classifier = OpenSetClassifier(EVM(), threshold=threshold, unknown_label=unknown_label)
    predicted = classifier.fit(FEATURES, classes[LABELS]).predict(QUERIES)
    expected = [classes[c] if s >= threshold else expected_label for c, s in zip(label, score, strict=True)]
    assert predicted.tolist() == expected
    np.testing.assert_array_equal(classifier.score_samples(QUERIES), score)


def test_negative_labels_reach_the_scorer_as_negatives():
    scorer, names = EVM(use_negatives=True), np.array([*NAMES[:4], "unknown"])
    classifier = OpenSetClassifier(scorer, negative_labels=["dog"]).fit(QUERIES, names[TARGET])
    expected = clone(scorer).fit(QUERIES, np.where(TARGET < 3, TARGET, -1)).predict(FEATURES).score
    assert classifier.classes_.tolist() == ["ant", "bee", "cat"]
    np.testing.assert_array_equal(classifier.score_samples(FEATURES), expected)


@pytest.mark.parametrize(("name", "rate"), [("tpr", 0.8), ("fpr", 0.2), ("tpr", 0), ("fpr", 1)])
def test_calibrated_rate_holds_on_new_samples(name, rate):
    (features, labels), (queries, target) = sample_classes(3, 4, 500), sample_classes(4, 4, 500)
    classifier = OpenSetClassifier(EVM(), negative_labels=[3], validation_fraction=0.5, **{name: rate})
    is_accepted = classifier.fit(features, labels).predict(queries) != -1
    assert is_accepted[(target < 3) == (name == "tpr")].mean() == pytest.approx(rate, abs=0.06)


def test_score_averages_ccr_and_rejection_rate():
    classifier = OpenSetClassifier(EVM(), tpr=0.9).fit(FEATURES, NAMES[LABELS])
    predicted, is_known = classifier.predict(QUERIES), TARGET < 3
    ccr = np.mean(predicted[is_known] == NAMES[TARGET[is_known]])
    expected = (ccr + np.mean(predicted[~is_known] == "unknown")) / 2
    assert classifier.score(QUERIES, NAMES[TARGET]) == pytest.approx(expected)
    assert classifier.score(QUERIES, NAMES[TARGET], sample_weight=is_known) == pytest.approx(ccr)
    with pytest.warns(UserWarning, match="rejects no sample"):
        score = OpenSetClassifier(EVM()).fit(FEATURES, LABELS).score(QUERIES, TARGET)
    assert score <= 0.5 < expected
    with pytest.raises(InputError, match="same type"):
        classifier.score(QUERIES, TARGET)


def test_score_auoscr_equals_curve_with_ties_and_infinite_scores():
    features, queries = FEATURES[:7], np.vstack([QUERIES, QUERIES])  # GHOST cannot model a constant class.
    features = np.where(LABELS[:7, None] == 2, CENTERS[2], features)
    target = np.r_[TARGET, TARGET[::-1]]
    classifier = OpenSetClassifier(GHOST(), head=Head(CENTERS[:3])).fit(features, LABELS[:7])
    score = classifier.score_samples(queries)
    assert np.isinf(score).any()
    expected = oscr_curve(classifier.predict(queries), score, np.where(target < 3, target, -2)).auoscr
    assert score_auoscr(classifier, queries, target) == pytest.approx(expected.item(), abs=1e-12)
    with pytest.raises(InputError, match="knowns and unknowns"):
        score_auoscr(classifier, FEATURES, LABELS)


@pytest.mark.parametrize("scoring", [None, score_auoscr])
def test_grid_search_over_pipeline(scoring):
    classifier = OpenSetClassifier(EVM(), tpr=0.9, negative_labels=["dog", "elk"])
    name = "opensetclassifier__scorer__tail_size"
    pipeline = make_pipeline(StandardScaler(), classifier)
    search = GridSearchCV(pipeline, {name: np.array([2, 30])}, scoring=scoring, cv=2, error_score="raise")
    search.fit(QUERIES, NAMES[TARGET])
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_[-1].scorer_.tail_size == search.best_params_[name]
    assert set(search.predict(QUERIES)) == {"ant", "bee", "cat", "unknown"}


@pytest.mark.parametrize("class_count", [2, 3])
def test_linear_classifier_as_head_reproduces_its_probabilities(class_count):
    is_known, head = class_count > TARGET, LogisticRegression()
    classifier = OpenSetClassifier(MaxSoftmax(), head=head).fit(QUERIES, np.where(is_known, TARGET, -1))
    expected = clone(head).fit(QUERIES[is_known], TARGET[is_known]).predict_proba(FEATURES)
    np.testing.assert_allclose(1 / (1 + np.exp(-classifier.score_samples(FEATURES))), expected.max(1))
    assert classifier.predict(FEATURES).tolist() == expected.argmax(1).tolist()


def test_torch_layer_as_head_is_copied():
    layer = torch.nn.Linear(16, 3)
    layer.weight.data = torch.tensor(CENTERS[:3])
    classifier = clone(OpenSetClassifier(COSTARR(), head=Head(layer.weight, layer.bias)))
    expected = classifier.fit(FEATURES, LABELS).score_samples(QUERIES)
    classifier.head.weight.data.zero_()
    np.testing.assert_array_equal(classifier.score_samples(QUERIES), expected)


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({"scorer": EVM}, LABELS, "`Scorer` instance"),
        ({"scorer": MaxLogit()}, LABELS, "MaxLogit needs logits"),
        ({"scorer": MaxLogit(), "head": Head(CENTERS)}, LABELS, r"shape \(3, 16\), got \(5, 16\)"),
        ({"scorer": MaxLogit(), "head": KNeighborsClassifier()}, LABELS, "linear classifier"),
        ({"threshold": 0, "tpr": 0.9}, LABELS, "at most one"),
        ({"threshold": np.nan}, LABELS, "`threshold`"),
        ({"tpr": 95}, LABELS, "`tpr`"),
        ({"fpr": 0.1}, LABELS, "held-out negatives"),
        ({"negative_labels": "cat"}, NAMES[LABELS], "`negative_labels`"),
        ({}, np.where(LABELS == 0, -2, LABELS), "got -2"),
    ],
)
def test_invalid_fit_raises_and_discards_previous_fit(params, labels, message):
    classifier = OpenSetClassifier(EVM()).fit(FEATURES, LABELS)
    with pytest.raises(InputError, match=message):
        classifier.set_params(**params).fit(FEATURES, labels)
    with pytest.raises(NotFittedError):
        classifier.predict(QUERIES)
