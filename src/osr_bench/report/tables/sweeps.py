"""Validation tables of the runs from which a method's settings were selected."""

import math
from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

from osr_bench.metrics import THESIS_FPRS
from osr_bench.report import published
from osr_bench.report.jobs import VAL, Metric
from osr_bench.report.runs import DataSet, Run, describe_seeds, find_swept_keys, group_by_setup
from osr_bench.report.selection import CRITERIA, Choice, select_run
from osr_bench.report.settings import (
    BASELINE,
    Method,
    format_overrides,
    freeze_settings,
    group_by,
    join_sentences,
)
from osr_bench.report.tables.table import (
    MISSING,
    Cell,
    Column,
    Table,
    create_cells,
    format_mean_std,
    get_decimals,
    mark_best,
)

DUMMY_METRICS = {
    "AUC": "val/dummy_auroc",
    "Conf. (VAST)": "val/confidence",
    "Conf. (dummy)": "val/dummy_confidence",
}


def create_sweep_tables(data: DataSet, runs: Sequence[Run], choices: Sequence[Choice]) -> list[Table]:
    """Return every table of one method's `runs`, given the comparisons' `choices` among them."""
    chosen = [choice.run for choice in choices]
    tables = [_create_grid_table(data, runs, choices), _create_published_table(data, runs, chosen)]
    if runs[0].method.approach == "proser" and any(job.history for run in runs for job in run.jobs):
        tables.append(_create_dummy_table(data, runs, chosen))
    tables += [_create_optimizer_table(data, group) for group in find_optimizer_sweeps(runs)]
    tables.append(_create_published_epoch_table(data, runs, chosen))
    return [table for table in tables if table.rows]


def find_optimizer_sweeps(runs: Sequence[Run]) -> list[list[Run]]:
    """Return the groups of baseline runs that share a setup and differ in their optimizer settings."""
    trained = [run for run in runs if run.method == Method(BASELINE) and run.is_trained]
    return [group for group in group_by_setup(trained) if len(group) > 1]


def _create_row(run: Run, keys: Sequence[str], cells: Iterable[Cell]) -> list[Cell]:
    return [*create_cells(*map(run.settings.get, keys)), *cells]


def _create_grid_table(data: DataSet, runs: Sequence[Run], choices: Sequence[Choice]) -> Table:
    """Return the equivalent of the thesis's Tables A.2 to A.7."""
    method, keys = runs[0].method, find_swept_keys(runs)
    metrics: list[Metric] = (
        [*THESIS_FPRS, "ccr_sum", "accuracy"] if data.get_unknown_count(VAL) else ["accuracy"]
    )
    columns = [Column(method.shorten_key(k)) for k in keys] + [
        Column.from_metric(data, VAL, m) for m in metrics
    ]
    rows = [
        _create_row(run, keys, (format_mean_std(run.get_values(VAL, m)) for m in metrics)) for run in runs
    ]
    if len({len(run.jobs) for run in runs}) > 1:
        columns.append(Column("Seeds"))
        rows = [[*row, Cell.from_count(len(run.jobs))] for row, run in zip(rows, runs, strict=True)]
    fixed_keys = [key for key in runs[0].settings if key != method.shorten_key(key) and key not in keys]
    fixed = {method.shorten_key(key): runs[0].settings[key] for key in fixed_keys}
    is_subset = sum(len(choice.candidates) for choice in choices) < len(runs)
    caption = join_sentences(
        f"Fixed: {format_overrides(fixed, fixed)}." if fixed else "",
        f"Chosen by {choices[0].rule}{', among the runs that fit a comparison' * is_subset}.",
        describe_seeds(runs),
        data.ccr_rule_note,
        data.describe_resolution(VAL, THESIS_FPRS[0]),
    )
    name, title = (
        f"{data.slug}_validation_{method.slug}",
        f"{data.format_title(runs)}: validation of {method.label}",
    )
    chosen_rows = {runs.index(choice.run) for choice in choices}
    reference = published.get_table_reference(method.slug, data)
    return Table(
        name, title, caption, columns, rows, len(keys), chosen_rows, reference, get_decimals(data, VAL)
    ).mark_best(len(metrics))


def _create_published_table(data: DataSet, runs: Sequence[Run], chosen: Collection[Run]) -> Table:
    method, keys = runs[0].method, find_swept_keys(runs)
    matches = {run: ccrs for run in runs if (ccrs := published.get_validation_ccrs(data, run))}
    columns = [Column(method.shorten_key(key)) for key in keys]
    columns += [Column(source, f"CCR@{fpr}") for fpr in THESIS_FPRS for source in ("here", "thesis")]
    rows = [_create_row(run, keys, ()) for run in matches]
    for row, (run, ccrs) in zip(rows, matches.items(), strict=True):
        for fpr, ccr in zip(THESIS_FPRS, ccrs, strict=True):
            row += [format_mean_std(run.get_values(VAL, fpr)), format_mean_std([ccr])]
    name = f"{data.slug}_validation_{method.slug}_published"
    title = f"{data.name}: validation of {method.label}, beside the thesis"
    caption = join_sentences(describe_seeds(runs), data.ccr_rule_note, published.ATTRIBUTION)
    chosen_rows = {index for index, run in enumerate(matches) if run in chosen}
    return Table(name, title, caption, columns, rows, len(keys), chosen_rows)


