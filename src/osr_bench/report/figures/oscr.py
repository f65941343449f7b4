"""OSCR curves, by data set, by backbone and by approach."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from osr_bench.metrics import THESIS_FPRS
from osr_bench.report import published
from osr_bench.report.backbones import (
    describe_setup,
    format_differences,
    get_architecture_label,
    get_weights_label,
)
from osr_bench.report.config import get_config
from osr_bench.report.figures.canvas import Plot, create_panels
from osr_bench.report.figures.style import DASHES, LineStyle, LineStyles, add_markers, get_marker_spacing
from osr_bench.report.jobs import find_thresholds
from osr_bench.report.runs import DataSet, Run, group_by_method
from osr_bench.report.selection import MAX_SHOWN_METHODS, Comparison
from osr_bench.report.settings import join_sentences
from osr_bench.storage.sections import Section

POINT_COUNT = 500  # Evenly spaced on the FPR axis, which exceeds print resolution.
MAX_BAND_COUNT = 5  # In one panel. More bands would hide the lines.


@dataclass(frozen=True)
class Trace:
    """A run's curve, sampled at FPRs that are the same for all runs on the data."""

    fpr: np.ndarray
    ccr: np.ndarray  # Shape (seeds, FPRs).
    threshold: np.ndarray  # Of the first seed; NaN where no sample is accepted.
    score_name: str

    def to_json(self) -> dict[str, Any]:
        columns = {"fpr": self.fpr, "ccr": self.ccr.mean(axis=0)}
        if len(self.ccr) > 1:
            columns |= {"low": self.ccr.min(axis=0), "high": self.ccr.max(axis=0)}
        points = {name: values.round(8).tolist() for name, values in columns.items()}
        thresholds = ["none" if math.isnan(value) else f"{value:.6g}" for value in self.threshold]
        return {**points, "threshold": thresholds, "score": self.score_name}


Traces = Mapping[Run, Mapping[Section, Trace]]
Lines = Mapping[str, tuple[LineStyle, Mapping[str, Trace]]]  # By legend label, then by panel title.


def compute_traces(run: Run, data: DataSet) -> dict[Section, Trace]:
    traces = {}
    for section in data.test_sections:
        curves = [job.compute_curve(section) for job in run.jobs]
        count = int(curves[0].unknown[-1])
        is_log = get_config().fpr_axis == "log"
        counts = np.geomspace(1, count, POINT_COUNT) if is_log else np.linspace(0, count, POINT_COUNT)
        steps = counts.round() / count
        fpr = np.unique([*steps, *(fpr for fpr in (*THESIS_FPRS, *published.TEST_FPRS) if fpr >= 1 / count)])
        ccr = np.array([curve.ccr_at_fpr(fpr.tolist()).numpy() for curve in curves])
        traces[section] = Trace(fpr, ccr, find_thresholds(curves[0], fpr), run.result.score)
    return traces


def _index_by_title(traces: Mapping[Section, Trace]) -> dict[str, Trace]:
    return {f"Against {section.role}s": trace for section, trace in traces.items()}


def plot_by_data(comparison: Comparison, traces: Traces, styles: LineStyles) -> Plot:
    lines = {run.method.label: (styles[run.method], _index_by_title(traces[run])) for run in comparison.runs}
    panels, note = list(_index_by_title(traces[comparison.runs[0]])), comparison.runs[0].setup_note
    plot = _create_plot(f"{comparison.slug}_oscr", comparison.title, lines, panels, note)
    plot.thesis_reference = published.CURVES_BY_PROTOCOL.get(comparison.data.protocol, "")
    return plot


def select_backbone_runs(comparisons: Sequence[Comparison]) -> list[Run]:
    """Return the runs of the `MAX_SHOWN_METHODS` methods that most of `comparisons` would show."""
    counts = Counter(run.method for each in comparisons for run in each.limit_methods().runs)
    methods = dict(counts.most_common(None if get_config().methods else MAX_SHOWN_METHODS))
    return [run for each in comparisons for run in each.runs if run.method in methods]


def plot_by_backbone(
    comparisons: Sequence[Comparison], traces: Traces, styles: LineStyles, note: str
) -> Plot:
    """Return a panel for each comparison, with a shared legend and equal axes."""
    data, setups = comparisons[0].data, [each.setup for each in comparisons]
    titles: dict[Run, str] = {}
    for each in comparisons:
        details = ", ".join(
            filter(None, [get_weights_label(each.setup), format_differences(each.setup, setups)])
        )
        titles |= dict.fromkeys(each.runs, f"{get_architecture_label(each.setup)} ({details})")
    runs = sorted(select_backbone_runs(comparisons), key=lambda run: run.method.sort_key)
    lines = {
        method.label: (styles[method], {titles[run]: traces[run][data.main_section] for run in group})
        for method, group in group_by_method(runs).items()
    }
    method_count = len(group_by_method(titles))
    subset = f"{len(lines)} of {method_count} methods are shown, chosen on validation data."
    note = join_sentences(
        f"The FPR is that of the {data.main_section.role}s.", note, subset * (len(lines) < method_count)
    )
    panels = list(dict.fromkeys(titles.values()))
    return _create_plot(f"{data.slug}_backbones_oscr", data.format_title(), lines, panels, note)


