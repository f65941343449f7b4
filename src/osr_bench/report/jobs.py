"""Finished jobs with their metrics, and the jobs that a report excludes."""

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from osr_bench.config.settings import is_data_key
from osr_bench.errors import InputError, format_list
from osr_bench.metrics import THESIS_FPRS, Curve, oscr_curve
from osr_bench.report.frames import find_job_directories
from osr_bench.report.settings import Settings, freeze_settings, group_by
from osr_bench.storage.job_directory import ERROR_FILE, RESULT_FILE, SCORES_FILE, STARTED_FILE, JobDirectory
from osr_bench.storage.schemas import History, JobResult, SectionMetrics
from osr_bench.storage.sections import MAIN_SECTIONS, Section

VAL, TEST, TEST_NEGATIVE = (MAIN_SECTIONS[name] for name in ("val", "test", "test_negative"))
CURVE_COLUMNS = ("label", "score", "target")
SCALAR_METRICS = ("accuracy", "auroc", "auoscr", "fpr_at_95_tpr", "oosa", "macro_f1")
EXTRA_METRICS = ("fnr_at_95_tnr", "aupr_in", "aupr_out", "f1_known", "f1_unknown")  # Only in jobs.csv.

Metric = str | float  # One of SCALAR_METRICS, "ccr_sum", or an FPR for the CCR at that FPR.


def compute_nearest_ccr(rows: Mapping[str, np.ndarray], fprs: Sequence[float]) -> np.ndarray:
    """Return the CCR at the first point with the nearest FPR, or NaN if the curve starts above the FPR.

    This is the thesis's rule. Only the top score and the unknowns' scores can be such a point, and
    skipping the rest of the curve makes this fast enough for every job of a sweep.
    """
    score, target = rows["score"], rows["target"]
    unknown, correct = np.sort(score[target < 0]), np.sort(score[(target >= 0) & (rows["label"] == target)])
    thresholds = np.append(unknown, score.max())
    curve_fprs = ((len(unknown) - np.searchsorted(unknown, thresholds)) / len(unknown))[::-1]
    nearest = thresholds[::-1][[np.abs(curve_fprs - fpr).argmin() for fpr in fprs]]
    ccr = (len(correct) - np.searchsorted(correct, nearest)) / (len(score) - len(unknown))
    return np.where(curve_fprs[0] <= np.array(fprs), ccr, np.nan)


