"""Means over seeds with error bars, against a study's factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from osr_bench.report.figures.canvas import create_panels
from osr_bench.report.figures.style import COLORS, MARKERS, LineStyle, Marker

PANEL_HEIGHT = 1.9
LINE_DODGE, MARKER_DODGE = 0.3, 0.75  # The range of the horizontal offsets, in categories.


class Line(NamedTuple):
    """One legend entry.

    Attributes:
        style: Its color and dash pattern.
        positions: The x-coordinate of each of its P points, or the index of each one's category.
        values: For each panel, P arrays with one value for each seed.
    """

    style: LineStyle
    positions: Sequence[float]
    values: Sequence[Sequence[np.ndarray]]


@dataclass
class ErrorBarChart:
    """Panels with the same x-axis and lines.

    Attributes:
        title: The figure's title.
        x_label: The label of each x-axis.
        panels: The title and the y-axis label of each panel.
        lines: The lines, by label.
        categories: The tick labels of a categorical x-axis. Empty for a numeric one.
        is_connected: Whether the points of a line are joined, which implies that x is ordered.
    """

    title: str
    x_label: str
    panels: Sequence[tuple[str, str]]
    lines: Mapping[str, Line]
    categories: Sequence[str] = ()
    is_connected: bool = True

    def draw(self) -> Figure:
        styles = {
            label: self._get_style(index, line) for index, (label, line) in enumerate(self.lines.items())
        }
        legend = styles if len(styles) > 1 else None
        figure, axes = create_panels(self.title, len(self.panels), 2, PANEL_HEIGHT, legend)
        for panel_index, (ax, (title, y_label)) in enumerate(zip(axes, self.panels, strict=True)):
            for (label, line), offset in zip(self.lines.items(), self._list_offsets(), strict=True):
                by_point = line.values[panel_index]
                ax.errorbar(
                    np.add(line.positions, offset),
                    [values.mean() for values in by_point],
                    [values.std(ddof=1) if len(values) > 1 else np.nan for values in by_point],
                    elinewidth=0.7,
                    label=label,
                    **styles[label].kwargs,
                )
            ax.set(title=title, xlabel=self.x_label, ylabel=y_label)
            ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            ax.ticklabel_format(axis="y", style="plain", useOffset=False)
            ax.grid(axis="y")
            if self.categories:
                ax.set_xticks(range(len(self.categories)), self.categories)
                ax.set_xlim(-0.5, len(self.categories) - 0.5)
        return figure

    def describe_single_line(self) -> str:
        """Return the label of a single line, which has no legend, as a sentence for the caption."""
        return f"{next(iter(self.lines))}." * (len(self.lines) == 1)

    def _get_style(self, index: int, line: Line) -> LineStyle | Marker:
        """Markers make a single point visible, and distinguish the colors in grayscale."""
        symbol = MARKERS[(COLORS.index(line.style.color) + index // len(COLORS)) % len(MARKERS)]
        return line.style._replace(marker=symbol) if self.is_connected else Marker(line.style.color, symbol)

    def _list_offsets(self) -> np.ndarray:
        """Offsets separate the error bars within a category. On a numeric axis they would be wrong values."""
        width = (LINE_DODGE if self.is_connected else MARKER_DODGE) * bool(self.categories)
        return width * ((np.arange(len(self.lines)) + 0.5) / len(self.lines) - 0.5)
