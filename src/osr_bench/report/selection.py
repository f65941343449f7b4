"""Select each method's settings on validation data, and group the runs that can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from osr_bench.config.settings import SYNTHETIC_UNKNOWN_KEYS
from osr_bench.report.backbones import format_qualifier
from osr_bench.report.config import get_config
from osr_bench.report.jobs import VAL, Job, load_jobs
from osr_bench.report.runs import (
    DataSet,
    Run,
    create_data_sets,
    find_swept_keys,
    group_by_method,
    group_by_setup,
)
from osr_bench.report.settings import (
    BASELINE,
    Method,
    Settings,
    create_slug,
    find_varying_keys,
    format_overrides,
    freeze_settings,
    group_by,
)
from osr_bench.storage.schemas import list_selection_metrics

# The thesis fixes the tail size on protocols 1 and 3, and takes these from protocol 2.
INHERITED_KEYS = ("openmax.distance_multiplier", "openmax.alpha")
MAX_SHOWN_METHODS = 12  # More curves than this are indistinguishable.


@dataclass(frozen=True)
class Criterion:
    """A validation metric that selects settings."""

    name: str
    get_value: Callable[[Job], float]

    def get_values(self, run: Run) -> np.ndarray:
        return np.array([self.get_value(job) for job in run.jobs])


# The metrics of `JobResult.get_selection_value`, as NaN if undefined and with support for `nearest`.
CRITERIA = {
    "ccr_sum": Criterion("sum of CCR", lambda job: job.get_metrics(VAL)["ccr_sum"]),
    "accuracy": Criterion("accuracy", lambda job: job.get_metrics(VAL)["accuracy"]),
    "auroc": Criterion("AUROC", lambda job: job.get_metrics(VAL)["auroc"]),
    "dummy_auroc": Criterion("AUC", lambda job: job.find_best_epoch("val/dummy_auroc")[0]),
}


@dataclass(frozen=True)
class Choice:
    run: Run
    criterion: Criterion
    candidates: list[Run]
    is_validated: bool = True  # False if validation cannot distinguish the run from another candidate.

    @property
    def rule(self) -> str:
        return self.criterion.name if self.is_validated else "order only: not validated"


def select_run(runs: Sequence[Run]) -> Choice:
    """Return the run of one method with the highest mean over its seeds. The first wins a tie."""
    candidates = [run for run in runs if run.settings.get("proser.bias", True)] or list(runs)
    for criterion in (CRITERIA[metric] for metric in list_selection_metrics(runs[0].settings)):
        means = np.array([criterion.get_values(run).mean() for run in candidates])
        if not np.isnan(means).any():
            break
    if len(candidates) > 1 and runs[0].result.validates_on_train:
        return Choice(candidates[0], criterion, candidates, is_validated=False)
    means = means.round(12)
    # Without negatives, settings that only affect rejection have equal accuracies.
    is_tie = not runs[0].result.counts["val"][VAL.role] and (means == means.max()).sum() > 1
    return Choice(candidates[int(means.argmax())], criterion, candidates, is_validated=not is_tie)


@dataclass(eq=False)
class Comparison:
    """One selected run for each method, all with the same data, model and training length."""

    data: DataSet
    choices: list[Choice]
    setups: Sequence[Settings] = ()  # Those of all comparisons on the same data.

    @property
    def setup(self) -> Settings:
        return self.choices[0].run.setup

    @property
    def qualifier(self) -> str:
        """What distinguishes it from the other comparisons on the same data."""
        return format_qualifier(self.setup, [self.setup, *self.setups])

    @property
    def runs(self) -> list[Run]:
        return [choice.run for choice in self.choices]

    @cached_property
    def compared_data(self) -> DataSet:
        """`data` with only these runs, since each setup has its own number of synthetic unknowns."""
        return replace(self.data, runs=self.runs)

    @property
    def title(self) -> str:
        return self.data.format_title(self.runs, self.qualifier)

    @property
    def slug(self) -> str:
        qualifier = format_qualifier(self.setup, [self.setup, *self.setups], use_labels=False)
        return f"{self.data.slug}-{create_slug(qualifier)}" if qualifier else self.data.slug

    @property
    def baseline(self) -> Run | None:
        return next((run for run in self.runs if run.method == Method(BASELINE)), None)

    @property
    def reference(self) -> Run | None:
        """The baseline, or else MSP, which gives the same scores on a Softmax network."""
        return self.baseline or next((run for run in self.runs if run.method == Method("msp")), None)

    @property
    def ranking_criterion(self) -> Criterion:
        return CRITERIA["ccr_sum" if self.data.get_unknown_count(VAL) else "accuracy"]

    def find_baseline(self, run: Run) -> Run | None:
        """Return the Softmax run that `run` was built on if it is in the report, and else the reference."""
        networks = (other for other in self.data.runs if other.method == Method(BASELINE))
        return next(filter(run.is_built_on, networks), self.reference)

    def limit_methods(self) -> "Comparison":
        """Keep `MAX_SHOWN_METHODS` methods: the reference, each network's best, then the next best."""
        if get_config().methods:
            return self
        ranked = sorted(self.runs, key=lambda run: -self.ranking_criterion.get_values(run).mean().round(12))
        best_runs = [runs[0] for runs in group_by(ranked, lambda run: run.network).values()]
        shown = list(dict.fromkeys(filter(None, [self.reference, *best_runs, *ranked])))[:MAX_SHOWN_METHODS]
        return replace(self, choices=[choice for choice in self.choices if choice.run in shown])

    def describe_choice(self, choice: Choice) -> str:
        """Return the settings that were swept for the method, and those in which the networks differ."""
        keys = [key for key in choice.run.settings if key.startswith(("optimizer", "data.", "trainer."))]
        varying = find_varying_keys({key: run.settings.get(key) for key in keys} for run in self.runs)
        return format_overrides(choice.run.settings, [*find_swept_keys(choice.candidates), *varying])


