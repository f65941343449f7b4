"""The report as one self-contained HTML file."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from osr_bench.report.chapters import Chapter
from osr_bench.report.tables.table import Table, get_group_spans


def render_page(chapters: Sequence[Chapter], figure_directory: Path) -> str:
    """Return the HTML. The plots must already be saved in `figure_directory`."""
    loader = PackageLoader(__package__)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["table"] = lambda item: isinstance(item, Table)
    return environment.get_template("page.html").render(
        chapters=chapters,
        get_group_spans=get_group_spans,
        encode_png=lambda plot: base64.b64encode(
            (figure_directory / f"{plot.name}.png").read_bytes()
        ).decode(),
    )
