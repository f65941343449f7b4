"""Heat maps of a validation metric over two settings, and of the loss-by-scorer matrix."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox

from osr_bench.report.aggregation import Aggregate
from osr_bench.report.config import get_config
from osr_bench.report.figures.canvas import Plot, create_panels
from osr_bench.report.figures.layout import PanelFigure, measure_text, wrap_text
from osr_bench.report.jobs import VAL
from osr_bench.report.runs import DataSet, Run, find_swept_keys
from osr_bench.report.selection import Choice
from osr_bench.report.settings import format_value, get_sort_key, group_by, join_sentences
from osr_bench.report.tables import matrix
from osr_bench.report.tables.table import Cell, Table, get_decimals

MAX_PANELS = 6
MAX_TICKS = 14
CELL_FONT_SIZE = 7.5
ROTATED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
MAX_TICK_WIDTH = 0.25  # As a fraction of the figure's width.
COLORBAR_WIDTH = 0.9  # Inches.


def plot_grid(data: DataSet, runs: Sequence[Run], choices: Sequence[Choice]) -> Plot | None:
    """Use the two settings with the most values as axes. Return None if half of the cells are empty."""
    method, criterion = runs[0].method, choices[0].criterion
    runs = [run for run in runs if any(run.setup == choice.run.setup for choice in choices)]
    keys = find_swept_keys(runs)
    levels = {
        key: {get_sort_key(run.settings[key]): format_value(run.settings[key]) for run in runs}
        for key in keys
        if all(key in run.settings for run in runs)
    }
    if len(levels) < 2:
        return None
    y, x = sorted(levels, key=lambda key: -len(levels[key]))[:2]
    ticks = {key: sorted(levels[key]) for key in (y, x)}

    def get_panel_title(run: Run) -> str:
        others = (key for key in keys if key in run.settings and key not in ticks)
        return ", ".join(f"{method.shorten_key(key)} = {format_value(run.settings[key])}" for key in others)

    groups = group_by(runs, get_panel_title)
    if len(groups) > MAX_PANELS:
        groups = {"best over the other settings": runs}
    values = np.full((len(groups), len(ticks[y]), len(ticks[x])), np.nan)
    cells = {}  # Each run's panel, row and column.
    for panel, group in enumerate(groups.values()):
        for run in group:
            cells[run] = panel, *(ticks[key].index(get_sort_key(run.settings[key])) for key in ticks)
            values[cells[run]] = np.fmax(values[cells[run]], criterion.get_values(run).mean())
    if np.isnan(values).mean() >= 0.5:
        return None
    # A cell with several runs shows their maximum, which may not be a chosen run's value.
    means = {choice.run: criterion.get_values(choice.run).mean() for choice in choices}
    chosen = [cell for run, cell in cells.items() if run in means and values[cell] in set(means.values())]
    labels = [
        pd.Index([levels[key][tick] for tick in ticks[key]], name=method.shorten_key(key)) for key in ticks
    ]
    panels = {name: pd.DataFrame(array, *labels) for name, array in zip(groups, values, strict=True)}
    title = f"{data.format_title(runs)}: validation of {method.label}"
    caption = f"The {criterion.name} for each setting." + " The chosen one has a frame." * bool(chosen)
    configured = get_config().decimals
    decimals = min(get_decimals(data, VAL), 3) if configured is None else configured
    draw = partial(_draw_grid, title, f"Validation {criterion.name}", panels, chosen, decimals)
    return Plot(f"{data.slug}_grid_{method.slug}", title, caption, draw)


def plot_matrix(aggregate: Aggregate, tables: Mapping[str, Table]) -> Plot:
    title = aggregate.format_heading("losses and scorers", aggregate.sections[0])
    caption = join_sentences(matrix.DESCRIPTION, aggregate.caption)
    return Plot(f"{aggregate.slug}_matrix", title, caption, partial(_draw_matrix, title, tables))


def _draw_cells(ax: Axes, values: np.ndarray, low: float, high: float) -> QuadMesh:
    """Draw a cell around each integer coordinate whose value is not NaN."""
    y_edges, x_edges = (np.arange(size + 1) - 0.5 for size in values.shape)
    mesh = ax.pcolormesh(x_edges, y_edges, values, cmap="cividis", vmin=low, vmax=max(high, low + 1e-3))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return mesh


def _set_ticks(figure: Figure, axis: Axis, labels: Sequence[str], step: int = 1, **options: Any) -> None:
    size, width = rcParams["xtick.labelsize"], MAX_TICK_WIDTH * figure.get_figwidth()
    size = FontProperties(size=size).get_size_in_points()
    wrapped = [wrap_text(label, size, width) for label in labels[::step]]
    axis.set_ticks(range(0, len(labels), step), wrapped, **options)


def _annotate_cells(figure: PanelFigure, meshes: Sequence[QuadMesh], texts: Sequence[np.ndarray]) -> None:
    """Write `texts` into the cells of each panel, if all of them fit."""
    figure.fit_labels()
    row_count, column_count = texts[0].shape
    width = max(measure_text(text, CELL_FONT_SIZE) for array in texts for text in array.flat)
    if width > 0.95 * figure.panel_width / column_count or figure.grid.height / row_count < 0.13:
        return
    for ax, mesh, array in zip(figure.grid.panels, meshes, texts, strict=True):
        values: np.ma.MaskedArray = np.ma.asarray(mesh.get_array())
        for row, column in np.argwhere(~np.ma.getmaskarray(values)):
            color = "black" if values[row, column] > np.interp(0.55, (0, 1), mesh.get_clim()) else "white"
            ax.text(
                column, row, array[row, column], ha="center", va="center", size=CELL_FONT_SIZE, color=color
            )


def _add_colorbar(figure: Figure, ax: Axes, mesh: QuadMesh, label: str = "") -> None:
    """Add it in the figure's right margin, at the height of `ax`."""
    width = figure.get_figwidth()

    def get_bounds(*_: object) -> Bbox:
        panel = ax.get_position()
        return Bbox.from_bounds(1 - COLORBAR_WIDTH / width, panel.y0, 0.1 / width, panel.height)

    colorbar_ax = figure.add_axes(get_bounds().bounds, axes_locator=get_bounds)
    label = wrap_text(label, rcParams["font.size"], ax.bbox.height / figure.dpi)
    extend = "min" if np.ma.asarray(mesh.get_array()).min() < mesh.get_clim()[0] else "neither"
    figure.colorbar(mesh, cax=colorbar_ax, label=label, extend=extend).outline.set_visible(False)


