"""All studies of a report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from osr_bench.report.figures.canvas import Plot
from osr_bench.report.runs import DataSet
from osr_bench.report.selection import Comparison
from osr_bench.report.studies import synthetic
from osr_bench.report.studies.definitions import STUDIES
from osr_bench.report.studies.items import create_plot, create_table
from osr_bench.report.studies.points import find_experiments
from osr_bench.report.tables.formats import format_terminal
from osr_bench.report.tables.table import Table

Item = Table | Plot


class StudyItems(NamedTuple):
    """The tables and then the figure of one experiment."""

    heading: str
    items: list[Item]

    def format_terminal(self) -> list[str]:
        """Return the lines of the first table."""
        table = self.items[0]
        assert isinstance(table, Table)
        return [table.title, format_terminal(table, show_details=True, show_groups=True), table.caption]


def create_study_items(comparisons: Mapping[DataSet, Sequence[Comparison]]) -> Iterator[StudyItems]:
    """Yield the items of each study whose setting the runs vary, and those of synthetic unknowns."""
    for study in STUDIES:
        for experiment in find_experiments(study, list(comparisons)):
            yield StudyItems(study.title, [create_table(experiment), create_plot(experiment)])
    for group in comparisons.values():
        for items in filter(None, map(synthetic.create_synthetic_items, group)):
            yield StudyItems(synthetic.TITLE, items)
