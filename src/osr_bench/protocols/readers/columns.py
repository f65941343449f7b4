"""Detection of the content, label and split columns of a table."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from osr_bench.errors import InputError, format_list
from osr_bench.protocols.readers.delimited import SEPARATORS, Table, read_table
from osr_bench.protocols.readers.directories import is_image
from osr_bench.protocols.samples import normalize_unicode
from osr_bench.protocols.split_names import SPLIT_WORDS, find_split_word

_HEADINGS = {
    "text": ("text", "sentence", "query", "utterance"),
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "classname", "category", "intent", "target"),
    "split": ("split", "set", "subset", "partition"),
}


class ColumnValues(NamedTuple):
    contents: list[str]
    labels: list[str]  # Empty strings if the file has no labels.
    split_names: list[str]  # An empty list if the file has no split column.
    split_heading: str


@dataclass(frozen=True)
class ColumnReader:
    """Reads the columns of a list of texts or of image paths.

    Args:
        content: What the first column of interest holds.
        headings: The user's own headings, by kind of column. Without any, messages name no setting.
        reads_labels: If false, the label and split columns are not examined, and a header is required.
        reads_splits: If false, the split column is not examined.
    """

    content: Literal["text", "path"]
    headings: Mapping[str, str | None] = field(default_factory=dict)
    reads_labels: bool = True
    reads_splits: bool = True

    def read_columns(self, path: Path, requires_labels: bool = True) -> ColumnValues:
        """Return the columns of the file. Unless `requires_labels`, it may have no label at all."""

        table = self._read_table(path, requires_labels and self.reads_labels)
        if self.reads_labels and self._is_label_row(table):
            table = self._read_table(path, requires_label_heading=True)
        indices = self._find_columns(table, requires_labels) if table.header else self._assume_columns(table)
        if not requires_labels and "label" in indices and not any(table.columns[indices["label"]]):
            del indices["label"]
        for kind, index in indices.items():
            if not all(column := table.columns[index]):
                lines = (number for number, cell in zip(table.line_numbers, column, strict=True) if not cell)
                raise InputError(
                    f"{path} has no {kind} in line {format_list(lines, 5)}. Fill it in, or delete the row."
                )
        if "label" in indices:
            _check_merged_rows(table, indices["label"])
        return ColumnValues(
            table.columns[indices[self.content]],
            table.columns[indices["label"]] if "label" in indices else [""] * len(table.line_numbers),
            table.columns[indices["split"]] if "split" in indices else [],
            (table.header or ["1", "2", "3"])[indices.get("split", 0)],
        )

    def _read_table(self, path: Path, requires_label_heading: bool) -> Table:
        kinds = [self.content, "label"][: 1 + requires_label_heading]

        def is_header(cells: list[str]) -> bool:
            return not self._is_path(cells[0]) and all(self._match_headings(kind, cells) for kind in kinds)

        separators = SEPARATORS + " " * (self.content == "path")
        return read_table(path, is_header, lambda cells: self._is_path(cells[0]), separators)

    def _is_label_row(self, table: Table) -> bool:
        """Whether the presumed header is a sample whose label, such as `query`, is also a heading."""
        return self._match_headings(self.content, table.header) == [1] and table.header[1] in table.columns[1]

    def _is_path(self, cell: str) -> bool:
        return self.content == "path" and is_image(cell)

    def _match_headings(self, kind: str, cells: list[str]) -> list[int]:
        heading = self.headings.get(kind)
        accepted = [_normalize_heading(heading)] if heading else _HEADINGS[kind]
        return [index for index, cell in enumerate(cells) if _normalize_heading(cell) in accepted]

    def _find_columns(self, table: Table, is_main_file: bool) -> dict[str, int]:
        indices: dict[str, int] = {}
        kinds = [self.content, "label", "split"][: 1 + self.reads_labels * (1 + self.reads_splits)]
        for kind in kinds:
            matches = self._match_headings(kind, table.header)
            if not matches and is_main_file and (heading := self.headings.get(kind)):
                raise InputError(
                    f"{table.path} has no column {heading}; its columns are {format_list(table.header)}."
                )
            if not matches and kind == "split":
                others = sorted(set(range(len(table.header))) - set(indices.values()))
                matches = [index for index in others if _suggests_splits(table, index)]
            if len(matches) > 1:
                raise InputError(
                    f"{table.path} has several columns for the {kind}: "
                    f"{format_list(table.header[index] for index in matches)}. Rename all but one"
                    + (f", or select one with protocol.{kind}_column." if self.headings else ".")
                )
            if matches:
                indices[kind] = matches[0]
        return indices

    def _assume_columns(self, table: Table) -> dict[str, int]:
        """A first row whose label never recurs is more likely a header in other words than a sample."""
        first_row, columns = table.get_row(0), table.columns
        is_sample = self._is_path(first_row[0]) or (
            len(columns) > 1 and columns[1].count(first_row[1]) > 1 and not _contains_identifiers(table)
        )
        if is_sample and len(columns) <= 3 and not any(self.headings.values()):
            if len(columns) == 1 and self.reads_labels:
                columns.append([""] * len(table.line_numbers))
            kinds = [self.content, "label", "split"][: 1 + self.reads_labels * (1 + self.reads_splits)]
            return dict(zip(kinds, range(len(columns)), strict=False))
        kinds = [self.content, "label"][: 1 + self.reads_labels]
        settings = " and ".join(f"protocol.{kind}_column" for kind in kinds)
        raise InputError(
            f"{table.path} has no header with {' and '.join(self.headings.get(k) or k for k in kinds)}, and "
            f"line {table.line_numbers[0]} ({format_list((repr(cell[:40]) for cell in first_row), 6)}) is "
            f"not clearly a {self.content}, a label and perhaps a split. Add such a header"
            + (f", or set {settings}." if self.headings else ".")
        )


def _contains_identifiers(table: Table) -> bool:
    """Whether the first column has single words with a digit, as ids do and texts do not."""
    return all(" " not in cell and any(map(str.isdigit, cell)) for cell in table.columns[0])


def _suggests_splits(table: Table, index: int) -> bool:
    """Whether the column mostly holds split names, or is a flag with a heading such as `is_valid`."""
    counts = Counter(table.columns[index])
    if len(counts) > 20:
        return False
    named_count = sum(count for value, count in counts.items() if find_split_word(value) in SPLIT_WORDS)
    is_flag = len(counts) == 2 and find_split_word(table.header[index]) is not None
    return is_flag or 2 * named_count > counts.total() - counts[""]


def _check_merged_rows(table: Table, label_index: int) -> None:
    """Reject a quoted cell whose every line is a row with one of the file's labels."""
    labels = set(table.columns[label_index]) if table.multiline_rows else set()
    for row in table.multiline_rows:
        lines = [line.split(table.separator) for line in table.separator.join(table.get_row(row)).split("\n")]
        if all(len(cells) == len(table.columns) and cells[label_index].strip() in labels for cells in lines):
            raise InputError(
                f"{table.path}, line {table.line_numbers[row]}: a double quote merges {len(lines)} lines "
                'that each look like a row. Quote each cell that contains one, and double it: "say ""no""".'
            )


def _normalize_heading(heading: str) -> str:
    return "".join(filter(str.isalnum, normalize_unicode(heading).casefold()))