def plot_by_approach(comparisons: Sequence[Comparison], traces: Traces, styles: LineStyles) -> Iterator[Plot]:
    """Yield figures for each method that is in several comparisons."""
    owners = {run: each for each in comparisons if each.data.test_sections for run in each.runs}
    for method, all_runs in group_by_method(owners).items():
        has_one_data_set = len({owners[run].data for run in all_runs}) == 1
        # The lines have one color, so a figure has at most one line for each dash pattern.
        for start in range(0, len(all_runs), len(DASHES)) if len(all_runs) > 1 else ():
            runs, lines = all_runs[start : start + len(DASHES)], {}
            for run, dashes in zip(runs, DASHES, strict=False):
                label = owners[run].qualifier if has_one_data_set else owners[run].title
                lines[label] = LineStyle(styles[method].color, dashes), _index_by_title(traces[run])
            panels = sorted({title for _, by_title in lines.values() for title in by_title}, reverse=True)
            setups = "; ".join(dict.fromkeys(describe_setup(r.setup) for r in runs if "model" in r.setup))
            title = (
                f"{method.label}, {owners[runs[0]].data.format_title()}" if has_one_data_set else method.label
            )
            plot = _create_plot(
                f"oscr_{method.slug}", title, lines, panels, f"Setups: {setups}." * bool(setups)
            )
            plot.thesis_reference = published.CURVES_BY_APPROACH.get(method.slug, "")
            yield plot


def _create_plot(name: str, title: str, lines: Lines, panels: Sequence[str], note: str) -> Plot:
    traces = [trace for _, by_title in lines.values() for trace in by_title.values()]
    peak = max(trace.ccr.max() for trace in traces)
    step_count = 10 if peak >= 0.2 else 50  # Low curves need a finer y limit to fill the panel.
    # The input of templates/page.js, which draws the same figure.
    chart = {
        "is_log": get_config().fpr_axis == "log",
        "min_fpr": min(0.1, *(trace.fpr[0] for trace in traces)),
        "max_ccr": min(1.0, math.floor(step_count * peak + 1) / step_count),
        "max_band_count": MAX_BAND_COUNT,
        "panels": panels,
        "lines": [
            {"label": label, **style._asdict(), "traces": {key: t.to_json() for key, t in by_title.items()}}
            for label, (style, by_title) in lines.items()
        ],
    }
    seeds = "A line is the mean over seeds" + ", and its band their range" * (len(lines) <= MAX_BAND_COUNT)
    caption = join_sentences(
        "The chosen runs on the test split.", f"{seeds}." * any(len(t.ccr) > 1 for t in traces), note
    )
    return Plot(
        name, f"{title}: OSCR curves", caption, partial(_draw_curves, title, lines, chart), chart=chart
    )


def _draw_curves(title: str, lines: Lines, chart: Mapping[str, Any]) -> Figure:
    legend, panels = add_markers({label: style for label, (style, _) in lines.items()}), chart["panels"]
    column_count = 2 if len(panels) in (1, 2, 4) else 3
    figure, axes = create_panels(title, len(panels), column_count, 2.15 if column_count == 2 else 1.8, legend)
    for index, (label, (_, by_title)) in enumerate(lines.items()):
        style = legend[label]
        for panel, trace in by_title.items():
            ax, mean = axes[panels.index(panel)], trace.ccr.mean(axis=0)
            # Explicit corners, because Matplotlib does not space markers along a step line.
            x, y = np.repeat(trace.fpr, 2)[1:], np.repeat(mean, 2)[:-1]
            spacing = get_marker_spacing(index, len(lines)) if style.marker else None
            ax.plot(x, y, markevery=spacing, **style.kwargs)
            if len(trace.ccr) > 1 and len(lines) <= MAX_BAND_COUNT:
                low, high = trace.ccr.min(axis=0), trace.ccr.max(axis=0)
                ax.fill_between(trace.fpr, low, high, step="post", color=style.color, alpha=0.15, linewidth=0)
    for ax, panel in zip(axes, panels, strict=True):
        if chart["is_log"]:
            ticks = [10.0**power for power in range(math.ceil(math.log10(chart["min_fpr"])), 1)]
            ax.set_xscale("log")
            ax.set_xticks(ticks, [np.format_float_positional(tick, trim="-") for tick in ticks])
            ax.xaxis.set_minor_locator(NullLocator())
        ax.set(title=panel, xlim=(chart["min_fpr"], 1), ylim=(0, 1.01 * chart["max_ccr"]))
        ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.grid()
    for ax in axes[-figure.grid.column_count :]:
        ax.set_xlabel("False positive rate (FPR)")
    for ax in axes[:: figure.grid.column_count]:
        ax.set_ylabel("Correct classification rate (CCR)" if figure.grid.height > 2 else "CCR")
    return figure
