"""The parser of delimited text files, with separator and header detection."""

import csv
import logging
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from osr_bench.errors import InputError, format_list
from osr_bench.protocols.readers.formats import check_supported_suffix

log = logging.getLogger(__name__)

MAX_CELL_LENGTH = 10_000_000
SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a file with a single column, a comma is part of the cell.
_HEAD_ROW_COUNT = 50

Row = tuple[int, list[str]]  # The number of its first line, and its cells.
RowPredicate = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Table:
    """The data rows of a file, by column."""

    path: Path
    separator: str
    header: list[str]  # Empty if the file has none.
    columns: list[list[str]]
    line_numbers: Sequence[int]
    multiline_rows: list[int]

    def get_row(self, index: int) -> list[str]:
        return [column[index] for column in self.columns]


def read_table(
    path: Path,
    is_header: RowPredicate,
    is_data: RowPredicate = lambda cells: False,
    separators: str = SEPARATORS,
) -> Table:
    """Parse a UTF-8 file, without its title rows and empty rows.

    Args:
        path: The file.
        is_header: Whether a row's cells are the header.
        is_data: Whether a row's cells are certainly a sample.
        separators: The candidates. A space separates only the last word of a line.

    Raises:
        InputError: If the file is unreadable, empty or malformed.
    """
    check_supported_suffix(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    try:
        heads = {separator: _read_head(path, separator) for separator in separators + _NO_SEPARATOR}
        separator = max(heads, key=lambda key: _rank_separator(key, heads[key], is_header, is_data))
        if not (head := [(number, _trim_cells(cells)) for number, cells in heads[separator]]):
            raise InputError(f"{path} is empty.")
        header = next((cells for _, cells in head if is_header(cells)), [])
        starts = (n for n, cells in head if (cells == header if header else cells[1:] or is_data(cells)))
        start = next(starts, head[0][0])
        if title_count := sum(number < start for number, _ in head):
            log.info(f"Skipping {title_count} title row(s) before line {start} of {path}.")
        width = len(header) or Counter(len(cells) for n, cells in head if n >= start).most_common(1)[0][0]
        table = _parse_with_quotes(
            lambda literal: _parse_rows(path, separator, literal, start, header, width)
        )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in the UTF-8 encoding.") from error
    if not table.line_numbers:
        raise InputError(f"{path} has a header but no rows.")
    if lines := [table.line_numbers[row] for row in table.multiline_rows]:
        log.info(f"{len(lines):,} row(s) of {path} have a quoted line break: line {format_list(lines, 5)}.")
    return table


def _parse_with_quotes(parse: Callable[[bool], Table]) -> Table:
    """Many TSV files are written without quoting. If each line is a complete row, quotes merge none."""
    try:
        table = parse(False)
    except InputError:
        with suppress(InputError):
            return parse(True)
        raise
    if table.multiline_rows and table.separator == "\t":
        with suppress(InputError):
            return parse(True)
    return table


def _parse_rows(
    path: Path, separator: str, literal: bool, start: int, header: list[str], width: int
) -> Table:
    """With `literal`, quotes are ordinary characters, and every line must have `width` cells."""
    if literal and separator not in ("\t", _NO_SEPARATOR):
        raise InputError(f"{path} needs CSV quoting.")
    values: list[str] = []  # One flat list: a list for each row would double the memory.
    line_numbers, multiline_rows, wide_lines, header_lines = array("q"), [], [], []
    for number, cells in _iterate_rows(path, separator, literal, strict=True):
        if number < start:
            continue
        if len(cells) != width:
            if any(cells[width:]) or (literal and len(cells) < width):
                wide_lines.append(number)
            cells = (cells + [""] * width)[:width]
        if cells == header or (header and number == start):  # Concatenated files repeat it.
            header_lines.append(number)
            continue
        if "\n" in "".join(cells):
            multiline_rows.append(len(line_numbers))
        values += cells
        line_numbers.append(number)
    if wide_lines:
        raise InputError(
            f"{path} has {width} column(s), but more cells in line {format_list(wide_lines, 5)}. "
            "Put double quotes around a cell that contains the separator."
        )
    if header_lines[1:]:
        log.info(f"Skipping the repeated header in line {format_list(header_lines[1:], 5)} of {path}.")
    columns = [values[index::width] for index in range(width)]
    return Table(path, separator, header, columns, line_numbers, multiline_rows)


def _iterate_rows(path: Path, separator: str, literal: bool, strict: bool) -> Iterator[Row]:
    """Yield the rows that are not empty, with stripped cells."""
    with path.open(encoding="utf-8-sig") as stream:
        if separator == " ":
            yield from ((n, line.strip().rsplit(None, 1)) for n, line in enumerate(stream, 1) if line.strip())
            return
        quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
        reader = csv.reader(
            stream, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting
        )
        number = 1
        try:
            for row in reader:
                if any(cells := list(map(str.strip, row))):
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {number}: the quotes or cells are not valid CSV ({error})."
            ) from None


def _read_head(path: Path, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):  # With another separator than the file's, a quote may never close.
        rows.extend(islice(_iterate_rows(path, separator, literal=False, strict=False), _HEAD_ROW_COUNT))
    return rows


def _rank_separator(
    separator: str, head: list[Row], is_header: RowPredicate, is_data: RowPredicate
) -> tuple[int, ...]:
    """Prefer the separator that gives the widest header, then the most data rows, then the most even rows."""
    if header := next((cells for _, cells in head if is_header(cells)), None):
        return len(header), separator == _NO_SEPARATOR
    rows = [cells for _, row in head if len(cells := _trim_cells(row)) > 1]
    data_count = sum(map(is_data, rows))
    even_count = max(Counter(map(len, rows)).values(), default=0) if separator != " " else 0
    return 0, data_count, even_count, even_count and separator != ","  # Commas are common within cells.


def _trim_cells(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
