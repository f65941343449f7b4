"""The table and the figure of an experiment."""

from collections.abc import Iterator, Mapping, Sequence

from osr_bench.report.figures.canvas import Plot
from osr_bench.report.figures.style import COLORS, DASHES, LineStyle, assign_line_styles
from osr_bench.report.jobs import TEST, TEST_NEGATIVE, Metric
from osr_bench.report.runs import DataSet, describe_seeds
from osr_bench.report.selection import select_run
from osr_bench.report.settings import get_sort_key, group_by, join_sentences
from osr_bench.report.studies.definitions import DISTANCE_LABEL
from osr_bench.report.studies.figures import ErrorBarChart, Line
from osr_bench.report.studies.points import Experiment, Point
from osr_bench.report.tables.table import Cell, Column, Table, format_mean_std, get_decimals
from osr_bench.storage.sections import Section

PLOTTED_FPR = 0.1
TABLE_METRICS: tuple[Metric, ...] = (0.01, PLOTTED_FPR, "accuracy", "auroc")


def create_table(experiment: Experiment) -> Table:
    """Return a row for each point. No test value is marked as the best, since none may select a point."""
    data, points, factors = experiment.data, experiment.points, experiment.factors
    columns = {Column("Method"): [Cell.from_value(run.method.label) for run in experiment.runs]}
    for factor in factors:
        columns[Column(factor.label)] = [
            Cell.from_value(factor.get_shown_value(run)) for run in experiment.runs
        ]
    label_count = len(columns)
    for role in data.result.wordnet_distances if experiment.study.spans_data_sets else ():
        distances = (point.data.result.wordnet_distances[role] for point in points)
        columns[Column(f"{role}s", "Distance to")] = [Cell(f"{value:.1f}", value) for value in distances]
    for column, (section, metric) in _list_metrics(data).items():
        columns[column] = [format_mean_std(run.get_values(section, metric)) for run in experiment.runs]
    if any(settings := [experiment.describe_settings(point) for point in points]):
        columns[Column("Other settings")] = [Cell.from_value(text) for text in settings]
    if len({len(run.jobs) for run in experiment.runs}) > 1:
        columns[Column("Seeds")] = [Cell.from_count(len(run.jobs)) for run in experiment.runs]

    chosen = dict(_select_rows(experiment))
    caption = join_sentences(
        f"Test results against {data.main_section.role}s." if data.test_sections else "",
        _describe_experiment(experiment),
        f"Each method's point is chosen by validation {' or '.join(dict.fromkeys(chosen.values()))}."
        * bool(chosen),
        data.describe_resolution(data.main_section, 0.01),
    )
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(
        experiment.name,
        experiment.title,
        caption,
        list(columns),
        rows,
        label_count,
        set(chosen),
        decimals=get_decimals(data, data.main_section),
    )


def create_plot(experiment: Experiment) -> Plot:
    """Return CCR against the first factor, with a panel for the unknowns and one for the negatives."""
    data, factor, is_series = experiment.data, experiment.factors[0], experiment.study.spans_data_sets
    panels: dict[tuple[str, str], tuple[Section, Metric]] = {
        (f"Against test {s.role}s", f"CCR at FPR {data.format_fpr(s, PLOTTED_FPR)}"): (s, PLOTTED_FPR)
        for s in data.test_sections
    } or {("", "Test accuracy"): (TEST, "accuracy")}
    ordered = sorted(experiment.runs, key=lambda run: get_sort_key(factor.get_value(run)))
    categories = [] if is_series else list(dict.fromkeys(map(factor.format_value, ordered)))

    def get_position(point: Point) -> float:
        if is_series:
            return point.data.result.wordnet_distances["known"]
        return categories.index(factor.format_value(point.run))

    groups = group_by(experiment.points, lambda point: _format_line_label(experiment, point))
    styles = _assign_styles(experiment, groups)
    lines = {
        label: Line(
            styles[label],
            [get_position(point) for point in points],
            [[point.run.get_values(*panel) for point in points] for panel in panels.values()],
        )
        for label, points in groups.items()
    }
    x_label = DISTANCE_LABEL if is_series else factor.label
    chart = ErrorBarChart(experiment.title, x_label, list(panels), lines, categories)
    caption = join_sentences(
        chart.describe_single_line(),
        _describe_experiment(experiment),
        *(data.describe_resolution(section, PLOTTED_FPR) for section in data.test_sections),
    )
    return Plot(f"{experiment.name}_curves", experiment.title, caption, chart.draw)


def _list_metrics(data: DataSet) -> dict[Column, tuple[Section, Metric]]:
    section = data.main_section
    metrics = TABLE_METRICS if data.test_sections else ("accuracy",)
    columns = {Column.from_metric(data, section, metric): (section, metric) for metric in metrics}
    if TEST_NEGATIVE in data.test_sections[1:]:
        name = f"CCR@{data.format_fpr(TEST_NEGATIVE, PLOTTED_FPR)}"
        columns[Column(name, "Negatives")] = TEST_NEGATIVE, PLOTTED_FPR
    return columns


def _select_rows(experiment: Experiment) -> Iterator[tuple[int, str]]:
    """Yield the index of each method's best point on validation data, and the criterion's name."""
    if experiment.study.spans_data_sets:  # Each level has other validation negatives.
        return
    for runs in group_by(experiment.runs, lambda run: run.method).values():
        if (choice := select_run(runs)).is_validated:
            yield experiment.runs.index(choice.run), choice.criterion.name


def _describe_experiment(experiment: Experiment) -> str:
    has_candidates = any(len(point.choice.candidates) > 1 for point in experiment.points)
    return join_sentences(
        experiment.study.note,
        experiment.runs[0].setup_note,
        describe_seeds(experiment.runs),
        "At each point, the other swept settings are chosen on validation data." * has_candidates,
        experiment.data.ccr_rule_note,
    )


def _format_line_label(experiment: Experiment, point: Point) -> str:
    parts = [f"{factor.label}={factor.format_value(point.run)}" for factor in experiment.factors[1:]]
    has_one_method = len({run.method for run in experiment.runs}) == 1
    return ", ".join(parts if parts and has_one_method else [point.run.method.label, *parts])


def _assign_styles(experiment: Experiment, groups: Mapping[str, Sequence[Point]]) -> dict[str, LineStyle]:
    """With several factors, the last one has the dash patterns, and the rest have the colors."""
    runs, factors = {label: points[0].run for label, points in groups.items()}, experiment.factors[1:]
    if not factors:
        styles = assign_line_styles(run.method for run in runs.values())
        return {label: styles[run.method] for label, run in runs.items()}
    split_index = max(1, len(factors) - 1)
    color_indices: dict[tuple, int] = {}
    dash_indices: dict[tuple, int] = {}
    assigned = {}
    for label, run in runs.items():
        values = [factor.format_value(run) for factor in factors]
        color = color_indices.setdefault((run.method, *values[:split_index]), len(color_indices))
        dashes = dash_indices.setdefault(tuple(values[split_index:]), len(dash_indices))
        assigned[label] = LineStyle(COLORS[color % len(COLORS)], DASHES[dashes % len(DASHES)])
    return assigned
