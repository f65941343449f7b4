"""The table and the figure that set synthetic unknowns beside the real ones."""

from collections.abc import Mapping

from osr_bench.errors import format_list
from osr_bench.report.figures.canvas import Plot
from osr_bench.report.figures.style import assign_line_styles
from osr_bench.report.jobs import TEST, Metric
from osr_bench.report.runs import describe_seeds
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import join_sentences
from osr_bench.report.studies.figures import ErrorBarChart, Line
from osr_bench.report.studies.items import PLOTTED_FPR
from osr_bench.report.tables.table import Cell, Column, Table, format_mean_std, get_decimals
from osr_bench.storage.sections import BY_SOURCE, Section, get_section

TITLE = "Synthetic unknowns"
METRICS: dict[Metric, str] = {"auroc": "AUROC", PLOTTED_FPR: f"CCR at FPR {PLOTTED_FPR:g}"}


def create_synthetic_items(comparison: Comparison) -> list[Table | Plot]:
    """Return a table for each of `METRICS` and one figure, or nothing without synthetic unknowns."""
    generators = (name for run in comparison.runs for name in run.result.synthetic_unknowns)
    sections = {name: get_section(f"{BY_SOURCE}/{name}") for name in generators}
    if not sections:
        return []
    if TEST in comparison.data.test_sections:
        sections = {"real": TEST} | sections
    tables = [_create_table(comparison, sections, metric) for metric in METRICS]
    return [*tables, _create_plot(comparison, sections)]


def _create_table(comparison: Comparison, sections: Mapping[str, Section], metric: Metric) -> Table:
    rows = [
        [
            Cell.from_value(run.method.label),
            *(format_mean_std(run.get_values(s, metric)) for s in sections.values()),
        ]
        for run in comparison.runs
    ]
    return Table(
        f"{comparison.slug}_study_synthetic_{metric if isinstance(metric, str) else 'ccr'}",
        f"{comparison.title}: {METRICS[metric]} against synthetic unknowns",
        _describe_sections(comparison, sections),
        [Column("Method"), *(Column(name, "Unknowns") for name in sections)],
        rows,
        decimals=get_decimals(comparison.data, TEST),
    ).mark_best(len(sections))


def _create_plot(comparison: Comparison, sections: Mapping[str, Section]) -> Plot:
    styles = assign_line_styles(run.method for run in comparison.runs)
    lines = {
        run.method.label: Line(
            styles[run.method],
            range(len(sections)),
            [[run.get_values(section, metric) for section in sections.values()] for metric in METRICS],
        )
        for run in comparison.runs
    }
    title, panels = f"{comparison.title}: {TITLE}", [("", label) for label in METRICS.values()]
    chart = ErrorBarChart(title, "Unknowns", panels, lines, list(sections), is_connected=False)
    caption = join_sentences(chart.describe_single_line(), _describe_sections(comparison, sections))
    return Plot(f"{comparison.slug}_study_synthetic", title, caption, chart.draw)


def _describe_sections(comparison: Comparison, sections: Mapping[str, Section]) -> str:
    data, first = comparison.compared_data, comparison.runs[0]
    counts = ", ".join(f"{data.get_unknown_count(section):,} {name}" for name, section in sections.items())
    epsilon = first.result.config.get("synthetic", {}).get("unknowns", {}).get("epsilon")
    trained = [run for run in comparison.runs if run.result.synthetic_negatives.keys() & sections.keys()]
    networks = format_list(dict.fromkeys(run.network.label for run in trained))
    return join_sentences(
        f"The test knowns against {counts} unknowns.",
        "Optimized images attack each network's logits, and not each scorer."
        * bool(sections.keys() & {"fooling", "adversarial"}),
        f"The adversarial L-infinity budget is {epsilon}/255." * bool(epsilon and "adversarial" in sections),
        f"Trained on negatives from these generators, which are thus not new: {networks}." * bool(trained),
        first.setup_note,
        describe_seeds(comparison.runs),
        data.ccr_rule_note,
    )
