"""The backbone-by-scorer table: a row for each setup on one data set, and a column for each method."""

from collections.abc import Sequence

from osr_bench.report.aggregation import Aggregate
from osr_bench.report.backbones import (
    describe_setup,
    format_differences,
    get_architecture_label,
    get_weights_label,
)
from osr_bench.report.config import get_config
from osr_bench.report.runs import describe_seeds
from osr_bench.report.settings import create_slug, join_sentences
from osr_bench.report.tables.table import (
    METRIC_LABELS,
    MISSING,
    Cell,
    Column,
    Table,
    create_cells,
    format_mean_std,
    get_decimals,
    mark_best,
)

PRETRAINING_NOTE = "A pretrained backbone may have seen the unknown classes."


def describe_backbones(aggregates: Sequence[Aggregate]) -> str:
    setups = [aggregate.setup for aggregate in aggregates]
    return join_sentences(
        f"Setups: {'; '.join(dict.fromkeys(map(describe_setup, setups)))}.",
        PRETRAINING_NOTE * any(setup["model.pretrained"] for setup in setups),
    )


def create_backbone_tables(aggregates: Sequence[Aggregate], is_narrow: bool | None = None) -> list[Table]:
    """Return a table for each main metric, given one aggregate for each setup.

    A narrow table, the default at one column's width, is transposed if it has more methods than setups.
    """
    first, section = aggregates[0], aggregates[0].sections[0]
    data, setups = first.get_smallest_data(section), [aggregate.setup for aggregate in aggregates]
    methods = sorted({method for each in aggregates for method in each.runs}, key=lambda m: m.sort_key)
    names = [
        ", ".join(filter(None, [get_architecture_label(setup), format_differences(setup, setups)]))
        for setup in setups
    ]
    weights = list(map(get_weights_label, setups))
    is_narrow = get_config().columns == 1 if is_narrow is None else is_narrow
    runs = [run for each in aggregates for group in each.runs.values() for run in group]
    caption = join_sentences(
        describe_backbones(aggregates),
        first.describe_splits(runs) if first.is_split_mean else describe_seeds(runs),
        "Methods are ranked within each backbone.",
        "A dash is a pair that was not run." * any(len(each.runs) < len(methods) for each in aggregates),
    )
    stem = f"{create_slug(data.name_without_split)}_splits" if first.is_split_mean else data.slug
    title = first.format_data_title()
    has_unknowns, tables = data.get_unknown_count(section), []
    for metric in ("auoscr", "auroc") if has_unknowns else ("accuracy",):
        cells = [
            [
                format_mean_std(each.get_values(method, section, metric))
                if method in each.runs
                else Cell(MISSING)
                for method in methods
            ]
            for each in aggregates
        ]
        for row in cells:
            mark_best(row)
        if is_narrow and len(methods) > len(setups):
            label_count, columns = 1, [Column("Method"), *map(Column, names, weights)]
            rows = [[Cell.from_value(m.label), *row] for m, *row in zip(methods, *cells, strict=True)]
        else:
            label_count, columns = 2, list(map(Column, ("Backbone", "Weights", *(m.label for m in methods))))
            rows = [
                [*create_cells(*labels), *row] for *labels, row in zip(names, weights, cells, strict=True)
            ]
        subject = f"test {METRIC_LABELS[metric]}" + f" against {section.role}s" * bool(has_unknowns)
        name, heading = f"{stem}_backbones_{metric}", f"{title}: {subject} by backbone and scorer"
        decimals = get_decimals(data, section)
        tables.append(Table(name, heading, caption, columns, rows, label_count, decimals=decimals))
    return tables
