"""A grid of panels at a paper's width, and figures saved as PDF and PNG."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from osr_bench.report.config import ReportConfig, get_config, use_config
from osr_bench.report.figures.layout import Grid, PanelFigure
from osr_bench.report.figures.style import COLUMN_RC_PARAMS, COLUMN_WIDTH, RC_PARAMS, WIDTH, LegendStyle

LEFT, BELOW = 0.55, 0.46  # The margins of each panel, until its labels are measured.
CHARACTER_WIDTH = 0.064  # The average, in inches.
MAX_STACKED_PANELS = 3  # At one column's width, more panels are arranged in pairs.
MAX_COLUMN_PANEL_HEIGHTS = {1: 2.0, 2: 1.55, 3: 1.45}  # By the number of stacked panels.
MAX_PAIRED_PANEL_HEIGHT = 0.8

# At the command line's INFO level, fontTools logs every glyph that it embeds in a PDF.
logging.getLogger("fontTools").setLevel(logging.WARNING)


@dataclass
class Plot:
    name: str  # The stem of its files.
    title: str
    caption: str
    draw: Callable[[], Figure]
    thesis_reference: str = ""  # Such as "Figure 5.1".
    chart: Mapping[str, Any] | None = None  # If given, the page draws this instead of showing the image.
    config: ReportConfig = field(default_factory=get_config)

    @contextmanager
    def _use_style(self) -> Iterator[None]:
        styles: list[dict[str, Any]] = [RC_PARAMS, COLUMN_RC_PARAMS if self.config.columns == 1 else {}]
        with use_config(self.config), matplotlib.style.context(styles, after_reset=True):
            yield

    def create_figure(self) -> Figure:
        """Return the figure of the PDF file: `draw`'s in the report's style, with fitted margins."""
        with self._use_style():
            figure = self.draw()
            if isinstance(figure, PanelFigure):
                figure.fit_labels()
                if self.config.titles:
                    figure.add_title(str(figure.get_label()))
        return figure

    def save_files(self, directory: Path) -> None:
        figure = self.create_figure()
        with self._use_style():
            # Without a date, the output is reproducible.
            figure.savefig(directory / f"{self.name}.pdf", metadata={"CreationDate": None})
            if self.config.titles is None and isinstance(figure, PanelFigure):
                figure.add_title(str(figure.get_label()))
            figure.savefig(directory / f"{self.name}.png", pil_kwargs={"compress_level": 3})


def create_panels(
    title: str,
    panel_count: int,
    column_count: int,
    height: float,
    legend: Mapping[str, LegendStyle] | None = None,
    left: float = LEFT,
    below: float = BELOW,
    right_margin: float = 0.0,
    is_wide: bool = False,
) -> tuple[PanelFigure, list[Axes]]:
    """Return a figure with `legend` and a grid of equal panels. Lengths are in inches.

    `Plot` adds `title` and fits the margins. At one column's width, the grid has fewer columns and,
    unless `right_margin` holds a heat map's colorbar, lower panels.
    """
    column_count, paper_columns = min(column_count, panel_count), get_config().columns
    width = WIDTH if is_wide or column_count > 1 or paper_columns == 2 else 0.7 * WIDTH
    if paper_columns == 1:
        width = COLUMN_WIDTH
        is_stacked = panel_count <= MAX_STACKED_PANELS or right_margin > 0
        column_count = 1 if is_stacked else min(column_count, 2)
        if not right_margin:
            height = min(height, MAX_COLUMN_PANEL_HEIGHTS.get(panel_count, MAX_PAIRED_PANEL_HEIGHT))
    figure = PanelFigure(figsize=(width, height), dpi=RC_PARAMS["savefig.dpi"])
    FigureCanvasAgg(figure)  # Measuring and saving then share one renderer.
    figure.set_label(title)
    figure.grid = Grid(column_count, height, min(left, 0.4 * width), below, right_margin)
    figure.grid.panels = [figure.add_axes((0, 0, 1, 1)) for _ in range(panel_count)]
    if legend:
        figure.add_legend({label: style.create_handle() for label, style in legend.items()})
    figure.position_panels()
    return figure, list(figure.grid.panels)
