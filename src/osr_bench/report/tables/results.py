"""Tables of the selected runs and their test results."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from osr_bench.metrics import THESIS_FPRS
from osr_bench.report import published
from osr_bench.report.aggregation import Aggregate
from osr_bench.report.jobs import SCALAR_METRICS, TEST, TEST_NEGATIVE, VAL, Metric
from osr_bench.report.published import TEST_FPRS
from osr_bench.report.runs import Run, describe_seeds, has_multiple_seeds
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import create_slug, group_by, join_sentences
from osr_bench.report.tables.table import (
    Cell,
    Column,
    Table,
    create_cells,
    format_mean_std,
    get_decimals,
    mark_best,
)
from osr_bench.storage.sections import Section

SUMMARY_METRICS: tuple[Metric, ...] = (*THESIS_FPRS, *SCALAR_METRICS)


def _get_name_suffix(section: Section) -> str:
    if section.sources:
        return f"_from_{create_slug(' '.join(section.sources))}"
    return "_negatives" * (section == TEST_NEGATIVE)


def _describe_thresholds(runs: Iterable[Run]) -> str:
    descriptions = {}
    for run in runs:
        match run.result.threshold and run.result.threshold.rule:
            case "tpr":
                text = f"that accepts {100 * run.settings['threshold.tpr']:g}% of the validation knowns"
            case "probability":
                text = f"of probability {run.settings['threshold.probability']:g}"
            case "approach":
                text = "that the method defines"
            case _:
                text = "with the best OOSA on validation"
        if run.result.val.oosa is not None:
            descriptions[run.method.label] = text
    groups = group_by(descriptions, descriptions.__getitem__)
    parts = [text + f" ({', '.join(labels)})" * (len(groups) > 1) for text, labels in groups.items()]
    return f"OOSA and macro F1 are at the threshold {', or '.join(parts)}."


def create_summary_table(
    aggregate: Aggregate, section: Section, metrics: Sequence[Metric] = SUMMARY_METRICS
) -> Table:
    """Return a row for each method. A metric that is undefined for all methods has no column."""
    data, methods = aggregate.get_smallest_data(section), aggregate.runs
    cells = {
        metric: [format_mean_std(aggregate.get_values(method, section, metric)) for method in methods]
        for metric in (metrics if data.get_unknown_count(section) else ["accuracy"])
    }
    cells = {metric: column for metric, column in cells.items() if any(cell.is_number for cell in column)}
    columns = [Column("Method"), *(Column.from_metric(data, section, metric) for metric in cells)]
    rows = [[Cell.from_value(m.label), *row] for m, *row in zip(methods, *cells.values(), strict=True)]
    if any(map(has_multiple_seeds, methods.values())):
        columns.append(Column("Jobs" if aggregate.is_split_mean else "Seeds"))
        for row, runs in zip(rows, methods.values(), strict=True):
            row.append(Cell.from_count(sum(len(run.jobs) for run in runs)))
    caption = join_sentences(
        aggregate.caption,
        "FPR@95 is the FPR at a TPR of 95%: lower is better." * ("fpr_at_95_tpr" in cells),
        _describe_thresholds(run for runs in methods.values() for run in runs) * ("oosa" in cells),
        data.ccr_rule_note,
        data.describe_resolution(section, THESIS_FPRS[0]),
    )
    name, title = f"{aggregate.slug}_summary", aggregate.format_heading("test results", section)
    name, decimals = name + _get_name_suffix(section), get_decimals(data, section)
    return Table(name, title, caption, columns, rows, decimals=decimals).mark_best(len(cells))


def create_choices_table(comparison: Comparison) -> Table:
    rows = [
        [
            *create_cells(choice.run.method.label, comparison.describe_choice(choice)),
            Cell.from_count(len(choice.candidates)),
            Cell.from_value(choice.rule),
            format_mean_std(choice.criterion.get_values(choice.run)),
            Cell.from_value(", ".join(job.name for job in choice.run.jobs)),
        ]
        for choice in comparison.choices
    ]
    caption = join_sentences("Settings are chosen on validation data only.", describe_seeds(comparison.runs))
    columns = [
        Column(name) for name in ("Method", "Settings", "Candidates", "Chosen by", "Validation", "Jobs")
    ]
    return Table(
        f"{comparison.slug}_choices",
        f"{comparison.title}: the chosen settings",
        caption,
        columns,
        rows,
        decimals=get_decimals(comparison.data, VAL),
    )


def create_ccr_tables(comparison: Comparison, section: Section) -> Iterator[Table]:
    """Yield the equivalent of Tables A.11 to A.13, and a copy with the published values if comparable."""
    data, runs = comparison.data, comparison.runs
    name = f"{comparison.slug}_test{_get_name_suffix(section)}"
    title = f"{comparison.title}: CCR against test {section.role}s"
    resolution = data.describe_resolution(section, TEST_FPRS[0])
    caption = join_sentences(runs[0].setup_note, describe_seeds(runs), data.ccr_rule_note, resolution)

    def create_rows(columns: Iterable[np.ndarray]) -> list[list[Cell]]:
        rows = zip(TEST_FPRS, *columns, strict=True)
        return [[Cell(data.format_fpr(section, fpr), fpr), *map(format_mean_std, row)] for fpr, *row in rows]

    ccrs = {run: np.array([job.compute_ccr(section, TEST_FPRS) for job in run.jobs]).T for run in runs}
    rows = create_rows(ccrs.values())
    for row in rows:
        mark_best(row[1:])
    columns = [Column("FPR"), *(Column(run.method.label) for run in runs)]
    reference = published.get_table_reference(section.name, data)
    yield Table(
        name, title, caption, columns, rows, thesis_reference=reference, decimals=get_decimals(data, section)
    )

    columns, values = [Column("FPR")], []
    for run in runs:
        if section == TEST and (published_ccrs := published.get_test_ccrs(data, run)):
            columns += [Column("here", run.method.label), Column("thesis", run.method.label)]
            values += [ccrs[run], np.array(published_ccrs)[:, None]]
    if values:
        caption = join_sentences(caption, published.ATTRIBUTION)
        yield Table(f"{name}_published", f"{title}, beside the thesis", caption, columns, create_rows(values))
