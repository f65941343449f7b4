"""A figure whose margins are computed in inches from the extents of its text.

Matplotlib's automatic layouts draw a figure several times, and neither wrap text nor fit a legend.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from osr_bench.report.figures.style import RC_PARAMS

POINTS_PER_INCH = 72
PADDING = 0.05  # Inches between text and the edge of its panel's cell.
COLUMN_SPACING, HANDLE_PADDING = 1.2, 0.5  # Of the legend, in font sizes.
WIDTH_TOLERANCE = 1.04  # Hinting widens rasterized text.


@lru_cache(maxsize=4096)
def _measure_line(line: str, size: float) -> float:
    font = FontProperties(family=RC_PARAMS["font.family"], size=size)
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


def measure_text(text: str, size: float) -> float:
    """Return the width in inches of `text` at a font size of `size` points."""
    return max(_measure_line(line, size) for line in text.split("\n")) * WIDTH_TOLERANCE / POINTS_PER_INCH


def wrap_text(text: str, size: float, width: float) -> str:
    """Break `text` into lines of at most `width` inches, preferably before a parenthesis, or at a space."""
    lines = []
    for rest in text.split("\n"):
        while len(rest) > 1 and measure_text(rest, size) > width:
            end = min(len(rest) - 1, math.ceil(1.2 * len(rest) * width / measure_text(rest, size)))
            while end > 1 and measure_text(rest[:end], size) > width:
                end -= 1
            breaks = rest.rfind(" (", 0, end + 2), rest.rfind(" ", 0, end + 1), end
            end = next(index for index in breaks if index > 0)
            lines.append(rest[:end])
            rest = rest[end:].lstrip()
        lines.append(rest)
    return "\n".join(lines)


def _wrap_artist(text: Text, width: float) -> float:
    """Wrap `text` in place, and return the height of its lines in inches."""
    size = text.get_fontproperties().get_size_in_points()
    text.set_text(wrap_text(text.get_text(), size, width))
    if not text.get_text() or text.figure is None:
        return 0.0
    extent = text.get_window_extent()
    return (extent.width if text.get_rotation() else extent.height) / text.figure.dpi


@dataclass
class Grid:
    """Equal panels above a legend. Lengths are in inches, and `left` and `below` apply to each panel."""

    column_count: int
    height: float
    left: float
    below: float
    right_margin: float
    right: float = PADDING
    above: float = PADDING
    title_height: float = 0.0
    legend_height: float = 0.0
    label_height: float = 0.0  # Of x-axis labels that only the last row has.
    panels: list[Axes] = field(default_factory=list)


class PanelFigure(Figure):
    """It keeps the report's fonts when it is drawn or saved outside of a report."""

    grid: Grid

    def draw(self, renderer: RendererBase) -> None:
        with matplotlib.rc_context({key: RC_PARAMS[key] for key in ("font.family", "text.parse_math")}):
            super().draw(renderer)  # Creates the tick labels.

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context({key: RC_PARAMS[key] for key in ("pdf.fonttype", "savefig.dpi")}):
            super().savefig(*arguments, **options)

    @property
    def panel_width(self) -> float:
        grid = self.grid
        return (self.get_figwidth() - grid.right_margin) / grid.column_count - grid.left - grid.right

    def position_panels(self) -> None:
        grid, width = self.grid, self.get_figwidth()
        row_count = math.ceil(len(grid.panels) / grid.column_count)
        cell_width = grid.left + self.panel_width + grid.right
        bottom = grid.legend_height + grid.label_height
        cell_height = grid.above + grid.height + grid.below
        height = grid.title_height + row_count * cell_height + bottom
        self.set_size_inches(width, height)
        for index, ax in enumerate(grid.panels):
            row, column = divmod(index, grid.column_count)
            x = column * cell_width + grid.left
            y = bottom + (row_count - 1 - row) * cell_height + grid.below
            ax.set_position((x / width, y / height, self.panel_width / width, grid.height / height))

    def add_legend(self, handles: Mapping[str, Artist]) -> None:
        """Add it below the panels, in as few rows as the figure's width allows."""
        size = FontProperties(size=matplotlib.rcParams["legend.fontsize"]).get_size_in_points()
        em, width = size / POINTS_PER_INCH, self.get_figwidth() - 2 * PADDING
        handle_width = (matplotlib.rcParams["legend.handlelength"] + HANDLE_PADDING) * em
        labels = [wrap_text(label, size, width - handle_width) for label in handles]
        widths = np.array([handle_width + measure_text(label, size) for label in labels])
        for row_count in range(1, len(labels) + 1):
            columns = np.array_split(widths, math.ceil(len(labels) / row_count))
            if sum(map(max, columns)) + (len(columns) - 1) * COLUMN_SPACING * em <= width:
                break
        legend = self.legend(
            list(handles.values()),
            [""] * len(labels),
            loc="lower center",
            ncols=len(columns),
            columnspacing=COLUMN_SPACING,
            handletextpad=HANDLE_PADDING,
            borderpad=0,
            borderaxespad=PADDING / em,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # Matplotlib 3.9 drops an argument that starts with an underscore.
        self.grid.legend_height = legend.get_window_extent().height / self.dpi + 2 * PADDING

    def add_title(self, title: str) -> None:
        """Extend the figure upwards by the height of `title`."""
        text = self.suptitle(title)
        self.grid.title_height = _wrap_artist(text, self.get_figwidth() - 2 * PADDING) + PADDING
        self.position_panels()
        text.set_y(1 - PADDING / self.get_figheight())

    def fit_labels(self) -> None:
        """Wrap the panels' titles and axis labels, and set the margins to the space that they need."""
        grid = self.grid
        left, right, below, top = [0.0], [0.0], [0.0], [0.0]
        label_widths = [_wrap_artist(ax.yaxis.label, grid.height + PADDING) for ax in grid.panels]
        for ax, label_width in zip(grid.panels, label_widths, strict=True):
            x_boxes, y_boxes = (self._measure_ticks(ax, axis) for axis in (0, 1))
            left += [-x_boxes[:, 0].min(), -y_boxes[:, 0].min() + label_width + PADDING * bool(label_width)]
            right.append(x_boxes[:, 2].max() - self.panel_width)
            top.append(y_boxes[:, 3].max() - grid.height)
            below.append(-x_boxes[:, 1].min())
        grid.left, grid.right = max(left) + PADDING, max(right) + 1.5 * PADDING
        text_width = self.panel_width + 2 * (min(grid.left, grid.right) - PADDING)
        title_height = max(_wrap_artist(ax.title, text_width) for ax in grid.panels)
        heights = [_wrap_artist(ax.xaxis.label, text_width) for ax in grid.panels]
        heights = [height + PADDING * bool(height) for height in heights]
        last_row_start = (len(heights) - 1) // grid.column_count * grid.column_count
        upper_height = max(heights[:last_row_start], default=0.0)
        grid.above = max(*top, title_height + PADDING * bool(title_height)) + PADDING
        grid.below, grid.label_height = max(below) + upper_height + PADDING, max(heights) - upper_height
        self.position_panels()

    def _measure_ticks(self, ax: Axes, axis_index: int) -> np.ndarray:
        """Return the extents of the visible tick labels and of the origin, in inches from the origin."""
        axis = (ax.xaxis, ax.yaxis)[axis_index]
        low, high = sorted(axis.get_view_interval())
        tolerance = 1e-9 * (high - low)
        extents = [
            label.get_window_extent().extents - np.tile(ax.bbox.p0, 2)
            for label in axis.get_majorticklabels()
            if low - tolerance <= label.get_position()[axis_index] <= high + tolerance
        ]
        return np.array([np.zeros(4), *extents]) / self.dpi
