"""A table, independent of its file format."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from osr_bench.report.config import get_config
from osr_bench.report.jobs import Metric
from osr_bench.report.runs import DataSet
from osr_bench.report.settings import format_value, join_sentences
from osr_bench.storage.sections import Section

MISSING = "\N{EN DASH}"
MIN_DECIMALS, MAX_DECIMALS = 2, 4  # The range of the default.
METRIC_LABELS = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "auoscr": "AUOSCR",
    "fpr_at_95_tpr": "FPR@95",
    "oosa": "OOSA",
    "macro_f1": "Macro F1",
    "ccr_sum": "Sum",
}


@dataclass
class Cell:
    text: str
    value: Any = None  # Written to CSV, and the sort key on the page.
    extras: dict[str, float] = field(default_factory=dict)  # Additional CSV columns.
    detail: str = ""  # A suffix in a smaller font: a standard deviation, an interval or an epoch.
    is_best: bool = False
    is_metric: bool = False  # Whether its table formats `text` and `detail` from `value` and `extras`.
    has_sign: bool = False  # Whether positive numbers have a plus sign.

    @classmethod
    def from_metric(cls, value: float, has_sign: bool = False, **extras: float) -> "Cell":
        """`extras` may be `sd`, `low` with `high`, and `epoch`."""
        cell = cls("", value, extras, is_metric=True, has_sign=has_sign)
        cell.format_numbers(MAX_DECIMALS)
        return cell

    def format_numbers(self, decimals: int) -> None:
        def format_number(number: float) -> str:
            return f"{number:{'+' * self.has_sign}z.{decimals}f}".replace("-", "\N{MINUS SIGN}")

        self.text, self.detail, extras = format_number(self.value), "", self.extras
        if "sd" in extras:
            self.detail += f" ± {extras['sd']:.{decimals}f}"
        if "low" in extras:
            self.detail += f" [{format_number(extras['low'])}, {format_number(extras['high'])}]"
        if "epoch" in extras:
            self.detail += f" ({extras['epoch']})"

    @classmethod
    def from_value(cls, value: Any) -> "Cell":
        return cls(format_value(value), value)

    @classmethod
    def from_count(cls, count: int) -> "Cell":
        return cls(f"{count:,}" if count else MISSING, count)

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, int | float) and not isinstance(self.value, bool)


class Column(NamedTuple):
    name: str
    group: str = ""

    @classmethod
    def from_metric(cls, data: DataSet, section: Section, metric: Metric) -> "Column":
        if isinstance(metric, str):
            return cls(METRIC_LABELS[metric])
        return cls(data.format_fpr(section, metric), "CCR@FPR")

    @property
    def full_name(self) -> str:
        return f"{self.group} {self.name}".strip()

    @property
    def metric_name(self) -> str:
        return f"CCR@{self.name}" if self.group else self.name


@dataclass
class Table:
    name: str  # The stem of its files.
    title: str
    caption: str
    columns: list[Column]
    rows: list[list[Cell]]
    label_count: int = 1  # The number of leading columns that identify a row.
    chosen_rows: set[int] = field(default_factory=set)
    thesis_reference: str = ""  # Such as "Table A.5".
    decimals: int = MAX_DECIMALS  # Of its metrics, unless the configuration sets them. See `get_decimals`.

    def __post_init__(self) -> None:
        if (configured := get_config().decimals) is not None:
            self.decimals = configured
        for cell in (cell for row in self.rows for cell in row if cell.is_metric):
            cell.format_numbers(self.decimals)

    @property
    def is_numeric(self) -> list[bool]:
        """Whether each column contains only numbers, and is therefore right-aligned."""
        return [all(c.is_number or c.value is None for c in cells) for cells in zip(*self.rows, strict=True)]

    @property
    def full_caption(self) -> str:
        """The caption, with an explanation of the highlighting."""
        best = "The best values are bold." * any(cell.is_best for row in self.rows for cell in row)
        chosen = "The chosen settings are in italics." * bool(self.chosen_rows)
        return join_sentences(self.caption, best, chosen)

    def mark_best(self, column_count: int) -> "Table":
        """Mark the best cells in each of the first `column_count` columns after the labels."""
        for index in range(self.label_count, self.label_count + column_count):
            is_lower_better = self.columns[index].name == METRIC_LABELS["fpr_at_95_tpr"]
            mark_best([row[index] for row in self.rows], min if is_lower_better else max)
        return self


def get_group_spans(columns: Sequence[Column]) -> list[tuple[str, int]]:
    """Return each column group with its number of columns."""
    return [(group, len(list(members))) for group, members in groupby(column.group for column in columns)]


def get_decimals(data: DataSet, section: Section) -> int:
    """Return the fewest decimals that resolve one sample of `section`: 3 for 101 to 1,000 samples."""
    sample_count = data.result.counts[section.split]["known"] + data.get_unknown_count(section)
    return min(max(math.ceil(math.log10(max(sample_count, 1))), MIN_DECIMALS), MAX_DECIMALS)


def mark_best(cells: Sequence[Cell], select_best: Callable[[list[float]], float] = max) -> None:
    values = [round(cell.value, 12) for cell in cells if cell.is_number]
    best = select_best(values) if len(values) > 1 else None
    for cell in cells:
        cell.is_best = cell.is_number and round(cell.value, 12) == best


def create_cells(*values: Any) -> list[Cell]:
    return [Cell.from_value(value) for value in values]


def format_mean_std(values: Sequence[float] | np.ndarray) -> Cell:
    """Return the mean of `values`, with the sample standard deviation if there are several."""
    mean = math.fsum(values) / len(values)
    if math.isnan(mean):
        return Cell(MISSING)
    if len(values) == 1:
        return Cell.from_metric(mean)
    return Cell.from_metric(mean, sd=float(np.std(values, ddof=1)))
