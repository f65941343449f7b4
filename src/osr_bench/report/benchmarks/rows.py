"""Group a benchmark's runs into the rows of its table: one for each method and configuration."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from osr_bench.report.aggregation import SPLIT_KEY
from osr_bench.report.backbones import get_architecture
from osr_bench.report.benchmarks.definitions import Benchmark
from osr_bench.report.benchmarks.figures import Measure
from osr_bench.report.config import get_config
from osr_bench.report.jobs import VAL
from osr_bench.report.runs import Run
from osr_bench.report.selection import select_run
from osr_bench.report.settings import (
    Method,
    Settings,
    find_varying_keys,
    format_overrides,
    freeze_settings,
    get_sort_key,
    group_by,
)

Task = tuple[str, float | None]  # `protocol.dataset` and `protocol.known_ratio`.

TASK_KEYS = ("protocol.dataset", "protocol.known_ratio")
MAX_LABEL_KEY_COUNT = 3


@dataclass(eq=False)
class Row:
    method: Method
    label: str
    runs: dict[Task, list[Run]]  # One for each class split, in ascending order.

    def get_values(self, measure: Measure) -> np.ndarray:
        """Return percentages: one for each split, averaged over its seeds, or else one for each seed."""
        values = []
        for run in self.runs.get((measure.dataset, measure.ratio), []):
            sections = (
                (job.result.sections | job.result.group_means).get(measure.section) for job in run.jobs
            )
            values.append(100 * np.array([getattr(each, measure.metric, None) for each in sections], float))
        if len(values) == 1:
            return values[0]
        return np.array([seeds.mean() for seeds in values] or [math.nan])


def get_task(run: Run) -> Task:
    return run.settings[TASK_KEYS[0]], run.settings.get(TASK_KEYS[1])


def list_splits(runs: Sequence[Run]) -> list[int]:
    return [run.settings.get(SPLIT_KEY, 0) for run in runs]


def get_configuration(run: Run) -> Settings:
    """Return the settings, except those that select a benchmark's column or split."""
    return {key: value for key, value in run.settings.items() if key not in (*TASK_KEYS, SPLIT_KEY)}


def create_rows(runs: Sequence[Run]) -> list[Row]:
    """Return the rows of `runs`.

    A recipe adapts to the data set, so a setting separates rows only if it varies within one task. Runs are
    never selected on test data: without validation negatives, each configuration has its own row.
    """
    runs = sorted(runs, key=lambda run: (run.method.sort_key, get_sort_key(run.settings.get(SPLIT_KEY))))
    has_several_models = len({_get_model_name(run) for run in runs}) > 1
    rows = []
    for (method, model), group in group_by(runs, lambda run: (run.method, _get_model_name(run))).items():
        selected = _select_scorer_settings(group)
        settings = {run: _get_row_settings(run) for run in selected}
        _add_fingerprints(settings)
        qualifiers = _create_qualifiers(settings)
        for qualifier, members in group_by(selected, qualifiers.__getitem__).items():
            model_label = get_config().labels.get(get_architecture(members[0].setup), model)
            label = ", ".join(filter(None, [method.label, model_label * has_several_models, qualifier]))
            rows.append(Row(method, label, group_by(members, get_task)))
    return rows


def _create_qualifiers(settings: Mapping[Run, Settings]) -> dict[Run, str]:
    """Return the text that separates each run's row from the others of its method and model."""

    def find_keys(get_group: Callable[[Run], Hashable]) -> set[str]:
        groups = group_by(settings, get_group).values()
        return {key for group in groups for key in find_varying_keys(settings[run] for run in group)}

    def count_rows(keys: Sequence[str]) -> int:
        return len({(get_task(run), format_overrides(values, keys)) for run, values in settings.items()})

    # Each class split needs its own checkpoint, so those separate rows only within a split.
    within_split = find_keys(lambda run: (get_task(run), *list_splits([run])))
    keys = sorted(k for k in find_keys(get_task) if k in within_split or not k.startswith("model.checkpoint"))
    shown = keys
    if len(keys) > MAX_LABEL_KEY_COUNT:  # Two recipes differ in dozens of settings.
        shown = []
        for key in keys:
            shown += [key] * (count_rows([*shown, key]) > count_rows(shown))
    suffix = " and other settings" * (shown != keys)
    return {run: format_overrides(values, shown) + suffix for run, values in settings.items()}


def find_omission_reason(benchmark: Benchmark, runs: Sequence[Run]) -> str:
    """Return why the runs of one row and task cannot be compared with published figures, if they cannot."""
    if any(job.result.partial for run in runs for job in run.jobs):
        return "partial data"
    missing = sorted(set(range(benchmark.split_count)) - set(list_splits(runs)))
    return (
        f"no job on split {format_splits(missing)}" if missing and not benchmark.allows_split_subset else ""
    )


def format_splits(splits: Sequence[int]) -> str:
    is_range = len(splits) > 2 and list(splits) == list(range(splits[0], splits[-1] + 1))
    return f"{splits[0]} to {splits[-1]}" if is_range else ", ".join(map(str, splits))


def _get_model_name(run: Run) -> str:
    model = run.settings.get("model", "")
    architecture = None if model == "openood" else run.settings.get("model.architecture")
    return str(architecture or model).rpartition("/")[2]


def is_tunable(run: Run) -> bool:
    """Return whether validation data can choose the scorer's settings."""
    return not (run.is_trained or run.result.validates_on_train) and run.result.counts["val"][VAL.role] > 0


def _get_row_settings(run: Run) -> dict[str, object]:
    prefix, is_selected = f"{run.method.approach}.", is_tunable(run)
    return {k: v for k, v in get_configuration(run).items() if not (is_selected and k.startswith(prefix))}


def _select_scorer_settings(runs: Sequence[Run]) -> list[Run]:
    groups = group_by(runs, lambda run: (run.jobs[0].data_key, freeze_settings(_get_row_settings(run))))
    return [select_run(group).run for group in groups.values()]


def _add_fingerprints(settings: dict[Run, dict[str, object]]) -> None:
    """Distinguish runs that have equal settings on different versions of one split's data."""
    versions = group_by(settings, lambda r: (get_task(r), *list_splits([r]), freeze_settings(settings[r])))
    for copies in versions.values():
        for run in copies if len(copies) > 1 else ():
            settings[run]["data"] = run.result.data_fingerprint[:8]
