"""The loss and the validation metrics by epoch."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from osr_bench.report.figures.canvas import Plot, create_panels
from osr_bench.report.figures.style import DASHES, LineStyle, LineStyles, add_markers, get_marker_spacing
from osr_bench.report.jobs import VAL
from osr_bench.report.runs import DataSet, Run, find_swept_keys
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import format_value

PANEL_TITLES = {
    "train/loss": "Training loss",
    "val/accuracy": "Validation accuracy",
    "val/auoscr": "Validation AUOSCR",
}
MAX_RUNS = 16


def plot_training_curves(comparison: Comparison, styles: LineStyles) -> Plot | None:
    lines = {run.method.label: (styles[run.method], run) for run in comparison.runs if run.is_trained}
    caption = (
        "One line for each seed of the chosen runs. Each method has its own loss, and one that fine-tunes "
        f"a network restarts the epoch count. {comparison.runs[0].setup_note}"
    ).strip()
    name, title = f"{comparison.slug}_training", f"{comparison.title}: training curves"
    return Plot(name, title, caption, partial(_draw_histories, comparison.title, lines)) if lines else None


def plot_optimizer_curves(data: DataSet, runs: Sequence[Run]) -> Plot:
    keys = find_swept_keys(runs)
    best = sorted(runs, key=lambda run: -run.get_values(VAL, "accuracy").mean())[:MAX_RUNS]
    lines = {}
    for index, run in enumerate(run for run in runs if run in best):
        label = ", ".join(format_value(run.settings[key]) for key in keys if key in run.settings)
        # All runs are Softmax, so the approach's color would not distinguish them.
        color = to_hex(colormaps["viridis"](0.9 * index / len(best)))
        lines[label] = (LineStyle(color, DASHES[index % 3]), run)
    title = f"{data.format_title(runs)}: optimizer settings of Softmax"
    note = f"The {MAX_RUNS} most accurate runs. " * (len(runs) > MAX_RUNS)
    caption = f"{note}The legend gives {', '.join(keys)}, where they apply."
    return Plot(f"{data.slug}_training_optimizers", title, caption, partial(_draw_histories, title, lines))


def _draw_histories(title: str, lines: Mapping[str, tuple[LineStyle, Run]]) -> Figure:
    legend = add_markers({label: style for label, (style, _) in lines.items()})
    series: dict[str, list[tuple[LineStyle, np.ndarray]]] = {}
    for metric, (label, (_, run)) in product(PANEL_TITLES, lines.items()):
        for job in run.jobs:
            if points := [(row["epoch"], row[metric]) for row in job.history if row.get(metric) is not None]:
                series.setdefault(metric, []).append((legend[label], np.array(points).T))
    figure, axes = create_panels(title, len(series), column_count=3, height=1.6, legend=legend, left=0.45)
    for ax, metric in zip(axes, series, strict=True):
        for index, (style, (epochs, values)) in enumerate(series[metric]):
            spacing = get_marker_spacing(index, len(series[metric])) if style.marker else None
            options = {"marker": "."} if len(epochs) == 1 else {"markevery": spacing}
            ax.plot(epochs, values, linewidth=1, **options | style.kwargs)
        ax.set(title=PANEL_TITLES[metric], xlabel="Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.grid()
    return figure
