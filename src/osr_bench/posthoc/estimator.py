"""A scikit-learn classifier that wraps a scorer."""

import math
import warnings
from collections.abc import Collection
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from osr_bench.errors import InputError
from osr_bench.labels import NEGATIVE
from osr_bench.posthoc.samples import Head
from osr_bench.posthoc.scorer import Scorer
from osr_bench.utils.tensors import as_tensor

FEATURE_DTYPES = [np.float64, np.float32]


class OpenSetClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that predicts `unknown_label` for samples that score below a threshold.

    Set at most one of `threshold`, `tpr` and `fpr`. Without any, no sample is rejected. With `tpr` or `fpr`,
    the threshold is calibrated on samples that the scorer is not fitted on, since training samples score
    higher than new ones.

    Args:
        scorer: The scorer, which `fit` clones.
        threshold: The lowest accepted score.
        tpr: The smallest fraction of the held-out knowns to accept.
        fpr: The largest fraction of the held-out negatives to accept.
        unknown_label: The label of rejected samples, which also marks negatives in `fit`. Defaults to -1
            for numeric labels and to "unknown" for strings.
        negative_labels: Further labels that mark negatives in `fit`.
        head: The source of logits, for a scorer that needs them. Either the network's last layer as a
            `Head`, whose rows are in the order of `classes_`, or a linear classifier such as
            `LogisticRegression()`, which is cloned and fitted on the knowns.
        validation_fraction: The fraction of each class that is held out for `tpr` or `fpr`.
        random_state: The seed of that split.

    Attributes:
        classes_ (np.ndarray): Shape (C,). The sorted known classes.
        scorer_ (Scorer): The fitted scorer.
        head_ (Head | None): The layer that computes the logits, if the scorer needs them.
        threshold_ (float): The lowest accepted score.
        unknown_label_ (Any): The label of rejected samples.

    Examples:
        >>> from osr_bench.posthoc import EVM
        >>> classifier = OpenSetClassifier(EVM(distance="euclidean"), threshold=0.0)
        >>> _ = classifier.fit([[0.0], [1.0], [8.0], [9.0]], ["cat", "cat", "dog", "dog"])
        >>> classifier.predict([[0.5], [8.5], [50.0]]).tolist()
        ['cat', 'dog', 'unknown']
    """

    def __init__(
        self,
        scorer: Scorer,
        *,
        threshold: float | None = None,
        tpr: float | None = None,
        fpr: float | None = None,
        unknown_label: Any = None,
        negative_labels: Collection[Any] = (),
        head: Head | BaseEstimator | None = None,
        validation_fraction: float = 0.2,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.scorer, self.head = scorer, head
        self.threshold, self.tpr, self.fpr = threshold, tpr, fpr
        self.unknown_label, self.negative_labels = unknown_label, negative_labels
        self.validation_fraction, self.random_state = validation_fraction, random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "threshold_")

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a clone of the scorer, and set `threshold_`.

        Args:
            X: Shape (N, D). The features.
            y: Shape (N,). String or integer labels.

        Returns:
            This classifier.

        Raises:
            ValueError: If a parameter or the data is invalid, or the scorer needs a `head` and has none.
        """
        self.__dict__.pop("threshold_", None)  # A failed fit must not leave parts of two models in use.
        self._check_params()
        features, names = validate_data(self, X, y, dtype=FEATURE_DTYPES)
        self._fit_classes(names)
        labels = self._encode_labels(names)
        if self.tpr is None and self.fpr is None:
            self._fit_scorer(features, labels)
            self.threshold_ = -math.inf if self.threshold is None else float(self.threshold)
            return self
        features, val_features, labels, val_labels = train_test_split(
            features,
            labels,
            test_size=self.validation_fraction,
            stratify=labels,
            random_state=self.random_state,
        )
        self._fit_scorer(features, labels)
        self.threshold_ = self._calibrate_threshold(self._run_scorer(val_features)[1], val_labels >= 0)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Classify or reject each sample.

        Args:
            X: Shape (N, D). The features.

        Returns:
            Shape (N,). Values of `classes_`, or `unknown_label_` where the score is below `threshold_`.
        """
        label, score = self._predict_indices(X)
        if self.threshold_ == -math.inf:
            return self.classes_[label]
        # NumPy would convert numbers to strings if it had to store both.
        is_mixed = isinstance(self.classes_[0], str) != isinstance(self.unknown_label_, str)
        names = np.append(self.classes_, np.array(self.unknown_label_, dtype=object if is_mixed else None))
        return names[np.where(score >= self.threshold_, label, -1)]

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute the scorer's scores.

        Args:
            X: Shape (N, D). The features.

        Returns:
            Shape (N,), float64. Higher means more likely known.
        """
        return self._predict_indices(X)[1]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean of the knowns' correct classification rate and the unknowns' rejection rate.

        Every label outside `classes_` is unknown. If there are any, a classifier that never rejects scores
        at most 0.5, however few they are. If there are none, the result is the accuracy of `predict`.

        Args:
            X: Shape (N, D). The features.
            y: Shape (N,). The true labels.
            sample_weight: Shape (N,). Weights within the knowns and within the unknowns.

        Returns:
            A value in [0, 1].

        Warns:
            UserWarning: If `y` contains unknowns and no threshold is set.
        """
        check_consistent_length(X, y, sample_weight)
        (label, score), target = self._predict_indices(X), self._encode_labels(y)
        if (target < 0).any() and self.threshold is None and self.threshold_ == -math.inf:
            warnings.warn(
                "`y` contains unknowns, but this classifier rejects no sample. Set `threshold`, `tpr` or "
                "`fpr`, or compare scorers with `scoring=score_auoscr`.",
                stacklevel=2,
            )
        is_correct = np.where(score >= self.threshold_, label, NEGATIVE) == target
        weight = np.ones(len(target)) if sample_weight is None else np.asarray(sample_weight)
        masks = [mask for mask in (target >= 0, target < 0) if weight[mask].any()]
        return float(np.mean([np.average(is_correct[mask], weights=weight[mask]) for mask in masks]))

    def _check_params(self) -> None:
        if not isinstance(self.scorer, Scorer):
            raise InputError(f"Expected `scorer` to be a `Scorer` instance, got {self.scorer!r}.")
        rules = {"threshold": self.threshold, "tpr": self.tpr, "fpr": self.fpr}
        if len(rules := {name: value for name, value in rules.items() if value is not None}) > 1:
            raise InputError(f"Expected at most one of `threshold`, `tpr` and `fpr`, got {rules}.")
        for name, value in rules.items():
            low, high = (-math.inf, math.inf) if name == "threshold" else (0, 1)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise InputError(f"Expected `{name}` to be a number in [{low}, {high}], got {value!r}.")
        if isinstance(self.negative_labels, str) or not isinstance(self.negative_labels, Collection):
            raise InputError(f"Expected `negative_labels` to be a list, got {self.negative_labels!r}.")
        if self.scorer.needs_logits and self.head is None:
            raise InputError(
                f"{type(self.scorer).__name__} needs logits. Expected `head` to be the network's "
                "`Head(weight, bias)` or a linear classifier such as `LogisticRegression()`, got None."
            )

    def _fit_classes(self, y: np.ndarray) -> None:
        check_classification_targets(y)
        values = np.unique(y)
        default = "unknown" if isinstance(values[0], str) else NEGATIVE
        self.unknown_label_ = default if self.unknown_label is None else self.unknown_label
        negatives = {self.unknown_label_, *self.negative_labels}
        self.classes_ = values[[value not in negatives for value in values.tolist()]]
        if len(self.classes_) < 2:
            raise InputError(
                f"Expected `y` to contain at least 2 known classes, got {len(self.classes_)} class(es) "
                f"besides the negatives {negatives}."
            )
        # -2 marks test-only unknowns throughout osr_bench, and must not become a known class unnoticed.
        if self.unknown_label is None and default == NEGATIVE and self.classes_[0] < 0:
            raise InputError(
                f"Expected `y` to be >= -1, got {self.classes_[0]}. Remove these samples, list their label "
                "in `negative_labels`, or set `unknown_label` to make it a known class."
            )

    def _encode_labels(self, y: ArrayLike) -> np.ndarray:
        indices = {label: index for index, label in enumerate(self.classes_.tolist())}
        labels = column_or_1d(y).tolist()
        if len({isinstance(label, str) for label in [*indices, *labels] if label != self.unknown_label_}) > 1:
            raise InputError(f"Expected `y` to have labels of the same type as `classes_`, {self.classes_}.")
        return np.array([indices.get(label, NEGATIVE) for label in labels])

    def _fit_scorer(self, features: np.ndarray, labels: np.ndarray) -> None:
        self.head_ = self._fit_head(features, labels) if self.scorer.needs_logits else None
        self.scorer_ = clone(self.scorer).fit(features, labels, self._compute_logits(features), self.head_)

    def _fit_head(self, features: np.ndarray, labels: np.ndarray) -> Head:
        if isinstance(self.head, Head):
            weight, bias = self.head
        else:
            model = clone(self.head).fit(features[labels >= 0], labels[labels >= 0])
            if not hasattr(model, "coef_"):
                raise InputError(f"Expected `head` to be a linear classifier with `coef_`, got {model}.")
            weight, bias = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
            if len(weight) == 1:  # A binary classifier stores only the difference of the two logits.
                weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
        shape = len(self.classes_) + getattr(self.scorer, "extra_outputs", 0), features.shape[1]
        if weight.shape != shape:
            raise InputError(f"Expected `head.weight` to have shape {shape}, got {(*weight.shape,)}.")
        parts = weight, np.zeros(len(weight)) if bias is None else bias
        return Head(*(as_tensor(part).cpu().double().numpy().copy() for part in parts))

    def _calibrate_threshold(self, score: np.ndarray, is_known: np.ndarray) -> float:
        descending = np.sort(score[~is_known if self.tpr is None else is_known])[::-1]
        if not len(descending):
            raise InputError(
                f"Expected held-out negatives for `fpr`, labeled {self.unknown_label_!r}, got 0."
            )
        rates = np.arange(len(descending) + 1) / len(descending)
        if self.tpr is not None:
            return float(np.append(math.inf, descending)[(rates < self.tpr).sum()])
        assert self.fpr is not None
        accepted_count = (rates[1:] <= self.fpr).sum()
        return -math.inf if self.fpr == 1 else math.nextafter(descending[accepted_count], math.inf)

    def _compute_logits(self, features: np.ndarray) -> np.ndarray | None:
        return None if self.head_ is None else features @ self.head_.weight.T + self.head_.bias

    def _run_scorer(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        label, score = self.scorer_.predict(features, self._compute_logits(features))
        return label.cpu().numpy(), score.cpu().numpy()

    def _predict_indices(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        return self._run_scorer(validate_data(self, X, dtype=FEATURE_DTYPES, reset=False))


def score_auoscr(estimator: OpenSetClassifier | Pipeline, X: ArrayLike, y: ArrayLike) -> float:
    """Compute the area under the OSCR curve, which needs no threshold. Pass this function as `scoring`.

    Args:
        estimator: A fitted classifier, or a pipeline that ends in one.
        X: Shape (N, D). The features.
        y: Shape (N,). The true labels. Every label outside `classes_` is unknown.

    Returns:
        A value in [0, 1].

    Raises:
        InputError: If `y` lacks knowns or unknowns.

    Examples:
        >>> from osr_bench.posthoc import EVM
        >>> classifier = OpenSetClassifier(EVM(distance="euclidean"))
        >>> _ = classifier.fit([[0.0], [1.0], [8.0], [9.0]], ["cat", "cat", "dog", "dog"])
        >>> score_auoscr(classifier, [[0.5], [8.5], [50.0]], ["cat", "dog", "fox"])
        1.0
    """
    if isinstance(estimator, Pipeline):
        return score_auoscr(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X, y)
    check_consistent_length(X, y)
    (label, score), target = estimator._predict_indices(X), estimator._encode_labels(y)
    counts = int((target >= 0).sum()), int((target < 0).sum())
    if not all(counts):
        raise InputError(f"Expected `y` to contain knowns and unknowns, got {counts[0]} and {counts[1]}.")
    if not (is_correct := label == target).any():
        return 0.0
    # U counts the pairs in which a correctly classified known scores above an unknown; a tie counts 0.5.
    pair_count = mannwhitneyu(score[is_correct], score[target < 0], method="asymptotic").statistic
    return float(pair_count / math.prod(counts))
