"""Histograms of the scores and feature magnitudes of knowns, negatives and unknowns."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.report.figures.canvas import Plot, create_panels
from osr_bench.report.figures.style import DASHES, Fill, LegendStyle, LineStyle
from osr_bench.report.runs import Run, has_multiple_seeds
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import Method, join_sentences
from osr_bench.storage.job_directory import FEATURES_FILE, SCORES_FILE

ROLE_STYLES = {"unknown": LineStyle("#000000"), "negative": LineStyle("#D55E00", DASHES[2])}
KNOWN_FILL = Fill("#A8CDE8")
MAX_MAGNITUDE = 1e12  # Larger values, such as EVM's scores outside every support, go into the outer bins.


class Histogram(NamedTuple):
    method: Method
    x_label: str
    edges: np.ndarray
    fractions: dict[str, np.ndarray]  # By role.


def compute_histogram(run: Run, x_label: str, file_name: str, array_name: str) -> Histogram:
    """Use only the first seed, because the values of different networks have different scales."""
    (values,), (target,) = run.read_arrays(file_name, array_name), run.read_arrays(SCORES_FILE, "test_target")
    masks = {"known": target >= 0, "negative": target == NEGATIVE, "unknown": target == UNKNOWN}
    by_role = {role: values[mask] for role, mask in masks.items() if mask.any()}
    finite = values[np.abs(values) < MAX_MAGNITUDE].astype(float)
    low, high = np.quantile(finite if len(finite) else [0.0], [0.01, 0.99])
    # Include the tails, but not outliers that would put all other values into one bin.
    margin = max(0.12 * (high - low), 1e-9 * abs(high)) or 0.5
    bin_count = int(np.clip(math.sqrt(min(map(len, by_role.values()))), 20, 40))
    start = max(low - margin, 0) if values.min() >= 0 else low - margin
    edges = np.linspace(start, high + margin, bin_count + 1)
    fractions = {
        role: np.histogram(x.clip(edges[0], edges[-1]), edges)[0] / len(x) for role, x in by_role.items()
    }
    return Histogram(run.method, x_label, edges, fractions)


def plot_scores(comparison: Comparison) -> Plot:
    histograms = [
        compute_histogram(run, run.result.score, SCORES_FILE, "test_score") for run in comparison.runs
    ]
    return _create_plot(comparison, "scores", "Test scores (higher is more known)", histograms)


def plot_magnitudes(comparison: Comparison) -> Plot | None:
    runs = [run for run in comparison.runs if run.has_features]
    histograms = [compute_histogram(run, "feature magnitude", FEATURES_FILE, "magnitudes") for run in runs]
    description = "Euclidean norms of the test samples' features"
    return _create_plot(comparison, "magnitudes", description, histograms) if runs else None


def _create_plot(comparison: Comparison, subject: str, description: str, histograms: list[Histogram]) -> Plot:
    seeds = ", of the first seed" * has_multiple_seeds(comparison.runs)
    return Plot(
        f"{comparison.slug}_{subject}",
        f"{comparison.title}: histograms of {subject}",
        join_sentences(
            f"{description}{seeds}, as fractions of each role's samples.",
            "The outer bins include all more extreme values.",
            comparison.runs[0].setup_note,
        ),
        partial(_draw_histograms, comparison.title, histograms),
    )


def _draw_histograms(title: str, histograms: Sequence[Histogram]) -> Figure:
    roles = [role for role in ROLE_STYLES if role in histograms[0].fractions]
    legend: dict[str, LegendStyle] = {"Knowns": KNOWN_FILL}
    legend |= {f"{role.capitalize()}s": ROLE_STYLES[role] for role in roles}
    column_count = 2 if len(histograms) == 4 else 3
    figure, axes = create_panels(title, len(histograms), column_count, height=1.15, legend=legend)
    for ax, (method, x_label, edges, fractions) in zip(axes, histograms, strict=True):
        ax.stairs(fractions["known"], edges, fill=True, **KNOWN_FILL.kwargs)
        for role in roles:
            ax.stairs(fractions[role], edges, linewidth=0.9, **ROLE_STYLES[role].kwargs)
        ax.set(title=method.label, xlabel=x_label)
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    for ax in axes[:: figure.grid.column_count]:
        ax.set_ylabel("Fraction")
    return figure
