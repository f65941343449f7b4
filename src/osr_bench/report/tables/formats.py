"""A table as Markdown, CSV, a DataFrame or terminal text. Cell contents are escaped for each format."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from osr_bench.report.settings import format_value
from osr_bench.report.tables.table import Cell, Table, get_group_spans
from osr_bench.utils.text import collapse_whitespace, escape_csv_formula

MAX_TERMINAL_WIDTH = 110  # Characters.


def format_markdown(table: Table) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", collapse_whitespace(text))

    def format_cell(cell: Cell, is_chosen: bool) -> str:
        stars = "*" * (2 * cell.is_best + is_chosen) if cell.text else ""
        return f"{stars}{escape_text(cell.text)}{stars}{cell.detail}"

    rows = [[escape_text(column.full_name) for column in table.columns]]
    rows.append(["---:" if is_numeric else "---" for is_numeric in table.is_numeric])
    rows += [
        [format_cell(cell, index in table.chosen_rows) for cell in row]
        for index, row in enumerate(table.rows)
    ]
    body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"**{escape_text(table.title)}.** {escape_text(table.full_caption)}\n\n{body}"


def _list_columns(table: Table) -> list[tuple[str, list[Any]]]:
    """Return names and unrounded values, with one number per column, followed by `best` and `chosen`."""
    names = [column.full_name for column in table.columns]
    columns: list[tuple[str, list[Any]]] = []
    for name, cells in zip(names, zip(*table.rows, strict=True), strict=True):
        columns.append((name, [cell.value for cell in cells]))
        for extra in dict.fromkeys(extra for cell in cells for extra in cell.extras):
            columns.append((f"{name} {extra}", [cell.extras.get(extra) for cell in cells]))
    best = ["; ".join(names[index] for index, cell in enumerate(row) if cell.is_best) for row in table.rows]
    if any(best):
        columns.append(("best", best))
    if table.chosen_rows:
        columns.append(("chosen", ["yes" * (index in table.chosen_rows) for index in range(len(best))]))
    return columns


def create_frame(table: Table) -> pd.DataFrame:
    return pd.concat([pd.Series(values, name=name) for name, values in _list_columns(table)], axis=1)


def format_csv(table: Table) -> str:
    columns = [map(format_csv_value, (name, *values)) for name, values in _list_columns(table)]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(zip(*columns, strict=True))
    return stream.getvalue()


def format_csv_value(value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number else escape_csv_formula(collapse_whitespace(format_value(value)))


def format_terminal(table: Table, show_details: bool = True, show_groups: bool = False) -> str:
    """Return aligned columns. Without `show_groups`, a wide table continues in further blocks."""
    rows = [[column.name if show_groups else column.metric_name for column in table.columns]]
    rows += [[collapse_whitespace(c.text + c.detail * show_details) for c in row] for row in table.rows]
    widths = [max(map(len, texts)) for texts in zip(*rows, strict=True)]
    aligners = [str.rjust if is_numeric else str.ljust for is_numeric in table.is_numeric]

    def format_block(indices: Sequence[int]) -> str:
        return "\n".join("  ".join(aligners[i](row[i], widths[i]) for i in indices) for row in rows)

    if show_groups:
        headings, start = [], 0
        for group, span in get_group_spans(table.columns):
            width = sum(widths[start : start + span]) + 2 * (span - 1)
            widths[start] += max(0, len(group) - width)
            headings.append(group.center(width))
            start += span
        return "  ".join(headings).rstrip() + "\n" + format_block(range(len(widths)))
    labels = list(range(table.label_count))
    blocks = [labels.copy()]
    for index in range(table.label_count, len(widths)):
        if (
            blocks[-1] != labels
            and sum(widths[i] + 2 for i in blocks[-1]) + widths[index] > MAX_TERMINAL_WIDTH
        ):
            blocks.append(labels.copy())
        blocks[-1].append(index)
    return "\n\n".join(map(format_block, blocks))
