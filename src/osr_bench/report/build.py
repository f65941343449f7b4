"""Write the files of a report."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from osr_bench.errors import InputError, format_list
from osr_bench.report.api import Report
from osr_bench.report.config import ReportConfig, use_config
from osr_bench.report.contents import list_items
from osr_bench.report.page import render_page
from osr_bench.report.settings import format_count
from osr_bench.report.tables import formats, latex
from osr_bench.report.tables.overview import format_jobs_csv
from osr_bench.storage.json_files import read_json, write_json

PAGE_FILE = "report.html"
INDEX_FILE = "report.json"
FORMATTERS = {"md": formats.format_markdown, "csv": formats.format_csv, "tex": latex.format_latex}


def write_report(
    directories: Sequence[Path],
    output_directory: Path,
    nearest: bool = False,
    full: bool = False,
    config: ReportConfig | None = None,
) -> str:
    """Write the tables, the figures and the page of a report.

    Args:
        directories: Directories of jobs or sweeps, or any that contain some.
        output_directory: Where to write. The files of a previous report in it are replaced.
        nearest: Whether to read CCR@FPR at the point with the nearest FPR.
        full: Whether to include the slow items that docs/reports.md lists.
        config: The presentation options.

    Returns:
        The summary for the terminal.

    Raises:
        InputError: If there is no finished job, a required file is unreadable, or `output_directory` is
            not writable or contains conflicting files.
    """
    report = Report(directories, nearest, full, config or ReportConfig())
    chapters, items = report.chapters, list_items(report.chapters)
    tables, plots = report.tables.values(), report.plots.values()
    with use_config(report.config):
        texts = {
            f"tables/{t.name}.{suffix}": render(t) for t in tables for suffix, render in FORMATTERS.items()
        }
        texts["tables/all.tex"] = latex.format_latex_document(report.table_names)
    texts["jobs.csv"] = format_jobs_csv(report.data_sets)
    files = [*texts, *(f"figures/{plot.name}.{suffix}" for plot in plots for suffix in ("pdf", "png"))]
    chosen = [run.settings for chapter in chapters for each in chapter.comparisons for run in each.runs]
    thesis = {item.name: item.thesis_reference for item in items if item.thesis_reference}
    figure_directory, page_path = output_directory / "figures", output_directory / PAGE_FILE
    try:
        _prepare_directory(output_directory, files)
        write_json(output_directory / INDEX_FILE, {"files": files, "chosen": chosen, "thesis": thesis})
        for name, text in texts.items():
            (output_directory / name).write_text(text, encoding="utf-8")
        for plot in plots:
            plot.save_files(figure_directory)
        page_path.write_text(render_page(chapters, figure_directory), encoding="utf-8")
    except OSError as error:
        message = f"The report cannot be written to {output_directory} ({error}). Choose another --out."
        raise InputError(message) from error

    paths = [f"OSCR curves: {figure_directory / p.name}.png" for p in plots if p.name.endswith("_oscr")]
    paths.append(
        f"{format_count(len(tables), 'table')} and {format_count(len(plots), 'figure')}: {page_path}"
    )
    return "\n\n".join("\n".join(lines) for lines in (*(c.terminal_lines for c in chapters), paths) if lines)


def _prepare_directory(directory: Path, files: Sequence[str]) -> None:
    """Delete the previous report's tables and figures. Raises `InputError` if `files` replace others."""
    previous_files = set()
    with suppress(InputError, KeyError, TypeError, OSError):
        previous_files = {*read_json(directory / INDEX_FILE)["files"], INDEX_FILE, PAGE_FILE}
    new_files = (name for name in (*files, PAGE_FILE, INDEX_FILE) if name not in previous_files)
    if conflicts := [name for name in new_files if os.path.lexists(directory / name)]:
        raise InputError(
            f"{directory} contains {format_list(conflicts, 5)}, which no report wrote. Nothing was changed. "
            "Move them, or choose another --out."
        )
    for name in ("tables", "figures"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for path in (*directory.glob("tables/*"), *directory.glob("figures/*")):
        if path.relative_to(directory).as_posix() in previous_files:
            path.unlink()
