"""The files of a job and of a sweep, for the pipeline that writes them and the reports that read them."""

import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from osr_bench.config.settings import canonicalize_settings
from osr_bench.errors import InputError, record_first_error
from osr_bench.storage.json_files import read_json, read_model, write_json
from osr_bench.storage.schemas import JobOrigin, JobResult, PlannedJob, SweepPlan

PLAN_FILE = "sweep.json"  # In a sweep's directory: every job that it is to run.
STARTED_FILE = "job.json"
CONFIG_FILE = "config.yaml"
HISTORY_FILE = "history.json"
SCORES_FILE = "scores.npz"
FEATURES_FILE = "features.npz"
ORIGIN_FILE = "origin.json"
ERROR_FILE = "error.txt"
RESULT_FILE = "result.json"  # Written last: a job without it did not finish.


@dataclass(frozen=True)
class JobDirectory:
    """One job's output directory. Each `read_` method migrates its file, and then validates it."""

    path: Path

    def has_file(self, name: str) -> bool:
        return (self.path / name).exists()

    @property
    def is_finished(self) -> bool:
        return self.has_file(RESULT_FILE)

    def read_result(self) -> JobResult:
        return read_model(self.path / RESULT_FILE, JobResult)

    def read_origin(self) -> JobOrigin:
        return read_model(self.path / ORIGIN_FILE, JobOrigin)

    def read_started_settings(self) -> dict[str, Any]:
        return read_json(self.path / STARTED_FILE)["settings"]

    def read_history(self) -> list[dict[str, Any]]:
        """Return the epochs' metrics, or none if the job's approach trains no network."""
        return read_json(self.path / HISTORY_FILE)["epochs"] if self.has_file(HISTORY_FILE) else []

    def read_arrays(self, file_name: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return arrays of `SCORES_FILE` or `FEATURES_FILE`. Raises `InputError` if one is unreadable."""
        try:
            with np.load(self.path / file_name) as archive:
                return {name: archive[name] for name in names}
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{self.path / file_name} cannot be read ({error}). Copy the whole job directory, or run the "
                "job again."
            ) from error

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Raise `InputError` if the directory contains a result with other settings."""
        stored = canonicalize_settings(self.read_result().settings) if self.is_finished else settings
        if keys := [key for key in {**stored, **settings} if stored.get(key, ...) != settings.get(key, ...)]:
            old, new = (" ".join(f"{key}={side.get(key)}" for key in keys[:5]) for side in (stored, settings))
            raise InputError(
                f"{self.path} contains a result with other settings: expected {old}, got {new}. "
                "Choose another output directory."
            )

    def mark_started(self, settings: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        """Write the settings and the config, so that a report can list the job even if it never finishes."""
        self.check_settings(settings)
        if not self.is_finished:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / ERROR_FILE).unlink(missing_ok=True)
            write_json(self.path / STARTED_FILE, {"settings": settings})
            text = yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
            (self.path / CONFIG_FILE).write_text(text, encoding="utf-8")

    def record_error(self, description: str) -> str:
        """Write `ERROR_FILE`, and return the first error that any of the job's ranks has written."""
        if not self.has_file(STARTED_FILE):
            with suppress(OSError):
                self.path.rmdir()
        elif not self.is_finished:
            return record_first_error(self.path / ERROR_FILE, description)
        return description


def read_plan(sweep_directory: Path) -> list[PlannedJob]:
    """Return a sweep's jobs. A sweeper that chooses its jobs one by one writes no plan."""
    file = sweep_directory / PLAN_FILE
    return read_model(file, SweepPlan).jobs if file.exists() else []
