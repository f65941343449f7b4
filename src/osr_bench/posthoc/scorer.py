"""The base class of post-hoc scorers, and the grid that runs several at once."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from osr_bench.config.hyperparameters import StrictModel
from osr_bench.errors import InputError, format_list
from osr_bench.posthoc.kernels import enforce_full_precision
from osr_bench.posthoc.samples import Head, Samples, TrainingSet, check_samples, check_training_set
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext
from osr_bench.utils.tensors import Array

NUMBER_SUFFIX = ":number"  # Marks the state key of a learned attribute that is a Python number.


class Prediction(NamedTuple):
    """A scorer's result for N samples.

    Attributes:
        label: Shape (N,). The most likely known class.
        score: Shape (N,), float64. Higher means more likely known.

    Examples:
        >>> label, score = Prediction(torch.tensor([1, 0]), torch.tensor([2.5, -1.0]))
        >>> label.where(score >= 0, -1).tolist()
        [1, -1]
    """

    label: Tensor
    score: Tensor


@dataclass(eq=False)
class Scorer:
    """Maps a network's features and logits to a known class and a score.

    A subclass is a dataclass of its settings. It implements `score`, `learn` if it has anything to fit, and
    optionally `compute_probabilities`. If grid points share computation, it overrides `fit_group` and
    `score_group` instead.

    Attributes:
        score_name: The score's name in reports.
        needs_logits: Whether `fit` and `predict` require logits.
        needs_training_set: Whether `predict` requires a fit.
        settings_schema: Validates and converts the fields that it declares.
        needs_head (bool): Whether `fit` requires the network's last linear layer.
        needs_negatives (bool): Whether `fit` requires negatives.
        classes_ (Tensor | None): Shape (C,). The sorted known classes, or None before `fit`.

    Examples:
        >>> @dataclass(eq=False)
        ... class ScaledLogit(Scorer):
        ...     scale: float = 1.0
        ...     needs_training_set = False
        ...
        ...     def score(self, queries):
        ...         top, label = queries.logits.max(dim=1)
        ...         return Prediction(label, self.scale * top)
        >>> logits = torch.tensor([[1.0, 3.0]])
        >>> ScaledLogit().set_params(scale=2).predict(logits, logits).score.tolist()
        [6.0]
    """

    score_name: ClassVar[str] = "score"
    needs_logits: ClassVar[bool] = True
    needs_training_set: ClassVar[bool] = True
    settings_schema: ClassVar[type[StrictModel] | None] = None
    # An instance overrides these if they depend on its settings.
    needs_head = False
    needs_negatives = False

    def __post_init__(self) -> None:
        if self.settings_schema:
            vars(self).update(
                self.settings_schema.check(
                    {name: vars(self)[name] for name in self.settings_schema.model_fields}
                )
            )
        self.classes_: Tensor | None = None

    @classmethod
    def grid(cls, **settings: Any) -> "Grid":
        """Create one scorer for each combination of settings.

        Args:
            **settings: A list of values, or one value, for each setting. The last varies fastest.

        Returns:
            The unfitted grid.

        Raises:
            InputError: If a value is invalid.
        """
        choices = [
            v if hasattr(v, "__len__") and not isinstance(v, str | Mapping) else [v]
            for v in settings.values()
        ]
        return Grid([cls(**dict(zip(settings, point, strict=True))) for point in itertools.product(*choices)])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, as scikit-learn estimators do.

        Args:
            deep: Whether to add the parameters of nested estimators, as `<name>__<parameter>`.

        Returns:
            The values by name.
        """
        params = {field.name: getattr(self, field.name) for field in fields(self) if field.init}
        for name, value in list(params.items()):
            if deep and hasattr(value, "get_params") and not isinstance(value, type):
                params |= {f"{name}__{key}": nested for key, nested in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings and discard the fit. Without arguments, or after an error, nothing changes.

        Args:
            **params: New values for keys of `get_params`.

        Returns:
            This scorer.

        Raises:
            InputError: If a name or value is invalid.
        """
        settings = self.get_params(deep=False)
        for key in sorted(params):  # A parameter precedes those nested in it.
            name, _, nested_key = key.partition("__")
            if name not in settings or (nested_key and not hasattr(settings[name], "set_params")):
                names = format_list(settings) or "none"
                raise InputError(f"Expected a parameter of {type(self).__name__} ({names}), got `{key}`.")
            value = params[key]
            settings[name] = (
                deepcopy(settings[name]).set_params(**{nested_key: value}) if nested_key else value
            )
        if params:
            type(self)(**settings)  # Validates before this instance changes.
            vars(self).clear()
            type(self).__init__(self, **settings)
        return self

    def __sklearn_clone__(self) -> Self:
        # The default requires the constructor to store the identical objects, but validation converts them.
        from sklearn.base import clone

        return type(self)(**clone(self.get_params(deep=False), safe=False))

    def fit(
        self, features: Array, labels: Array, logits: Array | None = None, head: Head | None = None
    ) -> Self:
        """Fit the scorer, on the device of `features`.

        Args:
            features: Shape (N, D).
            labels: Shape (N,). Integers >= 0 for knowns, and -1 for negatives.
            logits: Shape (N, C). Required if `needs_logits`.
            head: The network's last linear layer. Required if `needs_head`.

        Returns:
            This scorer.

        Raises:
            InputError: If a required input is missing, has an invalid shape or value, or `labels` has fewer
                than 2 known classes.
        """
        Grid([self]).fit(features, labels, logits, head)
        return self

    def predict(self, features: Array, logits: Array | None = None) -> Prediction:
        """Predict a known class and a score for each sample.

        Args:
            features: Shape (N, D).
            logits: Shape (N, C). Required if `needs_logits`.

        Returns:
            Labels and scores of shape (N,), on the device of the fit or, without one, of `features`.

        Raises:
            InputError: If a required fit or input is missing, or an input has an invalid shape or value.
        """
        return Grid([self]).predict(features, logits)[0]

    def predict_proba(self, features: Array, logits: Array | None = None) -> Tensor:
        """Compute the probability of each known class.

        Args:
            features: Shape (N, D).
            logits: Shape (N, C). Required if `needs_logits`.

        Returns:
            Shape (N, C), in the order of `classes_`. Rows need not sum to 1.

        Raises:
            InputError: If a required fit or input is missing, or an input has an invalid shape or value.
            NotImplementedError: If the scorer defines no probabilities.
        """
        queries = self._check_queries(features, logits)
        with enforce_full_precision(queries.features.device):
            return self.compute_probabilities(queries)

    def get_state(self) -> dict[str, Tensor] | None:
        """Serialize the fit for `load_state`.

        Returns:
            Tensors by name, or None if the fit contains anything but tensors and numbers.
        """
        state = {"width": torch.tensor(self._feature_dim)}
        # An attribute that the fit added without a trailing underscore would be lost.
        added = vars(self).keys() - vars(replace(self)).keys() - {"_feature_dim", "_fit_id"}
        for name, value in self.learned().items():
            if isinstance(value, Tensor):
                state[name] = value
            elif isinstance(value, int | float):
                state[name + NUMBER_SUFFIX] = torch.from_numpy(np.array(value))
            else:
                return None
        return state if all(name.endswith("_") for name in added) else None

    def load_state(self, state: Mapping[str, Tensor]) -> Self:
        """Restore a fit.

        Args:
            state: The result of `get_state` of a scorer with the same settings.

        Returns:
            This scorer.
        """
        learned = {
            name.removesuffix(NUMBER_SUFFIX): v.item() if NUMBER_SUFFIX in name else v
            for name, v in state.items()
        }
        self.recall({name: value for name, value in learned.items() if name.endswith("_")})
        self._feature_dim, self._fit_id = int(state["width"]), object()
        return self

    def learned(self) -> dict[str, Any]:
        """Collect the learned attributes. Override this and `recall` to convert other objects to tensors.

        Returns:
            The attributes whose names end in an underscore.
        """
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def recall(self, learned: dict[str, Any]) -> None:
        """Set the learned attributes.

        Args:
            learned: The result of `learned`.
        """
        vars(self).update(learned)

    def learn(self, train: TrainingSet) -> None:
        """Compute the learned attributes, whose names end in an underscore. `fit` calls this.

        Args:
            train: The validated training set.
        """
        if _find_owner(type(self), "fit_group") is not Scorer:
            self.fit_group([self], train, SINGLE_PROCESS)

    def score(self, queries: Samples) -> Prediction:
        """Score validated samples. `predict` calls this.

        Args:
            queries: N samples.

        Returns:
            Class indices in 0..C-1 and scores, both of shape (N,).
        """
        if _find_owner(type(self), "score_group") is not Scorer:
            return self.score_group([self], queries, SINGLE_PROCESS)[0]
        raise NotImplementedError

    def score_dense(self, queries: Samples) -> Prediction:
        """Compute the result of `score` without blocks or pruning. An ONNX export traces this.

        Args:
            queries: N samples.

        Returns:
            Class indices in 0..C-1 and scores, both of shape (N,).
        """
        return self.score(queries)

    def compute_probabilities(self, queries: Samples) -> Tensor:
        """Compute class probabilities of validated samples. `predict_proba` calls this.

        Args:
            queries: N samples.

        Returns:
            Shape (N, C).

        Raises:
            NotImplementedError: Unless a subclass overrides it.
        """
        raise NotImplementedError(f"{type(self).__name__} gives scores, not probabilities.")

    @staticmethod
    def score_to_probability(score: Tensor, /) -> Tensor:
        """Convert scores to the probability of the predicted class.

        Args:
            score: Shape (N,).

        Returns:
            Shape (N,). NaN if the scorer defines no probabilities.
        """
        return torch.full_like(score, torch.nan)

    def has_probabilities(self) -> bool:
        """Return whether `score_to_probability` is defined."""
        return not self.score_to_probability(torch.zeros(1, dtype=torch.float64)).isnan().item()

    @staticmethod
    def get_library_versions() -> dict[str, str]:
        """Return the version of each other package that computes the scores, by package name."""
        return {}

    def use_revision(self, revision: int) -> None:
        """Select the fitting algorithm of an earlier release, on which an export's threshold depends.

        Args:
            revision: The scorer revision that the export records.
        """

    @property
    def group_key(self) -> Hashable:
        """Scorers of one class with equal keys are passed to `fit_group` and `score_group` together."""
        return None

    @classmethod
    def fit_group(cls, scorers: Sequence[Self], train: TrainingSet, distributed: DistributedContext) -> None:
        """Fit scorers that have the same `group_key`.

        Args:
            scorers: The scorers, which are modified in place.
            train: The validated training set.
            distributed: The ranks that share the computation.
        """
        for scorer in scorers:
            scorer.learn(train)

    @classmethod
    def score_group(
        cls, scorers: Sequence[Self], queries: Samples, distributed: DistributedContext
    ) -> list[Prediction]:
        """Score validated samples with scorers that were fitted together.

        Args:
            scorers: The scorers.
            queries: N samples.
            distributed: The ranks that share the computation.

        Returns:
            The result of `score` for each scorer.
        """
        return [scorer.score(queries) for scorer in scorers]

    def _check_logits(self, logits: Array | None) -> None:
        if self.needs_logits and logits is None:
            raise InputError(
                f"{type(self).__name__} needs the network's logits. Expected `logits`, got None."
            )

    def _check_head(self, head: Head | None) -> None:
        if self.needs_head and head is None:
            raise InputError(
                f"{self} needs the linear layer that maps the features to the logits, got `head=None`. "
                "Use a network with a linear head; in Python, pass `head=Head(weight, bias)` to `fit`."
            )

    def _check_queries(self, features: Array, logits: Array | None) -> Samples:
        self._check_logits(logits)
        if self.classes_ is None:
            if self.needs_training_set:
                raise InputError(f"This {type(self).__name__} is not fitted: call `fit` first.")
            return check_samples(features, logits)
        queries = check_samples(features, logits if self.needs_logits else None, self.classes_.device)
        if (width := queries.features.shape[1]) != self._feature_dim:
            raise InputError(f"Expected {self._feature_dim} features, as in the training set, got {width}.")
        if self.needs_logits and (width := queries.logits.shape[1]) != len(self.classes_):
            raise InputError(f"Expected {len(self.classes_)} logits, one for each class, got {width}.")
        return queries

    def _record_fit(self, train: TrainingSet, fit_id: object) -> None:
        # Queries move to the device of `classes_`, and `learn` may have left its results on the CPU.
        learned = [value for name, value in vars(self).items() if name.endswith("_") and value is not None]
        devices = {value.device for value in learned if isinstance(value, Tensor) and value.ndim}
        has_one_device = len(devices) == 1 and all(
            isinstance(value, Tensor | int | float) for value in learned
        )
        self.classes_ = train.classes.to(devices.pop()) if has_one_device else train.classes
        self._feature_dim, self._fit_id = train.features.shape[1], fit_id


def _find_owner(cls: type, method: str) -> type:
    return next(base for base in cls.__mro__ if method in vars(base))


def _get_group_method(cls: type, method: str, group_method: str) -> Any:
    """Return `group_method`, unless it would bypass a subclass's override of `method`."""
    single, group = _find_owner(cls, method), _find_owner(cls, group_method)
    return getattr(cls if issubclass(group, single) else Scorer, group_method)


class Grid:
    """Scorers that share computation in `fit` and `predict`. Each result equals that of the scorer alone.

    Args:
        scorers: Scorers of any classes.
        distributed: The ranks that share the computation.

    Examples:
        >>> from osr_bench.posthoc import EVM, MaxLogit
        >>> features, labels = torch.eye(2), torch.tensor([3, 5])
        >>> grid = Grid([MaxLogit(), *EVM.grid(tail_size=[2, 10])]).fit(features, labels, logits=features)
        >>> [label.tolist() for label, score in grid.predict(features, logits=features)]
        [[3, 5], [3, 5], [3, 5]]
    """

    def __init__(self, scorers: Sequence[Scorer], distributed: DistributedContext = SINGLE_PROCESS) -> None:
        self.scorers, self._distributed = list(scorers), distributed

    def __len__(self) -> int:
        return len(self.scorers)

    def __iter__(self) -> Iterator[Scorer]:
        return iter(self.scorers)

    def __getitem__(self, index: int) -> Scorer:
        return self.scorers[index]

    def fit(
        self, features: Array, labels: Array, logits: Array | None = None, head: Head | None = None
    ) -> Self:
        """Fit every scorer.

        Args:
            features: Shape (N, D).
            labels: Shape (N,). Integers >= 0 for knowns, and -1 for negatives.
            logits: Shape (N, C). Required if `needs_logits`.
            head: The network's last linear layer. Required if `needs_head`.

        Returns:
            This grid.

        Raises:
            InputError: If a required input is missing, has an invalid shape or value, or `labels` has fewer
                than 2 known classes.
        """
        for scorer in self:
            scorer._check_logits(logits)
            scorer._check_head(head)
            scorer.classes_ = None
        for group in self._list_groups():
            group_head = head if any(scorer.needs_head for scorer in group) else None
            train = check_training_set(
                features, labels, logits if group[0].needs_logits else None, group_head
            )
            with enforce_full_precision(train.features.device):
                _get_group_method(type(group[0]), "learn", "fit_group")(group, train, self._distributed)
            fit_id = object()
            for scorer in group:
                scorer._record_fit(train, fit_id)
        return self

    def predict(self, features: Array, logits: Array | None = None) -> list[Prediction]:
        """Run every scorer.

        Args:
            features: Shape (N, D).
            logits: Shape (N, C). Required if `needs_logits`.

        Returns:
            One prediction for each scorer, in the grid's order.

        Raises:
            InputError: If a required fit or input is missing, or an input has an invalid shape or value.
        """
        results: dict[int, Prediction] = {}
        for group in self._list_groups():
            queries, classes = group[0]._check_queries(features, logits), group[0].classes_
            if not len(queries.features):
                raise InputError("Expected `features` to have at least 1 row, got no samples.")
            with enforce_full_precision(queries.features.device):
                predictions = _get_group_method(type(group[0]), "score", "score_group")(
                    group, queries, self._distributed
                )
            for scorer, (label, score) in zip(group, predictions, strict=True):
                results[id(scorer)] = Prediction(label if classes is None else classes[label], score.double())
        return [results[id(scorer)] for scorer in self]

    def _list_groups(self) -> list[list[Scorer]]:
        groups: dict[object, list[Scorer]] = {}
        for scorer in self:
            # A scorer that was refitted separately shares no state with its former group.
            fit_id = None if scorer.classes_ is None else scorer._fit_id
            groups.setdefault((type(scorer), scorer.group_key, fit_id), []).append(scorer)
        return list(groups.values())
