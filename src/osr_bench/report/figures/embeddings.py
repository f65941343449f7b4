"""t-SNE plots of the trained networks' test features."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.report.figures.canvas import Plot, create_panels
from osr_bench.report.figures.style import COLORS, Marker
from osr_bench.report.runs import Run, has_multiple_seeds
from osr_bench.report.selection import Comparison
from osr_bench.storage.job_directory import FEATURES_FILE, SCORES_FILE

CLASS_COLORS = [*(color for color in COLORS if color != "#000000"), "#F0E442"]
ROLE_STYLES = {NEGATIVE: ("Negatives", Marker("#999999", "+")), UNKNOWN: ("Unknowns", Marker("#000000", "x"))}
MAX_NAME_LENGTH = 24


class Limits(NamedTuple):
    network_count: int | None
    sample_count: int | None
    iteration_count: int  # The first 250 are the early exaggeration phase.


def compute_embedding(features: np.ndarray, iteration_count: int) -> np.ndarray:
    # Importing scikit-learn takes longer than a small report.
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    # The default PCA initialization fails on constant features.
    perplexity = min(30, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=iteration_count, init="random", random_state=0)
    with threadpool_limits(1):  # A parallel reduction is not deterministic.
        return tsne.fit_transform(features)


def plot_embeddings(comparison: Comparison, full: bool) -> Plot:
    limits = Limits(None, None, 1000) if full else Limits(3, 400, 350)
    networks = [run for run in comparison.runs if run.has_features]
    shown = networks[: limits.network_count]
    names = {entry.label: entry.name for entry in comparison.data.result.classes if entry.label >= 0}
    samples = f"up to {limits.sample_count}" if limits.sample_count else "the stored"
    seeds = ", of the first seed" * has_multiple_seeds(shown)
    note = f" These are {len(shown)} of {len(networks)} networks; --full draws all." * (shown != networks)
    return Plot(
        f"{comparison.slug}_tsne",
        f"{comparison.title}: t-SNE of the features",
        f"The features of {samples} test samples{seeds}, with known classes in color. "
        f"Distances between clusters have no meaning.{note} {comparison.runs[0].setup_note}".strip(),
        partial(_draw_embeddings, comparison.title, shown, [names[label] for label in sorted(names)], limits),
    )


def _sample_features(run: Run, sample_count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return features and targets in a random order that is the same for every network."""
    rows, features = run.read_arrays(FEATURES_FILE, "rows", "features")
    (target,) = run.read_arrays(SCORES_FILE, "test_target")
    indices = np.random.default_rng(0).permutation(len(rows))[:sample_count]
    return features[indices], target[rows[indices]]


def _draw_embeddings(title: str, runs: Sequence[Run], names: Sequence[str], limits: Limits) -> Figure:
    samples = [_sample_features(run, limits.sample_count) for run in runs]
    if len(names) <= len(CLASS_COLORS):
        colors = np.array(CLASS_COLORS)
        names = [name if len(name) <= MAX_NAME_LENGTH else f"{name[:MAX_NAME_LENGTH]}…" for name in names]
        labels = [f"{name} ({label})" if names.count(name) > 1 else name for label, name in enumerate(names)]
        legend = dict(zip(labels, map(Marker, CLASS_COLORS), strict=False))
    else:
        colors = np.array([to_hex(rgba) for rgba in colormaps["turbo"](np.linspace(0.1, 0.9, len(names)))])
        legend = {f"Knowns ({len(names)} classes in color)": Marker(colors[0])}
    legend |= dict(entry for label, entry in ROLE_STYLES.items() if label in samples[0][1])
    column_count = min(len(runs), 2 if len(runs) == 4 else 3)
    height = 1.95 if column_count == 3 else 2.9
    figure, axes = create_panels(title, len(runs), column_count, height, legend, left=0.14, below=0.08)
    for ax, run, (features, target) in zip(axes, runs, samples, strict=True):
        x, y = compute_embedding(features, limits.iteration_count).T
        size = min(12, 1500 * height / len(target))
        mask = target >= 0
        ax.scatter(x[mask], y[mask], s=size, c=colors[target[mask]], linewidths=0, zorder=2)
        for label, (_, marker) in ROLE_STYLES.items():
            mask = target == label
            ax.scatter(x[mask], y[mask], s=0.7 * size, c=marker.color, marker=marker.symbol, linewidths=0.5)
        ax.set(title=run.method.label, xticks=[], yticks=[])
        ax.spines[:].set(visible=True, color="#bbbbbb")
    return figure
