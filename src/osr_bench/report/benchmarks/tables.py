"""A benchmark's tables: methods as rows, data sets as columns, and percentages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from osr_bench.errors import format_list
from osr_bench.report.benchmarks.definitions import Benchmark, Layout
from osr_bench.report.benchmarks.differences import describe_differences
from osr_bench.report.benchmarks.figures import Figure, Measure, load_figures
from osr_bench.report.benchmarks.rows import (
    Row,
    create_rows,
    find_omission_reason,
    format_splits,
    is_tunable,
    list_splits,
)
from osr_bench.report.config import get_config
from osr_bench.report.runs import Run
from osr_bench.report.settings import BASELINE, group_by, join_sentences
from osr_bench.report.tables.table import MISSING, Cell, Column, Table, mark_best

BEST_LABEL = "Best published"
DECIMALS = 1  # Of a percentage, as in the papers.


def create_benchmark_tables(benchmark: Benchmark, runs: Sequence[Run]) -> list[list[Table]]:
    """Return the tables of complete results, and those of the rest. The main table comes first."""
    complete, incomplete, reasons = [], [], []
    for row in (row for row in create_rows(runs) if row.method.is_selected):
        by_task = {task: find_omission_reason(benchmark, group) for task, group in row.runs.items()}
        complete.append(replace(row, runs={t: row.runs[t] for t, reason in by_task.items() if not reason}))
        incomplete.append(replace(row, runs={t: row.runs[t] for t, reason in by_task.items() if reason}))
        reasons += [
            (f"{benchmark.datasets[task[0]]}: {text}", row.label) for task, text in by_task.items() if text
        ]
    causes = [
        f"{cause} ({format_list(dict.fromkeys(label for _, label in group), limit=3)})."
        for cause, group in group_by(reasons, lambda pair: pair[0]).items()
    ]
    groups = []
    for rows, note in (
        (complete, ""),
        (incomplete, join_sentences("Not comparable with published figures.", *causes)),
    ):
        if rows := [row for row in rows if row.runs]:
            tables = (_create_table(benchmark, layout, rows, note) for layout in benchmark.layouts)
            groups.append([table for table in tables if table])
    return [group for group in groups if group]


def _create_table(benchmark: Benchmark, layout: Layout, rows: Sequence[Row], omission: str) -> Table | None:
    """A table with an `omission` has no published rows. Returns None if no row has the layout's metrics."""
    all_columns = benchmark.get_columns(layout)
    columns = {m: c for m, c in all_columns.items() if any((m.dataset, m.ratio) in row.runs for row in rows)}
    has_mean = len(benchmark.ratios) > 1 and len(columns) == len(all_columns)
    body = [_create_own_row(benchmark, row, list(columns), has_mean) for row in rows]
    if not any(cell.is_number for cells in body for cell in cells):
        return None
    notes = [omission, layout.convention, *_describe_averaging(benchmark, rows)]
    figures = [f for f in load_figures(benchmark.protocol) if f.measure in columns and not omission]
    if figures:
        names = {
            n for r in rows if r.method.base == BASELINE for n in benchmark.methods.get(r.method.approach, ())
        }
        matching = group_by((f for f in figures if f.method in names), lambda f: f"{f.method} ({f.citation})")
        candidates = group_by((f for f in figures if not f.is_user_run), lambda figure: figure.measure)
        best = [max(group, key=lambda figure: figure.value) for group in candidates.values()]
        for label, group in (matching | ({BEST_LABEL: best} if best else {})).items():
            body.append(_create_published_row(label, {f.measure: f for f in group}, list(columns), has_mean))
        if winners := dict.fromkeys(f"{figure.method} ({figure.citation})" for figure in best):
            notes.append(f"{BEST_LABEL} is each column's highest figure, from {', '.join(winners)}.")
        notes += ["Rows with a source in parentheses are published.", benchmark.caveat]
    if not omission:
        notes += [text for row in rows for text in describe_differences(benchmark, row)]
    for cells in list(zip(*body, strict=True))[1:]:
        mark_best(cells, min if next(iter(columns)).metric == "fnr_at_95_tnr" else max)
    return Table(
        f"benchmark_{benchmark.protocol}{layout.suffix}{'_incomplete' * bool(omission)}",
        f"{benchmark.title}{' (incomplete)' * bool(omission)}: {layout.subject}, in percent",
        join_sentences(*notes),
        [Column("Method"), *columns.values(), *[Column("Mean")] * has_mean],
        body,
        decimals=DECIMALS,
    )


