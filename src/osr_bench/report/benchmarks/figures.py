"""The published figures, in one form for all benchmarks. published/README.md credits them."""

import csv
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

FILE_NAMES = {"standard": "standard_osr", "ssb": "ssb", "openood": "openood_v15", "intent": "intents"}
METRIC_NAMES = {"oscr": "auoscr"}
SSB_SECTIONS = {"": "test", "easy": "test_by_source/easy", "medium+hard": "test_by_source/hard"}
# By a word in a row's source. The first match applies.
CITATIONS = {
    " issue ": "a user's run",
    "TEXTOIR": "TEXTOIR",
    "Adaptive-Decision-Boundary": "ADB's repository",
    "Vaze": "Vaze et al.",
    "sgvaze": "Vaze et al.",
    "Chen": "Chen et al.",
    "OpenAUC": "Wang et al.",
    "SpHOR": "SpHOR's paper",
    "OpenOOD": "OpenOOD",
}


class Measure(NamedTuple):
    """One metric on one data set: a column of a benchmark's table."""

    dataset: str
    ratio: float | None  # `protocol.known_ratio`.
    section: str
    metric: str


class Figure(NamedTuple):
    measure: Measure
    method: str
    citation: str
    value: float  # A percentage, like `std`.
    std: float | None
    is_user_run: bool


def read_rows(protocol: str) -> list[dict[str, str]]:
    path = files(__package__) / "published" / f"{FILE_NAMES[protocol]}.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@cache
def load_figures(protocol: str) -> list[Figure]:
    """Return the figures that were measured on the class splits of `protocol`."""
    figures = []
    for row in read_rows(protocol):
        citation = next((text for word, text in CITATIONS.items() if word in row["source"]), row["source"])
        for measure, method, column in _parse_row(protocol, row):
            std = row.get("std") or row.get(f"{column}_std")
            if row[column]:
                values = float(row[column]), float(std) if std else None
                figures.append(Figure(measure, method, citation, *values, row["verification"] == "user_run"))
    return figures


def _parse_row(protocol: str, row: dict[str, str]) -> Iterator[tuple[Measure, str, str]]:
    """Yield each measure of `row`, with the method and the column that has its value."""
    dataset = row["benchmark"].removeprefix(f"{protocol}_").removeprefix("stanford_")
    if protocol == "intent":
        for metric, column in (("macro_f1", "macro_f1"), ("oosa", "accuracy")):
            yield Measure(dataset, float(row["known_ratio"]), "test", metric), row["method"], column
    elif protocol == "openood":
        if row["architecture"].startswith("ResNet"):  # The benchmark's own networks.
            method = row["scorer"] if row["training"] == "CrossEntropy" else row["training"]
            yield Measure(dataset, None, "test", "accuracy"), method, "accuracy"
            for group in ("near", "far"):
                yield Measure(dataset, None, f"test_by_group/{group}", "auroc"), method, f"{group}_auroc"
    else:
        # Only ImageNet has no medium classes. Elsewhere, "hard" is a subset of the protocol's hard classes.
        sections = SSB_SECTIONS | ({"hard": "test_by_source/hard"} if dataset == "imagenet" else {})
        section = sections.get(row.get("difficulty", ""))
        has_other_splits = "Neal splits" in row["note"] or "seeded splits" in row["note"]
        if section and not has_other_splits:
            metric = METRIC_NAMES.get(row["metric"], row["metric"])
            yield Measure(dataset, None, section, metric), row["method"], "value"
