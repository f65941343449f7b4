"""A table as LaTeX floats that stay legible at a paper's width."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from osr_bench.report.config import get_config
from osr_bench.report.runs import UNRESOLVED
from osr_bench.report.tables.table import MISSING, Cell, Table, get_group_spans
from osr_bench.utils.text import collapse_whitespace

# A float cannot break across pages, and `longtable` does not work in two-column papers.
MAX_LINES = 48
WRAP_LENGTH, NARROW_WRAP_LENGTH = 45, 24  # Characters in a cell.
HEADING_WRAP_LENGTH = 11
# Widths are estimated in digits of `\small`. These limits scale a table to no less than about 80%.
MAX_WIDTH, MAX_NARROW_WIDTH = 135, 65
COLUMN_SEPARATION, DETAIL_SCALE = 2, 0.8
MAX_STACKED_ROWS = 16  # In a longer table, a second line for each row would fill the page.

ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Otherwise they extend the preceding `\\` or `!`.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "\N{MINUS SIGN}": "$-$",
        MISSING: "--",
        UNRESOLVED: r"$^\dagger$",
    }
)
# A Greek letter that has a math command and is not part of a Greek word. pdfLaTeX rejects the character.
GREEK_SYMBOL = re.compile(r"(?<![\u0370-\u03ff])[\u03b1-\u03be\u03c0\u03c1\u03c3-\u03c9](?![\u0370-\u03ff])")


def _format_greek_symbol(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].lower().replace("lamda", "lambda")
    return rf"$\{name}$"


def escape_text(text: str) -> str:
    """Escape special characters, and break the `--` ligature."""
    escaped = "-{}".join(part.translate(ESCAPES) for part in re.split("-(?=-)", collapse_whitespace(text)))
    return GREEK_SYMBOL.sub(_format_greek_symbol, escaped)


@dataclass(frozen=True)
class Layout:
    table: Table
    is_narrow: bool
    wraps_headings: bool = False
    stacks_details: bool = False  # Whether a standard deviation or an interval is below its value.

    def wrap_heading(self, text: str) -> list[str]:
        width = HEADING_WRAP_LENGTH if self.wraps_headings else WRAP_LENGTH
        return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]

    def wrap_cell(self, cell: Cell) -> list[str]:
        if (
            self.stacks_details
            and len(lines := self.wrap_heading(cell.text)) == 2
            and len(cell.text) <= NARROW_WRAP_LENGTH
        ):
            return lines  # The row has two lines in any case.
        return textwrap.wrap(cell.text, NARROW_WRAP_LENGTH if self.is_narrow else WRAP_LENGTH) or [""]

    def estimate_width(self, indices: Sequence[int]) -> float:
        def estimate_cell(cell: Cell) -> float:
            widths = max(map(len, self.wrap_cell(cell))), DETAIL_SCALE * len(cell.detail)
            return max(widths) if self.stacks_details else sum(widths)

        return sum(
            COLUMN_SEPARATION
            + max(
                *map(len, self.wrap_heading(self.table.columns[index].name)),
                *(estimate_cell(row[index]) for row in self.table.rows),
                0,
            )
            for index in indices
        )

    def can_fit(self, indices: Sequence[int]) -> bool:
        return self.estimate_width(indices) <= (MAX_NARROW_WIDTH if self.is_narrow else MAX_WIDTH)


def format_latex(table: Table) -> str:
    """Return floats for booktabs and graphicx. A large table is split into floats with one number."""
    paper_columns = get_config().columns
    layout, parts = _choose_layout(table, paper_columns == 1)
    line_count = sum(
        max(1 + layout.stacks_details, *(len(layout.wrap_cell(c)) for c in row)) for row in table.rows
    )
    row_parts = _split_evenly(range(len(table.rows)), -(-line_count // MAX_LINES))
    environment, position = ("table*", "tp") if paper_columns == 2 else ("table", "htbp")
    title, floats = escape_text(table.title), list[str]()
    for indices in parts:
        for rows in row_parts:
            caption = rf"\caption{{{title}. {escape_text(table.full_caption)}}}\label{{tab:{table.name}}}"
            if floats:
                caption = rf"\addtocounter{{table}}{{-1}}\caption[]{{{title} (continued).}}"
            lines = [
                rf"\begin{{{environment}}}[{position}]",
                r"\centering\small\setlength{\tabcolsep}{4.5pt}",
                caption,
                r"\medskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                *_format_tabular(layout, rows, indices),
                rf"\end{{{environment}}}",
            ]
            floats.append("\n".join(lines) + "\n")
    return "\n".join(floats)


def format_latex_document(names: Sequence[str]) -> str:
    """Return a document that includes the tables `names` from its own directory."""
    options = "[twocolumn]" * (get_config().columns is not None)
    packages = "\\usepackage{booktabs,graphicx}\n\\usepackage[margin=0.75in,columnsep=0.5in]{geometry}\n"
    inputs = "".join(f"\\input{{{name}}}\\clearpage\n" for name in names)
    return f"\\documentclass{options}{{article}}\n{packages}\\begin{{document}}\n{inputs}\\end{{document}}\n"


def _choose_layout(table: Table, is_narrow: bool) -> tuple[Layout, list[list[int]]]:
    """Return the plainest layout that needs the fewest floats, and the column indices of each float."""
    layouts = [Layout(table, is_narrow), Layout(table, is_narrow, wraps_headings=True)]
    if len(table.rows) <= MAX_STACKED_ROWS:
        layouts.append(Layout(table, is_narrow, wraps_headings=True, stacks_details=True))
    value_indices = range(table.label_count, len(table.columns))
    for count in range(1, max(len(value_indices), 1) + 1):
        parts = [[*range(table.label_count), *part] for part in _split_evenly(value_indices, count)]
        if layout := next((each for each in layouts if all(map(each.can_fit, parts))), None):
            return layout, parts
    # The labels alone are too wide, so splitting does not avoid scaling.
    return layouts[-1], [list(range(len(table.columns)))]


def _split_evenly(items: range, count: int) -> list[range]:
    count = max(1, min(count, len(items)))
    return [items[len(items) * part // count : len(items) * (part + 1) // count] for part in range(count)]


def _stack_lines(lines: Sequence[str], alignment: str, position: str) -> str:
    body = r"\\".join(lines)
    return (
        body
        if len(lines) == 1
        else rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"
    )


def _format_cell(layout: Layout, cell: Cell, alignment: str, is_chosen: bool) -> str:
    lines = list(map(escape_text, layout.wrap_cell(cell)))
    lines = [rf"\textbf{{{line}}}" for line in lines] if cell.is_best else lines
    detail = escape_text(cell.detail.replace("± ", "±"))
    if detail and layout.stacks_details:
        lines.append(rf"\raisebox{{2pt}}{{\scriptsize {detail}}}")
    elif detail:
        lines[-1] += rf"{{\scriptsize\ {detail}}}"
    text = _stack_lines(lines, alignment, "t")
    return rf"\textit{{{text}}}" if is_chosen else text


def _format_tabular(layout: Layout, rows: Sequence[int], indices: Sequence[int]) -> list[str]:
    def format_heading(text: str, alignment: str) -> str:
        return _stack_lines(list(map(escape_text, layout.wrap_heading(text))), alignment, "b")

    table, is_numeric = layout.table, layout.table.is_numeric
    columns = [table.columns[index] for index in indices]
    alignments = {index: "r" if is_numeric[index] else "l" for index in indices}
    lines = [rf"\begin{{tabular}}{{{''.join(alignments.values())}}}", r"\toprule"]
    if any(column.group for column in columns):
        headings, rules, start = [], "", 1
        for group, span in get_group_spans(columns):
            text = format_heading(group, "c") if span == 1 else escape_text(group)
            headings.append(rf"\multicolumn{{{span}}}{{c}}{{{text}}}")
            rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}" if group else ""
            start += span
        lines += [_format_row(headings), rules]
    names = [format_heading(table.columns[index].name, alignments[index]) for index in indices]
    lines += [_format_row(names), r"\midrule"]
    for row in rows:
        is_chosen = row in table.chosen_rows
        lines.append(
            _format_row([_format_cell(layout, table.rows[row][i], alignments[i], is_chosen) for i in indices])
        )
    return [*lines, r"\bottomrule", r"\end{tabular}}"]


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