def create_comparisons(data: DataSet) -> list[Comparison]:
    """Return one comparison for each setup that several methods share, and one for each other method."""
    groups = [runs for runs in group_by_setup(data.runs) if len(group_by_method(runs)) > 1]
    compared = {run.method for runs in groups for run in runs}
    for method, runs in group_by_method(data.runs).items():
        if method not in compared:  # Validation cannot choose between attacks on the test data.
            groups += group_by(runs, _get_attack_settings).values()
    return _compare_groups(data, groups)


def _get_attack_settings(run: Run) -> frozenset:
    return freeze_settings({k: v for k, v in run.setup.items() if k.startswith(SYNTHETIC_UNKNOWN_KEYS)})


def create_setup_comparisons(data: DataSet) -> list[Comparison]:
    """Return one comparison for each setup, even if it has only one method."""
    return _compare_groups(data, group_by_setup(data.runs))


def _compare_groups(data: DataSet, groups: Sequence[Sequence[Run]]) -> list[Comparison]:
    # Methods are filtered after the selection, so that the configuration changes no choice and no name.
    choices = [sorted(_select_runs(data, runs), key=lambda c: c.run.method.sort_key) for runs in groups]
    setups = [group[0].run.setup for group in choices]
    selected = ([choice for choice in group if choice.run.method.is_selected] for group in choices)
    return [Comparison(data, group, setups) for group in selected if group]


def _select_runs(data: DataSet, runs: Sequence[Run]) -> list[Choice]:
    methods = group_by_method(runs)
    if len(methods) > 1 and (networks := methods.get(Method(BASELINE))):
        # A better network that no other run was built on would bias the comparison.
        used = [network for network in networks if any(run.is_built_on(network) for run in runs)]
        methods[Method(BASELINE)] = used or networks
    return [_select_with_tuning_data(data, candidates) for candidates in methods.values()]


def _select_with_tuning_data(data: DataSet, runs: list[Run]) -> Choice:
    """On protocols 1 and 3, OpenMax reuses the settings selected on protocol 2, if both were run."""
    choice = select_run(runs)
    if data.tuning_data and choice.run.method == Method("openmax"):
        sweep = [
            r for r in data.tuning_data.runs if (r.method, r.setup) == (choice.run.method, choice.run.setup)
        ]
        if len(sweep) > 1:
            tuned = select_run(sweep).run.settings
            if matches := [r for r in runs if all(r.settings.get(k) == tuned.get(k) for k in INHERITED_KEYS)]:
                criterion = replace(choice.criterion, name=f"{choice.criterion.name} on protocol 2")
                return Choice(select_run(matches).run, criterion, runs)
    return choice


def chosen_settings(*directories: Path | str, nearest: bool = False) -> list[dict[str, Any]]:
    """Return the settings that a report of `directories` selects on validation data.

    Args:
        directories: Directories of jobs or sweeps, or any that contain some.
        nearest: Whether to read CCR@FPR at the point with the nearest FPR, like `report --nearest`.

    Returns:
        One dictionary for each method of each comparison, identified by `protocol`, `approach` and `base`.
        Its keys are command-line names such as `evm.tail_size`, without `seed`.

    Raises:
        InputError: If a directory does not exist, there is no finished job, or a required `scores.npz`
            cannot be read.

    Examples:
        >>> [settings["approach"] for settings in chosen_settings("multirun")]  # doctest: +SKIP
        ['softmax', 'evm']
    """
    data_sets = create_data_sets(load_jobs([Path(directory) for directory in directories], nearest)[0])
    return [
        dict(run.settings) for data in data_sets for each in create_comparisons(data) for run in each.runs
    ]
