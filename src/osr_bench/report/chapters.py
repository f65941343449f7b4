"""Each kind of chapter, with its tables of results and its lines for the terminal."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from osr_bench.metrics import THESIS_FPRS
from osr_bench.report.aggregation import Aggregate
from osr_bench.report.benchmarks.definitions import Benchmark
from osr_bench.report.benchmarks.tables import create_benchmark_tables
from osr_bench.report.figures import heat_maps
from osr_bench.report.figures.canvas import Plot
from osr_bench.report.notes import describe_data
from osr_bench.report.runs import DataSet
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import group_by, join_sentences
from osr_bench.report.studies.collection import create_study_items
from osr_bench.report.tables import backbones, matrix, results
from osr_bench.report.tables.formats import format_terminal
from osr_bench.report.tables.table import Table
from osr_bench.report.terminal import format_summary

Item = Table | Plot


@dataclass
class Chapter:
    title: str
    notes: list[str] = field(default_factory=list)
    subsections: dict[str, list[Item]] = field(default_factory=dict)  # By heading.
    comparisons: list[Comparison] = field(default_factory=list)
    terminal_lines: list[str] = field(default_factory=list)

    def add_items(self, heading: str, *items: Item | None, note: str = "") -> None:
        """Append the `items` that are not None, with `note` added to their captions."""
        for item in filter(None, items):
            item.caption = join_sentences(item.caption, note)
            self.subsections.setdefault(heading, []).append(item)


def create_benchmark_chapter(
    benchmark: Benchmark, comparisons: Mapping[DataSet, list[Comparison]], omitted: Collection[DataSet]
) -> Chapter:
    """The chapter takes over the notes and the comparisons of `omitted` data sets, which have no chapter."""
    chapter = Chapter(benchmark.title)
    for tables in create_benchmark_tables(benchmark, [run for data in comparisons for run in data.runs]):
        chapter.add_items("Results", *tables)
        text = format_terminal(tables[0], show_details=True, show_groups=True)
        chapter.terminal_lines += [
            *[""] * bool(chapter.terminal_lines),
            tables[0].title,
            text,
            tables[0].caption,
        ]
    if inherited := {data: group for data, group in comparisons.items() if data in omitted}:
        chapter.comparisons = list(chain(*inherited.values()))
        notes = [note for data, group in inherited.items() for note in describe_data(data, group)]
        # The counts of duplicates differ between all splits.
        kinds = group_by(dict.fromkeys(notes), lambda note: note.startswith("Duplicates") or note)
        chapter.notes = [
            f"For example: {group[0]}" if len(group) > 1 else group[0] for group in kinds.values()
        ]
        chapter.notes.append(
            f"--full adds the figures and statistics of each of the {len(inherited)} data sets."
        )
        chapter.terminal_lines += chapter.notes
    return chapter


def create_study_chapter(comparisons: Mapping[DataSet, list[Comparison]]) -> Chapter:
    chapter = Chapter("Studies")
    for study in create_study_items(comparisons):
        chapter.add_items(study.heading, *study.items)
        chapter.terminal_lines += [""] * bool(chapter.terminal_lines) + study.format_terminal()
    return chapter


def _add_results(chapter: Chapter, aggregate: Aggregate, is_primary: bool) -> None:
    """Only a primary aggregate, which is not part of a split mean, is plotted and printed."""
    matrices = matrix.create_matrix_tables(aggregate)
    plot = heat_maps.plot_matrix(aggregate, matrices) if matrices and is_primary else None
    summaries = (results.create_summary_table(aggregate, section) for section in aggregate.sections)
    chapter.add_items("Results", plot, *matrices.values(), *summaries)
    if is_primary:
        chapter.terminal_lines += [""] * bool(chapter.terminal_lines) + format_summary(aggregate, matrices)


def _add_backbones(chapter: Chapter, setups: Sequence[Aggregate], is_primary: bool) -> None:
    tables = backbones.create_backbone_tables(setups)
    chapter.add_items("Backbones", *tables)
    for table in backbones.create_backbone_tables(setups, is_narrow=True) if is_primary else ():
        text = format_terminal(table, show_groups=any(column.group for column in table.columns))
        chapter.terminal_lines += [*[""] * bool(chapter.terminal_lines), table.title, text]
    chapter.terminal_lines += [tables[0].caption] * is_primary


def create_backbone_chapter(means: Sequence[Aggregate], is_primary: bool) -> Chapter:
    """Return the backbone tables of several setups' means over the same class splits."""
    chapter = Chapter(means[0].format_data_title())
    _add_backbones(chapter, means, is_primary)
    return chapter


def create_mean_chapter(
    mean: Aggregate, comparisons: Mapping[DataSet, list[Comparison]], is_primary: bool
) -> Chapter:
    inherited = (note for part in mean.parts for note in describe_data(part.data, comparisons[part.data]))
    chapter = Chapter(mean.title, [*mean.notes, *dict.fromkeys(inherited)])
    _add_results(chapter, mean, is_primary)
    chapter.terminal_lines += chapter.notes * is_primary
    return chapter


def create_data_chapter(
    data: DataSet, comparisons: list[Comparison], means: Sequence[Aggregate], setups: Sequence[Aggregate]
) -> Chapter:
    """`setups` are the rows of its backbone table, which the terminal shows instead of several summaries."""
    notes = [data.describe_resolution(data.main_section, THESIS_FPRS[0]), *describe_data(data, comparisons)]
    chapter = Chapter(data.format_title(), list(filter(None, notes)), comparisons=comparisons)
    is_primary = {each: all(each not in mean.parts for mean in means) for each in comparisons}
    for each in comparisons:
        _add_results(chapter, Aggregate.from_comparison(each), is_primary[each])
    if setups:
        chapter.terminal_lines *= len(comparisons) == 1
        _add_backbones(chapter, setups, any(is_primary.values()))
    chapter.terminal_lines += chapter.notes if chapter.terminal_lines else []
    return chapter