def _draw_grid(
    title: str, label: str, panels: Mapping[str, pd.DataFrame], chosen: Sequence[tuple], decimals: int
) -> Figure:
    values = np.array(list(panels.values()))
    row_count = values.shape[1]
    height = float(np.clip(0.2 * row_count, 1.3, 2.8))
    figure, axes = create_panels(title, len(panels), 2, height, left=0.65, right_margin=COLORBAR_WIDTH)
    meshes = [
        _draw_cells(ax, each, np.nanmin(values), np.nanmax(values))
        for ax, each in zip(axes, values, strict=True)
    ]
    for ax, (name, frame) in zip(axes, panels.items(), strict=True):
        x_step, y_step = (-(-len(ticks) // MAX_TICKS) for ticks in (frame.columns, frame.index))
        tick_width = max(measure_text(tick, rcParams["font.size"]) for tick in frame.columns)
        is_crowded = tick_width * len(frame.columns) / x_step > figure.panel_width
        _set_ticks(figure, ax.xaxis, list(frame.columns), x_step, **ROTATED if is_crowded else {})
        _set_ticks(figure, ax.yaxis, list(frame.index), y_step)
        ax.set(title=name, xlabel=frame.columns.name, ylabel=frame.index.name)
    _annotate_cells(figure, meshes, list(np.char.mod(f"%.{decimals}f", values)))
    for panel, row, column in chosen:
        outline = Rectangle(
            (column - 0.5, row - 0.5), 1, 1, fill=False, color="#D55E00", lw=1.6, clip_on=False
        )
        axes[panel].add_patch(outline)
    _add_colorbar(figure, axes[0], meshes[0], label)
    return figure


def _format_cell(cell: Cell, decimals: int) -> str:
    std = f"\n±{cell.extras['sd']:.{decimals}f}" if cell.extras else ""
    return f"{cell.value:.{decimals}f}{std}" if cell.is_number else ""


def _draw_matrix(title: str, tables: Mapping[str, Table]) -> Figure:
    first = next(iter(tables.values()))
    networks, scorers = [row[0].text for row in first.rows], [column.name for column in first.columns[1:]]
    decimals = min(first.decimals, 3) if get_config().decimals is None else first.decimals
    row_height = 0.31 if any(cell.extras for row in first.rows for cell in row) else 0.22
    height = max(row_height * len(networks), 0.8)
    figure, axes = create_panels(title, len(tables), 1, height, right_margin=COLORBAR_WIDTH, is_wide=True)
    meshes, texts = [], []
    for ax, (label, table) in zip(axes, tables.items(), strict=True):
        values = np.array([[cell.value for cell in row[1:]] for row in table.rows], dtype=float)
        texts.append(np.array([[_format_cell(cell, decimals) for cell in row[1:]] for row in table.rows]))
        # One low outlier would otherwise compress the color range of all other cells.
        lower, upper = np.nanquantile(values, [0.25, 0.75])
        low, high = np.nanmin(values[values >= lower - 3 * (upper - lower)]), np.nanmax(values)
        meshes.append(_draw_cells(ax, values, low, high))
        _add_colorbar(figure, ax, meshes[-1])
        _set_ticks(figure, ax.xaxis, scorers, **ROTATED)
        _set_ticks(figure, ax.yaxis, networks)
        ax.set_title(label)
        ax.invert_yaxis()
    _annotate_cells(figure, meshes, texts)
    return figure
