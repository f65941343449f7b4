"""Matplotlib settings for all figures, and a distinct line style for each method."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from osr_bench.report.settings import APPROACH_INDICES, Method

# Okabe and Ito's palette without its yellow, and three of Paul Tol's muted colors.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#000000", "#56B4E9", "#882255", "#999933",
          "#332288")  # fmt: skip
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (4, 1, 1, 1, 1, 1))
MARKERS = ("o", "s", "^", "v", "D", "x", "P", "*", "<", ">")  # One for each color.

WIDTH, COLUMN_WIDTH = 6.75, 3.25  # Inches: the text and one column of a two-column paper.

RC_PARAMS: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # Both ship with Matplotlib; the first matches Times.
    "font.size": 9.5,
    "axes.titlesize": 10,
    "figure.titlesize": 10.5,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "axes.titley": 1.0,  # Avoids computing the extent of every axis.
    "axes.titlepad": 4,
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "savefig.dpi": 200,
    "text.parse_math": False,  # A `$` in a name is literal.
}
COLUMN_RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "figure.titlesize": 9,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "lines.linewidth": 1.0,
    "legend.labelspacing": 0.3,
}


class LineStyle(NamedTuple):
    color: str
    dashes: tuple[float, ...] = ()
    marker: str = ""  # Only `add_markers` sets it.

    @property
    def kwargs(self) -> dict[str, Any]:
        line = {"color": self.color, "linestyle": (0, self.dashes) if self.dashes else "-"}
        marker = {"marker": self.marker, "markersize": 4, "markerfacecolor": "white", "markeredgewidth": 0.7}
        return line | marker if self.marker else line

    def create_handle(self) -> Line2D:
        return Line2D([], [], **self.kwargs)


class Marker(NamedTuple):
    color: str
    symbol: str = "o"

    @property
    def kwargs(self) -> dict[str, Any]:
        return {"color": self.color, "marker": self.symbol, "linestyle": "", "markersize": 4}

    def create_handle(self) -> Line2D:
        return Line2D([], [], **self.kwargs)


class Fill(NamedTuple):
    color: str

    @property
    def kwargs(self) -> dict[str, Any]:
        return {"facecolor": self.color, "linewidth": 0}

    def create_handle(self) -> Patch:
        return Patch(**self.kwargs)


LegendStyle = LineStyle | Marker | Fill
LineStyles = Mapping[Method, LineStyle]
LINE_STYLES = [LineStyle(color, dashes) for dashes in DASHES for color in COLORS]


def _get_preferred_color(method: Method) -> str:
    return COLORS[APPROACH_INDICES.get(method.approach, zlib.crc32(method.approach.encode())) % len(COLORS)]


def assign_line_styles(methods: Iterable[Method]) -> LineStyles:
    """Return a distinct style for each method. No color or dash pattern repeats while another is unused.

    A method has its approach's color, unless an earlier method has it.
    """
    ordered = sorted(set(methods), key=lambda method: method.sort_key)
    owners = {_get_preferred_color(method): method for method in reversed(ordered)}
    colors = {method: color for color, method in owners.items()}
    styles: dict[Method, LineStyle] = {}
    for method in ordered:
        color = colors.setdefault(method, min(COLORS, key=Counter(colors.values()).__getitem__))
        counts = Counter(style.dashes for style in styles.values())
        dashes = min(DASHES, key=lambda each: (LineStyle(color, each) in styles.values(), counts[each]))
        styles[method] = LineStyle(color, dashes)
    return styles


def add_markers(legend: Mapping[str, LineStyle]) -> dict[str, LineStyle]:
    """If two lines have the same dash pattern, add each color's marker, so that they differ in grayscale."""
    if len({style.dashes for style in legend.values()}) == len(legend):
        return dict(legend)
    markers = dict(zip(COLORS, MARKERS, strict=True))
    return {label: style._replace(marker=markers.get(style.color, "")) for label, style in legend.items()}


def get_marker_spacing(index: int, line_count: int) -> tuple[float, float]:
    """Return Matplotlib's `markevery`, with an offset that separates the markers of coinciding lines."""
    return 0.25 * (index + 0.5) / line_count, 0.25