def _format_best_epoch(run: Run | None, metric: str, max_epoch: float = math.inf) -> Cell:
    """Return the maximum of `metric` with its epoch: over seeds, the mean value and the median epoch."""
    if run is None:
        return Cell(MISSING)
    values, epochs = zip(*(job.find_best_epoch(metric, max_epoch) for job in run.jobs), strict=True)
    cell = format_mean_std(values)
    if cell.is_number:
        cell.extras["epoch"] = median_low(epochs)
    return cell


def _create_published_epoch_table(data: DataSet, runs: Sequence[Run], chosen: Collection[Run]) -> Table:
    """Return Table A.1, or one of A.8 to A.10, beside the runs that have one of its settings."""
    method = runs[0].method
    if method == Method(BASELINE):
        name, subject = "optimizers", "optimizers"
        measures = {f"{n} epochs": (str(n), "val/accuracy", float(n)) for n in (100, 200, 300)}
    else:
        name, subject = f"dummies_{method.slug}", "dummies"
        measures = {label: (m.removeprefix("val/"), m, math.inf) for label, m in DUMMY_METRICS.items()}
    matches = {
        run: row for run in runs if run.is_trained and (row := published.find_epoch_row(subject, data, run))
    }
    keys = find_swept_keys(runs)
    rows = [_create_row(run, keys, ()) for run in matches]
    for cells, (run, values) in zip(rows, matches.items(), strict=True):
        for column, metric, limit in measures.values():
            is_reached = limit == math.inf or run.settings.get("trainer.max_epochs", 0) >= limit
            value, epoch = values[column], int(values[f"{column}_epoch"])
            cells.append(_format_best_epoch(run if is_reached else None, metric, limit))
            cells.append(Cell.from_metric(value, epoch=epoch))
    columns = [Column(method.shorten_key(key).removeprefix("optimizer.")) for key in keys]
    columns += [Column(source, label) for label in measures for source in ("here", "thesis")]
    caption = join_sentences(
        f"The highest validation {'accuracy' if subject == 'optimizers' else 'values'}, with the epoch.",
        describe_seeds(runs),
        "The thesis is Suter (2022), who trained ResNet-50 from scratch.",
        "Here, all lengths are read from one run, so a longer one is never lower."
        * (subject == "optimizers"),
    )
    title = f"{data.name}: {subject} of {method.label}, beside the thesis"
    chosen_rows = {index for index, run in enumerate(matches) if run in chosen}
    return Table(f"{data.slug}_{name}_published", title, caption, columns, rows, len(keys), chosen_rows)


def _create_optimizer_table(data: DataSet, runs: Sequence[Run]) -> Table:
    """Return the equivalent of the thesis's Table A.1, from each third of one training."""
    keys = find_swept_keys(runs)
    epoch_count = max(row["epoch"] for run in runs for job in run.jobs for row in job.history)
    limits = sorted({math.ceil(epoch_count * third / 3) for third in (1, 2, 3)})
    cells = {run: [_format_best_epoch(run, "val/accuracy", limit) for limit in limits] for run in runs}
    for group in group_by(runs, lambda run: run.settings.get("optimizer")).values():
        for column in zip(*(cells[run] for run in group), strict=True):
            mark_best(column)
    description = (
        "The highest validation accuracy within each number of epochs, and the epoch that reached it. "
        "Each optimizer has its own best values."
    )
    return Table(
        f"{data.slug}_optimizers",
        f"{data.format_title(runs)}: optimizer settings of Softmax",
        join_sentences(description, runs[0].setup_note, describe_seeds(runs)),
        [Column(key.removeprefix("optimizer.")) for key in keys] + [Column(str(n), "Epochs") for n in limits],
        [_create_row(run, keys, cells[run]) for run in runs],
        label_count=len(keys),
        chosen_rows={runs.index(select_run(runs).run)},
        thesis_reference=published.get_table_reference("optimizers", data),
        decimals=get_decimals(data, VAL),
    )


def _create_dummy_table(data: DataSet, runs: Sequence[Run], chosen: Collection[Run]) -> Table:
    """Return the equivalent of Tables A.8 to A.10. Runs that differ only in `proser.bias` share a row."""
    method = runs[0].method
    keys = [key for key in find_swept_keys(runs) if key != "proser.bias"] or ["proser.num_dummies"]
    biases = sorted({bool(run.settings.get("proser.bias", True)) for run in runs})
    columns = [Column(method.shorten_key(key)) for key in keys]
    columns += [
        Column(name, "With bias" if bias else "Without bias") for bias in biases for name in DUMMY_METRICS
    ]
    groups = list(group_by(runs, lambda run: freeze_settings(run.settings, ("proser.bias",))).values())
    rows = []
    for group in groups:
        by_bias = {bool(run.settings.get("proser.bias", True)): run for run in group}
        cells = (_format_best_epoch(by_bias.get(bias), m) for bias in biases for m in DUMMY_METRICS.values())
        rows.append(_create_row(group[0], keys, cells))
    description = "The highest validation AUC and average confidences, each with the epoch that reached it."
    criterion = f"Chosen by {CRITERIA['dummy_auroc'].name}{', among the runs with bias' * (len(biases) > 1)}."
    return Table(
        f"{data.slug}_dummies_{method.slug}",
        f"{data.format_title(runs)}: dummy classifiers of {method.label}",
        join_sentences(description, criterion if data.get_unknown_count(VAL) else "", describe_seeds(runs)),
        columns,
        rows,
        label_count=len(keys),
        chosen_rows={index for index, group in enumerate(groups) if any(run in chosen for run in group)},
        thesis_reference=published.get_table_reference("dummies", data) if method == Method("proser") else "",
        decimals=get_decimals(data, VAL),
    ).mark_best(len(columns) - len(keys))
