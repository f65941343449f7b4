"""The interface through which a job logs, and its CSV implementation."""

import csv
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from osr_bench.storage.schemas import History, JobResult
from osr_bench.storage.sections import MAIN_SECTIONS
from osr_bench.utils.mappings import flatten_mapping

if TYPE_CHECKING:
    from osr_bench.metrics import Curve

CSV_FILE = "metrics.csv"


class Tracker:
    """Discards every row. A subclass overrides `write_row`."""

    approach = ""
    job_reference: str | None = None  # The job's directory.
    run_reference: str | None = None  # The URL or id of the job's W&B run.

    def __init__(self) -> None:
        self.logged_epochs = Counter[str]()

    def log_epochs(self, history: History, name: str) -> None:
        """Log the rows that are new. If `name` is not the approach's, they go under `base/`."""
        for row in history[self.logged_epochs[name] :]:
            self.write_row(
                {("" if name == self.approach else "base/") + key: value for key, value in row.items()}
            )
            self.logged_epochs[name] += 1

    def log_result(self, result: JobResult, curves: Mapping[str, "Curve"]) -> None:
        self.write_row(flatten_metrics(result))

    def write_row(self, row: Mapping[str, Any]) -> None:
        pass


class CsvTracker(Tracker):
    """One row for each epoch, then one for the result."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file
        self.rows: list[Mapping[str, Any]] = []

    def write_row(self, row: Mapping[str, Any]) -> None:
        self.rows.append(row)
        with self.file.open("w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(stream, list(dict.fromkeys(name for row in self.rows for name in row)))
            writer.writeheader()
            writer.writerows(self.rows)


def flatten_metrics(result: JobResult) -> dict[str, Any]:
    return flatten_mapping({name: result.sections[name].model_dump() for name in MAIN_SECTIONS}, "/")
