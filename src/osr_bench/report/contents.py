"""The chapters of a report, in page order."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

from osr_bench.report.aggregation import create_split_means, group_by_backbone
from osr_bench.report.benchmarks.definitions import BENCHMARKS
from osr_bench.report.chapters import (
    Chapter,
    Item,
    create_backbone_chapter,
    create_benchmark_chapter,
    create_data_chapter,
    create_mean_chapter,
    create_study_chapter,
)
from osr_bench.report.figures import embeddings, heat_maps, histograms, oscr, training
from osr_bench.report.figures.style import LineStyles, assign_line_styles
from osr_bench.report.jobs import ExcludedJob
from osr_bench.report.notes import describe_jobs
from osr_bench.report.runs import DataSet, Run, group_by_method
from osr_bench.report.selection import Comparison, create_comparisons, create_setup_comparisons
from osr_bench.report.settings import group_by
from osr_bench.report.tables import backbones, overview, results, statistics, sweeps

HEADINGS = (
    "Backbones",
    "Results",
    "Statistics",
    "Scores",
    "Features",
    "CCR by FPR",
    "Validation",
    "Training",
)
MAX_DETAILED_DATA_SETS = 5  # A benchmark with more has only its tables and its split means.


def list_items(chapters: Sequence[Chapter]) -> list[Item]:
    return [item for chapter in chapters for item in chain(*chapter.subsections.values())]


def create_chapters(
    data_sets: Sequence[DataSet], excluded: Sequence[ExcludedJob], full: bool
) -> list[Chapter]:
    """Return a chapter for each split mean and each data set, then the curves by approach and the overview.

    Unless `full` is set, the slowest items are limited as docs/reports.md describes.
    """
    comparisons = {data: group for data in data_sets if (group := create_comparisons(data))}
    all_comparisons = list(chain(*comparisons.values()))
    means, mean_notes = create_split_means(all_comparisons)
    benchmarks = group_by(filter(_is_benchmark, comparisons), lambda data: data.protocol)
    condensed = {
        data for group in benchmarks.values() if len(group) > MAX_DETAILED_DATA_SETS for data in group
    }
    omitted = set() if full else condensed
    skipped = {part for mean in means for part in mean.parts[1:] if not full}
    skipped |= {each for data in omitted for each in comparisons[data]}
    plotted = {each: each.limit_methods() for each in all_comparisons if each not in skipped}
    shown = [run for subset in plotted.values() for run in subset.runs]
    backbone_groups = group_by_backbone([c for data in comparisons for c in create_setup_comparisons(data)])
    backbone_panels = {
        group[0]: [aggregate.parts[0] for aggregate in group]
        for group in backbone_groups
        if not group[0].is_split_mean and any(each.data is group[0].parts[0].data for each in plotted)
    }
    curves = {run: each.data for each in plotted.values() for run in each.runs}
    curves |= {
        r: panels[0].data for panels in backbone_panels.values() for r in oscr.select_backbone_runs(panels)
    }
    trained = [run for each in plotted for run in each.runs if run.is_trained]
    styles = assign_line_styles(run.method for run in (*curves, *trained))
    traces = {run: oscr.compute_traces(run, data) for run, data in curves.items()}
    embedded = [each for each in plotted if any(run.has_features for run in each.runs)][: None if full else 1]

    chapters = [
        create_benchmark_chapter(BENCHMARKS[protocol], {data: comparisons[data] for data in group}, omitted)
        for protocol, group in benchmarks.items()
    ]
    chapters.append(create_study_chapter(comparisons))
    for data, group in comparisons.items():
        is_primary = data not in condensed
        own_groups = [each for each in backbone_groups if each[0].parts[0].data is data]
        chapters += [
            create_backbone_chapter(each, is_primary) for each in own_groups if each[0].is_split_mean
        ]
        chapters += [
            create_mean_chapter(m, comparisons, is_primary) for m in means if m.parts[0].data is data
        ]
        if data in omitted:
            continue
        aggregates = next((each for each in own_groups if not each[0].is_split_mean), [])
        chapter = create_data_chapter(data, group, means, aggregates)
        chapter.terminal_lines *= is_primary
        if aggregates and data.test_sections and (panels := backbone_panels.get(aggregates[0])):
            note = backbones.describe_backbones(aggregates)
            chapter.add_items("Backbones", oscr.plot_by_backbone(panels, traces, styles, note))
        for each in group:
            if each in plotted:
                _add_figures(chapter, each, plotted[each], traces, styles)
            chapter.add_items(
                "Features", embeddings.plot_embeddings(each, full) if each in embedded else None
            )
            _add_tables(chapter, each, each if full else each.limit_methods())
        _add_sweeps(chapter, data, shown)
        chapter.subsections = dict(sorted(chapter.subsections.items(), key=lambda e: HEADINGS.index(e[0])))
        chapters.append(chapter)

    chapters.append(Chapter("By approach"))
    chapters[-1].add_items("OSCR curves", *oscr.plot_by_approach(list(plotted.values()), traces, styles))
    finished_count = sum(len(run.jobs) for data in data_sets for run in data.runs)
    notes = [*describe_jobs(finished_count, excluded), *mean_notes]
    chapters.append(Chapter("Data and jobs", notes, terminal_lines=notes))
    chapters[-1].add_items("Data", overview.create_data_table(data_sets))
    chapters[-1].add_items("Jobs", overview.create_excluded_table(excluded) if excluded else None)

    # Different names can have the same slug.
    name_counts: Counter[str] = Counter()
    for item in list_items(chapters):
        name_counts[item.name] += 1
        item.name += f"_{name_counts[item.name]}" if name_counts[item.name] > 1 else ""
    return [chapter for chapter in chapters if chapter.subsections]


def _is_benchmark(data: DataSet) -> bool:
    """Return whether `data` is one of the data sets and known ratios of a benchmark's table."""
    benchmark = BENCHMARKS.get(data.protocol)
    dataset, ratio = map(data.settings.get, ("protocol.dataset", "protocol.known_ratio"))
    return benchmark is not None and dataset in benchmark.datasets and ratio in benchmark.ratios


