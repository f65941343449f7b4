"""The summary of a report for the terminal."""

from collections.abc import Iterator, Mapping

from osr_bench.report.aggregation import Aggregate
from osr_bench.report.jobs import SCALAR_METRICS, Metric
from osr_bench.report.selection import Comparison
from osr_bench.report.tables.formats import format_terminal
from osr_bench.report.tables.results import create_summary_table
from osr_bench.report.tables.table import Table

MAX_ROWS = 24  # With more methods, the matrix replaces the summary table.
METRICS: tuple[Metric, ...] = (0.001, 0.01, 0.1, *SCALAR_METRICS)
SPLIT_MEAN_METRICS: tuple[Metric, ...] = (0.1, "accuracy", "auroc", "auoscr", "fpr_at_95_tpr")


def format_summary(aggregate: Aggregate, matrices: Mapping[str, Table]) -> list[str]:
    if len(aggregate.runs) > MAX_ROWS and matrices:
        table = next(iter(matrices.values()))
        note = f"All metrics of the {len(aggregate.runs)} methods, and their settings, are on the page."
        return [table.title, format_terminal(table), note]
    lines, is_mean, main_section = [], aggregate.is_split_mean, aggregate.sections[0]
    for section in [main_section, *(section for section in aggregate.sections if section.sources)]:
        table = create_summary_table(aggregate, section, SPLIT_MEAN_METRICS if is_mean else METRICS)
        lines += ["", table.title, format_terminal(table)]
        note = aggregate.get_smallest_data(section).describe_resolution(section, 0.1 if is_mean else 0.001)
        if note and (section != main_section or is_mean):  # A data set's notes cover its main section.
            lines.append(note)
    return [*lines[1:], *([aggregate.caption] if is_mean else _describe_choices(aggregate.parts[0]))]


def _describe_choices(comparison: Comparison) -> Iterator[str]:
    for choice in comparison.choices:
        if settings := comparison.describe_choice(choice):
            count = len(choice.candidates)
            reason = f" (best of {count} by validation {choice.criterion.name})" if count > 1 else ""
            reason = reason if choice.is_validated else f" (one of {count}, not validated)"
            yield f"{choice.run.method.label}: {settings}{reason}"