def find_thresholds(curve: Curve, fprs: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the lowest threshold whose FPR is at most each of `fprs`, or NaN if there is none."""
    points = np.searchsorted(curve.fpr.numpy(), fprs, side="right") - 1
    return np.concatenate([[np.nan], curve.thresholds.numpy()])[points]


@dataclass(eq=False)
class Job:
    """A finished job. Its scores are read lazily, because most jobs of a sweep do not need them."""

    directory: JobDirectory
    name: str  # A relative path, so it is the same in a copy of the directories.
    result: JobResult
    nearest: bool = False
    _metrics: dict[Section, dict[Metric, float]] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.result.settings

    @property
    def protocol_settings(self) -> Settings:
        return {key: value for key, value in self.settings.items() if is_data_key(key)}

    @property
    def data_key(self) -> str:
        """The fingerprint, and the split of `standard`, some of whose published splits are identical."""
        is_standard = self.settings["protocol"] == "standard"
        return self.result.data_fingerprint + f"-{self.settings.get('protocol.split')}" * is_standard

    @cached_property
    def history(self) -> History:
        return self.directory.read_history()

    @cached_property
    def with_default_rule(self) -> "Job":
        return Job(self.directory, self.name, self.result) if self.nearest else self

    def find_best_epoch(self, metric: str, max_epoch: float = math.inf) -> tuple[float, float]:
        """Return the maximum of `metric` up to `max_epoch`, and the first epoch with that value."""
        rows = [row for row in self.history if row["epoch"] <= max_epoch and row.get(metric) is not None]
        best = max(rows, key=lambda row: row[metric], default={metric: math.nan, "epoch": math.nan})
        return best[metric], best["epoch"]

    def read_rows(self, section: Section, *extra_columns: str) -> dict[str, np.ndarray]:
        """Return `CURVE_COLUMNS` and `extra_columns` for the samples of `section`."""
        columns = (*CURVE_COLUMNS, *extra_columns)
        sources = [entry.source for entry in self.result.classes]
        names = section.list_array_names(columns, sources)
        rows = section.select_rows(self.directory.read_arrays(SCORES_FILE, names), sources)
        return {column: rows[column] for column in columns}

    def compute_curve(self, section: Section) -> Curve:
        return oscr_curve(**self.read_rows(section))

    def compute_ccr(self, section: Section, fprs: Sequence[float]) -> np.ndarray:
        if self.nearest:
            return compute_nearest_ccr(self.read_rows(section), fprs)
        return self.compute_curve(section).ccr_at_fpr(fprs).numpy()

    def get_metrics(self, section: Section) -> dict[Metric, float]:
        """Return NaN for undefined metrics. As in the thesis, an undefined CCR adds 0 to `ccr_sum`."""
        if section not in self._metrics:
            stored = self.result.sections.get(section.name) or SectionMetrics()
            ccrs = {float(fpr): ccr for fpr, ccr in stored.ccr_at_fpr.items()}
            if stored.auroc is not None and (self.nearest or not ccrs.keys() >= set(THESIS_FPRS)):
                ccrs = dict(zip(THESIS_FPRS, self.compute_ccr(section, THESIS_FPRS), strict=True))
            values: dict[Metric, float | None] = {
                m: getattr(stored, m) for m in (*SCALAR_METRICS, *EXTRA_METRICS)
            }
            values |= {fpr: ccrs.get(fpr) for fpr in THESIS_FPRS}
            metrics = {name: math.nan if value is None else float(value) for name, value in values.items()}
            total = sum(metrics[fpr] for fpr in THESIS_FPRS if not math.isnan(metrics[fpr]))
            self._metrics[section] = metrics | {"ccr_sum": math.nan if stored.auroc is None else total}
        return self._metrics[section]


@dataclass(frozen=True)
class ExcludedJob:
    """A job that is in no table of results."""

    name: str
    state: str  # failed, unfinished, not started, unreadable, finished elsewhere, or repeated.
    detail: str = ""
    settings: Settings = field(default_factory=dict)


def load_jobs(roots: Sequence[Path], nearest: bool = False) -> tuple[list[Job], list[ExcludedJob]]:
    """Return the distinct finished jobs below `roots`, and all others. Of duplicates, the first is kept."""
    directories = find_job_directories(roots)
    common = Path(os.path.commonpath([root.resolve() for root in roots]))
    entries: list[Job | ExcludedJob] = []
    for directory, planned_settings in directories.items():
        path = directory.path
        name = path.name if path == common else Path(os.path.relpath(path, common)).as_posix()
        try:
            entries.append(_read_job(directory, name, planned_settings, nearest))
        except InputError as error:
            entries.append(ExcludedJob(name, "unreadable", str(error).replace(f"{path}{os.sep}", "")))
    _align_settings([job for job in entries if isinstance(job, Job)])
    jobs: dict[tuple, Job] = {}
    excluded = []
    for job in entries:
        if isinstance(job, ExcludedJob):
            excluded.append(job)
            continue
        first = jobs.setdefault((job.result.data_fingerprint, freeze_settings(job.settings)), job)
        if first is not job:
            is_equal = all(first.result.sections[name] == job.result.sections[name] for name in MAIN_SECTIONS)
            detail = f"Repeats {first.name}" + ("." if is_equal else ", with different metrics.")
            excluded.append(ExcludedJob(job.name, "repeated", detail, job.settings))
    if not jobs:
        states = format_list((f"{job.name} ({job.state}) {job.detail}".strip() for job in excluded), limit=3)
        cause = f": {states}" if excluded else f". A finished job has a {RESULT_FILE}."
        raise InputError(f"There is no finished job in {format_list(roots)}{cause}")
    if nearest:  # Every job's scores are needed, and threads overlap the disk reads.
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda job: job.get_metrics(VAL), jobs.values()))
    finished_names = {freeze_settings(job.settings): job.name for job in jobs.values()}
    for index, attempt in enumerate(excluded):
        if attempt.state != "repeated" and (other := finished_names.get(freeze_settings(attempt.settings))):
            detail = f"{attempt.state.capitalize()}; the same settings finished in {other}. {attempt.detail}"
            excluded[index] = ExcludedJob(
                attempt.name, "finished elsewhere", detail.strip(), attempt.settings
            )
    return list(jobs.values()), excluded


def _read_job(directory: JobDirectory, name: str, planned: Settings, nearest: bool) -> Job | ExcludedJob:
    if directory.is_finished:
        return Job(directory, name, directory.read_result(), nearest)
    is_started = directory.has_file(STARTED_FILE)
    settings = directory.read_started_settings() if is_started else planned
    if directory.has_file(ERROR_FILE):
        message = (directory.path / ERROR_FILE).read_text(encoding="utf-8", errors="replace")
        return ExcludedJob(name, "failed", message.partition("\n")[0], settings)
    return ExcludedJob(name, "unfinished" if is_started else "not started", settings=settings)


def _align_settings(jobs: Sequence[Job]) -> None:
    """Modify the settings so that they differ if and only if the data or the pretrained weights do."""
    for first, *others in group_by(jobs, lambda j: (j.data_key, j.settings["protocol"])).values():
        # Equal fingerprints imply equivalent protocol settings, in any spelling.
        for job in others:
            if job.protocol_settings != first.protocol_settings:
                rest = {key: value for key, value in job.settings.items() if not is_data_key(key)}
                job.result.settings = {**rest, **first.protocol_settings}
    # One model name on a hub may resolve to different weights in different stores.
    for group in group_by(jobs, lambda job: job.settings.get("model.architecture")).values():
        checksums = {job: checksum for job in group if (checksum := job.result.pretrained_checksum)}
        if len(set(checksums.values())) > 1:
            for job, checksum in checksums.items():
                job.result.settings.setdefault("model.checksum", checksum[-12:])
