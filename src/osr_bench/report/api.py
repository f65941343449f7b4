"""A report's tables and figures as Python objects."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from matplotlib.figure import Figure

from osr_bench.errors import InputError, format_list
from osr_bench.report.config import ReportConfig, load_config, use_config
from osr_bench.report.config_names import check_names
from osr_bench.report.contents import create_chapters, list_items
from osr_bench.report.figures.canvas import Plot
from osr_bench.report.jobs import load_jobs
from osr_bench.report.runs import create_data_sets
from osr_bench.report.tables.formats import create_frame
from osr_bench.report.tables.latex import format_latex
from osr_bench.report.tables.table import Table
from osr_bench.utils.paths import expand_path

Item = TypeVar("Item")


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """A curve is too small to parallelize, and threads stall under CPU contention."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _get_item(items: Mapping[str, Item], name: str, kind: str) -> Item:
    if name not in items:
        raise InputError(f"The report has no {kind} {name!r}. It has {format_list(items, 50)}.")
    return items[name]


class Report:
    """The tables and figures that `osr-bench report` writes, by the stems of their file names.

    [`create_report`][osr_bench.report.create_report] returns one.
    """

    def __init__(self, directories: Sequence[Path], nearest: bool, full: bool, config: ReportConfig) -> None:
        jobs, excluded = load_jobs(directories, nearest)
        self.config, self.data_sets = config, create_data_sets(jobs)
        with use_config(config), _use_one_thread():
            check_names(self.data_sets)
            self.chapters = create_chapters(self.data_sets, excluded, full)
        items = list_items(self.chapters)
        self.tables = {item.name: item for item in items if isinstance(item, Table)}
        self.plots = {item.name: item for item in items if isinstance(item, Plot)}

    @property
    def table_names(self) -> list[str]:
        """The names of the tables, in page order."""
        return list(self.tables)

    @property
    def figure_names(self) -> list[str]:
        """The names of the figures, in page order."""
        return list(self.plots)

    def create_frame(self, name: str) -> pd.DataFrame:
        """Return a table with the columns and the unrounded values of its CSV file.

        Raises:
            InputError: If `name` is not in `table_names`.
        """
        return create_frame(_get_item(self.tables, name, "table"))

    def format_latex(self, name: str) -> str:
        """Return the text of a table's `.tex` file.

        Raises:
            InputError: If `name` is not in `table_names`.
        """
        with use_config(self.config):
            return format_latex(_get_item(self.tables, name, "table"))

    def create_figure(self, name: str) -> Figure:
        """Return a new Matplotlib figure that equals the PDF file. Its `savefig` embeds TrueType fonts.

        Raises:
            InputError: If `name` is not in `figure_names`.
        """
        return _get_item(self.plots, name, "figure").create_figure()

    def get_caption(self, name: str) -> str:
        """Return the title and the caption of a table or a figure, as plain text.

        Raises:
            InputError: If `name` is in neither `table_names` nor `figure_names`.
        """
        items: dict[str, Table | Plot] = {**self.tables, **self.plots}
        item = _get_item(items, name, "table or figure")
        return f"{item.title}. {item.full_caption if isinstance(item, Table) else item.caption}"


def create_report(
    *directories: Path | str,
    config: Path | str | None = None,
    nearest: bool = False,
    full: bool = False,
    **options: Any,
) -> Report:
    """Compute the report of the jobs in and below `directories`, without writing a file.

    Args:
        directories: Directories of jobs or sweeps, or any that contain some.
        config: The path of a report configuration, like `report --config`.
        nearest: Whether to read CCR@FPR at the point with the nearest FPR, like `report --nearest`.
        full: Whether to include the slow items, like `report --full`.
        **options: Keys of the configuration, which replace the file's: `methods`, `labels`, `columns`,
            `titles`, `fpr_axis` and `decimals`.

    Raises:
        InputError: If the configuration is invalid, a directory does not exist, there is no finished job,
            or a required file is unreadable.

    Examples:
        >>> report = create_report("multirun", methods=["softmax", "evm"], columns=1)  # doctest: +SKIP
        >>> report.create_frame("digits_summary")["Method"].tolist()  # doctest: +SKIP
        ['Softmax', 'EVM']
        >>> report.create_figure("digits_oscr").savefig("oscr.pdf")  # doctest: +SKIP
    """
    if not directories:
        raise InputError("create_report needs at least one directory of jobs.")
    loaded = load_config(None if config is None else expand_path(str(config)), options)
    return Report([expand_path(str(directory)) for directory in directories], nearest, full, loaded)