def _describe_subset(comparison: Comparison, subset: Comparison) -> str:
    return (
        f"{len(subset.runs)} of {len(comparison.runs)} methods are shown: the baseline, each network's best, "
        f"then the next best, by validation {comparison.ranking_criterion.name}."
    ) * (len(subset.runs) < len(comparison.runs))


def _add_figures(
    chapter: Chapter, comparison: Comparison, subset: Comparison, traces: oscr.Traces, styles: LineStyles
) -> None:
    if comparison.data.test_sections:
        note = _describe_subset(comparison, subset)
        chapter.add_items("Results", oscr.plot_by_data(subset, traces, styles), note=note)
        chapter.add_items("Scores", histograms.plot_scores(subset), note=note)
    chapter.add_items("Features", histograms.plot_magnitudes(comparison))
    chapter.add_items("Training", training.plot_training_curves(comparison, styles))


def _add_tables(chapter: Chapter, comparison: Comparison, subset: Comparison) -> None:
    note = _describe_subset(comparison, subset)
    if comparison.data.test_sections:
        chapter.add_items("Statistics", *statistics.create_statistics_tables(subset), note=note)
    for section in comparison.data.test_sections:
        chapter.add_items("CCR by FPR", *results.create_ccr_tables(subset, section), note=note)
    chapter.add_items("Validation", results.create_choices_table(comparison))


def _add_sweeps(chapter: Chapter, data: DataSet, shown: Collection[Run]) -> None:
    for method, runs in group_by_method(data.runs).items():
        if len(runs) > 1 and method.is_selected:
            choices = [c for each in chapter.comparisons for c in each.choices if c.run.method == method]
            if any(run in shown for run in runs):
                chapter.add_items("Validation", heat_maps.plot_grid(data, runs, choices))
                for group in sweeps.find_optimizer_sweeps(runs):
                    chapter.add_items("Training", training.plot_optimizer_curves(data, group))
            chapter.add_items("Validation", *sweeps.create_sweep_tables(data, runs, choices))
