"""The loss-by-scorer matrix: a row for each trained network, and a column for each scorer."""

from osr_bench.report.aggregation import Aggregate
from osr_bench.report.config import get_config
from osr_bench.report.settings import Method, join_sentences
from osr_bench.report.tables.table import (
    METRIC_LABELS,
    MISSING,
    Cell,
    Column,
    Table,
    format_mean_std,
    get_decimals,
    mark_best,
)

OWN_SCORE = Method("Own score")  # The column of the trained approaches.
DESCRIPTION = "Rows are networks and columns are scorers. A gap is a pair that does not apply or was not run."


def create_matrix_tables(aggregate: Aggregate) -> dict[str, Table]:
    """Return the tables by metric label. There are none unless scorers ran on at least two networks."""
    methods = {
        (run.network, OWN_SCORE if run.is_trained else method.scorer): method
        for method, (run, *_) in aggregate.runs.items()
    }
    if len({network for network, scorer in methods if scorer != OWN_SCORE}) < 2:
        return {}
    networks = sorted({network for network, _ in methods}, key=lambda network: network.sort_key)
    scorers = list(dict.fromkeys(scorer for _, scorer in methods))  # In the order of the configuration.
    if not get_config().methods:
        scorers.sort(key=lambda scorer: (scorer != OWN_SCORE, scorer != Method("msp"), scorer.sort_key))
    section, tables = aggregate.sections[0], {}
    has_unknowns = aggregate.get_smallest_data(section).get_unknown_count(section)
    for metric in ("auoscr", "auroc") if has_unknowns else ("accuracy",):
        cells = {key: format_mean_std(aggregate.get_values(m, section, metric)) for key, m in methods.items()}
        mark_best(list(cells.values()))
        tables[METRIC_LABELS[metric]] = Table(
            f"{aggregate.slug}_matrix_{metric}",
            aggregate.format_heading(f"test {METRIC_LABELS[metric]} by loss and scorer", section),
            join_sentences(DESCRIPTION, aggregate.caption),
            [Column("Network"), *(Column(scorer.label) for scorer in scorers)],
            [
                [Cell.from_value(n.label), *(cells.get((n, s), Cell(MISSING)) for s in scorers)]
                for n in networks
            ],
            decimals=get_decimals(aggregate.get_smallest_data(section), section),
        )
    return tables
