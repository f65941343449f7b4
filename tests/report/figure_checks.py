"""Assertions about the rendered text of a figure."""

from itertools import combinations
from unittest.mock import patch

from matplotlib.text import Text


def list_drawn_texts(figure):
    """Render `figure`, and return the extent of each text. Ticks outside the limits are not drawn."""
    extents, draw = {}, Text.draw

    def record_text(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            extents[text] = text.get_window_extent(renderer)

    with patch.object(Text, "draw", record_text):
        figure.draw_without_rendering()
    return extents


def assert_text_fits(figure, name=""):
    """All text and legends are inside `figure`, no legend covers a panel, and no two texts overlap."""
    extents = list_drawn_texts(figure)
    legends = {legend: legend.get_window_extent() for legend in figure.legends}
    assert extents
    for artist, box in (extents | legends).items():
        assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1), (name, artist)
    assert not any(box.overlaps(ax.bbox) for box in legends.values() for ax in figure.axes), name
    # The extent of slanted text is much larger than its glyphs.
    upright = {text: box.padded(-1) for text, box in extents.items() if text.get_rotation() % 90 == 0}
    for first, second in combinations(upright, 2):
        assert not upright[first].overlaps(upright[second]), (name, first, second)