def _create_cell(value: float, std: float | None = None) -> Cell:
    if np.isnan(value):
        return Cell(MISSING)
    return Cell.from_metric(float(value)) if std is None else Cell.from_metric(float(value), sd=float(std))


def _create_published_cell(value: float, std: float | None) -> Cell:
    """Trailing zeros would claim a precision that the source may not have."""
    cell, configured = _create_cell(value, std), get_config().decimals
    if cell.is_metric:
        available = len(str(round(value, 2)).partition(".")[2])
        cell.format_numbers(DECIMALS if configured is None else min(configured, available))
    return replace(cell, is_metric=False)


def _summarize_values(values: np.ndarray) -> Cell:
    return _create_cell(values.mean(), values.std(ddof=1) if len(values) > 1 else None)


def _list_split_sets(row: Row) -> list[tuple[int, ...]]:
    return list(dict.fromkeys(tuple(list_splits(runs)) for runs in row.runs.values()))


def _create_own_row(
    benchmark: Benchmark, row: Row, measures: Sequence[Measure], has_mean: bool
) -> list[Cell]:
    values = [row.get_values(measure) for measure in measures]
    cells, label = list(map(_summarize_values, values)), row.label
    splits, *other_splits = _list_split_sets(row)
    if other_splits:
        label += ", splits vary"
    elif len(splits) < benchmark.split_count:
        label += f", split{'s' * (len(splits) > 1)} {format_splits(splits)}"
    if has_mean and len(splits) > 1 and not other_splits and all(cell.is_number for cell in cells):
        cells.append(_summarize_values(np.mean(values, axis=0)))
    elif has_mean:
        cells.append(_create_cell(np.mean([each.mean() for each in values])))
    return [Cell.from_value(label), *cells]


def _create_published_row(
    label: str, figures: Mapping[Measure, Figure], measures: Sequence[Measure], has_mean: bool
) -> list[Cell]:
    pairs = [(figures[m].value, figures[m].std) if m in figures else (np.nan, None) for m in measures]
    pairs += [(float(np.mean([value for value, _ in pairs])), None)] * has_mean
    return [Cell.from_value(label), *(_create_published_cell(*pair) for pair in pairs)]


def _describe_averaging(benchmark: Benchmark, rows: Sequence[Row]) -> Iterator[str]:
    runs = [run for row in rows for group in row.runs.values() for run in group]
    low, high = min(len(run.jobs) for run in runs), max(len(run.jobs) for run in runs)
    seeds = f"{high} seeds" if low == high else f"{low} to {high} seeds"
    if any(len(group) > 1 for row in rows for group in row.runs.values()):
        detail = f", each first averaged over its {seeds}" * (high > 1)
        yield f"Mean ± standard deviation over the class splits{detail}."
    elif high > 1:
        yield f"Mean ± standard deviation over {seeds}."
    for row in rows:
        if len(_list_split_sets(row)) > 1:
            parts = (
                f"{benchmark.datasets[dataset]}{f' {ratio:.0%}' if ratio else ''}: "
                + format_splits(list_splits(group))
                for (dataset, ratio), group in row.runs.items()
            )
            yield f"Splits of {row.label}: {'; '.join(parts)}."
    if any(map(is_tunable, runs)):
        yield "Where a scorer ran with several settings, validation data chose among them."
    if len({row.method for row in rows}) < len(rows):
        yield "Each configuration has its own row: choosing one by these figures would use test data."
