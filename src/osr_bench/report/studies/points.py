"""Find the runs that vary a study's factors and can be compared."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from osr_bench.labels import NEGATIVE
from osr_bench.report.backbones import format_qualifier
from osr_bench.report.runs import DataSet, Run, find_swept_keys
from osr_bench.report.selection import Choice, select_run
from osr_bench.report.settings import (
    create_slug,
    find_varying_keys,
    format_overrides,
    freeze_settings,
    get_sort_key,
    group_by,
)
from osr_bench.report.studies.definitions import LEVEL_KEY, Factor, Study


@dataclass(eq=False)
class Point:
    """One method at one value of each factor. Its other settings are selected on validation data."""

    data: DataSet
    choice: Choice

    @property
    def run(self) -> Run:
        return self.choice.run


@dataclass(eq=False)
class Experiment:
    """A study's points that share their data and setup, apart from its factors."""

    study: Study
    points: list[Point]  # By method, then by the factors' values.
    data: DataSet  # The first point's, under a name that holds for all points.
    qualifier: str = ""  # What distinguishes it from other experiments of the study.
    file_qualifier: str = ""  # The same without the configuration's labels, which change no file name.

    @property
    def runs(self) -> list[Run]:
        return [point.run for point in self.points]

    @property
    def factors(self) -> list[Factor]:
        """The study's factors that vary."""
        return [each for each in self.study.factors if len(set(map(each.format_value, self.runs))) > 1]

    @property
    def name(self) -> str:
        stem = self.data.slug + f"-{create_slug(self.file_qualifier)}" * bool(self.file_qualifier)
        return f"{stem}_study_{self.study.name}"

    @property
    def title(self) -> str:
        return f"{self.data.format_title(self.runs, self.qualifier)}: {self.study.title}"

    def describe_settings(self, point: Point) -> str:
        """Return the settings, other than the factors, that were selected or differ within the method."""
        same_method = [run for run in self.runs if run.method == point.run.method]
        keys = [*find_swept_keys(point.choice.candidates), *find_swept_keys(same_method)]
        return format_overrides(point.run.settings, (key for key in keys if key not in self.study.keys))


def find_experiments(study: Study, data_sets: Sequence[DataSet]) -> Iterator[Experiment]:
    """Yield one for each data set or series, and each setup, in which a method has several points."""
    for data, members in _group_data_sets(study, data_sets):
        pairs = [(member, run) for member in members for run in member.runs if run.method.is_selected]
        by_setup = group_by(pairs, lambda pair: freeze_settings(pair[1].setup, study.keys))
        groups = [points for group in by_setup.values() if (points := _select_points(study, group))]
        setups = [{k: v for k, v in g[0].run.setup.items() if k not in study.keys} for g in groups]
        for points, setup in zip(groups, setups, strict=True):
            qualifiers = (format_qualifier(setup, setups, use_labels) for use_labels in (True, False))
            yield Experiment(study, points, data, *qualifiers)


def _select_points(study: Study, pairs: Sequence[tuple[DataSet, Run]]) -> list[Point]:
    def get_coordinates(run: Run) -> tuple:
        return tuple(get_sort_key(factor.get_value(run)) for factor in study.factors)

    points = []
    ordered = sorted(pairs, key=lambda pair: (pair[1].method.sort_key, get_coordinates(pair[1])))
    for same_method in group_by(ordered, lambda pair: pair[1].method).values():
        if len({get_coordinates(run) for _, run in same_method}) > 1:
            groups = group_by(same_method, lambda pair: (pair[0], get_coordinates(pair[1])))
            candidates = _keep_shared_settings(study, [[run for _, run in g] for g in groups.values()])
            points += [
                Point(data, select_run(runs)) for (data, _), runs in zip(groups, candidates, strict=True)
            ]
    return points


def _keep_shared_settings(study: Study, by_point: Sequence[Sequence[Run]]) -> list[list[Run]]:
    """Keep the other settings that ran at every point, if any. Tuning only some points would favor them."""
    others = {run: freeze_settings(run.settings, study.keys) for runs in by_point for run in runs}
    shared = set.intersection(*({others[run] for run in runs} for runs in by_point))
    return [[run for run in runs if others[run] in shared or not shared] for runs in by_point]


def _group_data_sets(study: Study, data_sets: Sequence[DataSet]) -> list[tuple[DataSet, list[DataSet]]]:
    """Return each group of data sets that the study compares, after the data set that names it."""
    if not study.spans_data_sets:
        return [(data, [data]) for data in data_sets]
    levels = (data for data in data_sets if data.result.wordnet_distances)
    groups = [group for group in group_by(levels, _get_series_key).values() if len(group) > 1]
    keys = [key for key in find_varying_keys(group[0].settings for group in groups) if key != LEVEL_KEY]
    named = []
    for group in groups:
        first = next((data for data in group if data.result.partial), group[0])
        detail = format_overrides(first.settings, keys).replace("protocol.", "")
        name = f"{first.protocol}, {detail}" if detail else first.protocol
        named.append((replace(first, name=name, slug=create_slug(name)), group))
    return named


def _get_series_key(data: DataSet) -> Hashable:
    """Equal settings do not imply equal data, so the key also has what all levels of a series share."""
    result = data.result
    classes = [
        (c.id, c.label, result.class_fingerprints.get(c.id)) for c in result.classes if c.label != NEGATIVE
    ]
    return data.protocol, freeze_settings(data.settings, (LEVEL_KEY,)), str(result.counts), tuple(classes)
