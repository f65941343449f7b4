"""Finding job directories, and reading their results as a DataFrame."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from osr_bench.errors import InputError, format_list
from osr_bench.storage.job_directory import (
    ERROR_FILE,
    PLAN_FILE,
    RESULT_FILE,
    STARTED_FILE,
    JobDirectory,
    read_plan,
)
from osr_bench.utils.mappings import flatten_mapping

PROVENANCE_COLUMNS = ("data_fingerprint", "partial", "pretrained")


def create_results_frame(directories: Sequence[JobDirectory]) -> pd.DataFrame:
    """Return one row for each job and section, as `osr_bench.load_results` documents it."""
    labels, settings, metrics, provenance = [], [], [], []
    for directory in directories:
        result = directory.read_result()
        for section, values in (result.sections | result.group_means).items():
            labels.append((str(directory.path), section))
            settings.append(result.settings)
            metrics.append(flatten_mapping(values.model_dump(), "/"))
            provenance.append([getattr(result, name) for name in PROVENANCE_COLUMNS])
    parts = [
        pd.DataFrame(labels, columns=["directory", "section"], dtype=object),
        pd.DataFrame(settings),
        pd.DataFrame(metrics, dtype=float),
        pd.DataFrame(provenance, columns=PROVENANCE_COLUMNS),
    ]
    return pd.concat(parts, axis=1)


def find_finished_jobs(roots: Sequence[Path]) -> list[JobDirectory]:
    """Return the finished jobs at any depth, in natural order. Raises `InputError` if there is none."""
    paths = [path for path, files in walk_directories(roots) if RESULT_FILE in files]
    if not paths:
        raise InputError(
            f"There is no finished job in {format_list(roots)}. A finished job has a {RESULT_FILE}."
        )
    return [JobDirectory(path) for path in sorted(paths, key=get_natural_sort_key)]


def find_job_directories(roots: Sequence[Path]) -> dict[JobDirectory, dict[str, Any]]:
    """Return the jobs in any state, in natural order, with their settings in a sweep's plan, if any."""
    planned: dict[Path, dict[str, Any]] = {}
    for path, files in walk_directories(roots):
        if {STARTED_FILE, RESULT_FILE, ERROR_FILE}.intersection(files):
            planned.setdefault(path, {})
        if PLAN_FILE in files:
            planned |= {path / job.directory: job.settings for job in read_plan(path)}
    return {JobDirectory(path): planned[path] for path in sorted(planned, key=get_natural_sort_key)}


def walk_directories(roots: Sequence[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory with its file names. Links are followed, and no directory is visited twice."""
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a directory. Name the directory of a sweep or of a job.")
    visited = set()
    for root in roots:
        for directory, children, files in os.walk(root.resolve(), followlinks=True):
            real_path = os.path.realpath(directory)
            children[:] = [] if real_path in visited else sorted(children)
            if real_path not in visited:
                visited.add(real_path)
                yield Path(directory), files


def get_natural_sort_key(path: Path) -> list[tuple[float, str]]:
    """Return a key that sorts job 2 before job 10."""
    return [(len(part) if part.isdigit() else float("inf"), part) for part in path.parts]
