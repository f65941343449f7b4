"""One W&B run for each job: its epochs, its result and its OSCR curves."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import wandb
from filelock import FileLock

from osr_bench.storage.job_directory import read_plan
from osr_bench.storage.schemas import History, JobResult
from osr_bench.tracking.tracker import Tracker, flatten_metrics
from osr_bench.tracking.wandb_client import Client, warn_once

if TYPE_CHECKING:
    from osr_bench.metrics import Curve

OBJECTIVE = "val/ccr_sum"
SELECTION = "val/selection"
EPOCH_AXES = {"train/*": "epoch", "val/*": "epoch", "bias": "epoch", "base/*": "base/epoch"}
CHART_TITLES = {
    "val": "OSCR on validation, against negatives",
    "test": "OSCR on test, against unknowns",
    "test_negative": "OSCR on test, against negatives",
}
CHART_AXIS = "log10 FPR"  # W&B's line chart has no log axis.
LOG_FPRS = np.linspace(-4, 0, 81).round(2)


class WandbTracker(Tracker):
    """After a failure, it logs nothing more."""

    def __init__(self, run: wandb.Run, resume_file: Path | None, epochs: Mapping[str, int]) -> None:
        super().__init__()
        self.run, self.resume_file, self.has_failed = run, resume_file, False
        self.run_reference = run.id if run.offline else run.url
        self.logged_epochs.update(epochs)
        self.step = sum(self.logged_epochs.values())  # Continues across attempts, also offline.
        self.own_epochs: Sequence[Mapping[str, Any]] = []
        for metrics, axis in EPOCH_AXES.items():
            run.define_metric(metrics, step_metric=axis, step_sync=False)
        self._write_resume_file()

    def log_epochs(self, history: History, name: str) -> None:
        self.own_epochs = history if name == self.approach else self.own_epochs
        if not self.has_failed:
            with self._catch_errors():
                super().log_epochs(history, name)
            self._write_resume_file()

    def write_row(self, row: Mapping[str, Any]) -> None:
        self.run.log(_drop_undefined(row), step=self.step, commit=True)
        self.step += 1

    def log_result(self, result: JobResult, curves: Mapping[str, "Curve"]) -> None:
        if self.has_failed:
            return
        with self._catch_errors():
            provenance = result.model_dump(include={"partial", "pretrained", "data_fingerprint"})
            if network := result.network:
                trained_by = network.trained_by["wandb_run"]
                provenance |= {"network": network.key, "trained_by": trained_by}
                if trained_by not in (None, self.run_reference):
                    self.run.notes = f"The network was trained by the run {trained_by}"
            self.run.config.update(provenance, allow_val_change=True)
            values = {
                OBJECTIVE: result.val.ccr_sum,
                SELECTION: result.get_selection_value(self.own_epochs),
            }
            self.write_row(values | self._create_charts(curves))
            # By default, the summary would mix the last epoch's metrics with the best epoch's.
            best = (
                self.own_epochs[network.best_epoch - 1]
                if network and network.best_epoch and self.own_epochs
                else {}
            )
            self.run.summary.update(_drop_undefined({**best, **flatten_metrics(result)}))

    def _create_charts(self, curves: Mapping[str, "Curve"]) -> dict[str, Any]:
        fprs = (10**LOG_FPRS).tolist()
        ccrs = {name: curve.ccr_at_fpr(fprs).tolist() for name, curve in curves.items() if curve.unknown[-1]}
        rows = np.column_stack([LOG_FPRS, *ccrs.values()]).tolist()
        table = wandb.Table([CHART_AXIS, *ccrs], rows)
        # An unbound table would also become an artifact, which is staged outside the job's directory.
        table.bind_to_run(self.run, "oscr", self.step)
        return {
            f"oscr/{name}": wandb.plot.line(table, CHART_AXIS, name, title=CHART_TITLES[name])
            for name in ccrs
        }

    def _write_resume_file(self) -> None:
        if self.resume_file:
            state = {"id": self.run.id, "epochs": self.logged_epochs, "online": not self.run.offline}
            with suppress(OSError):
                self.resume_file.write_text(json.dumps(state), encoding="utf-8")

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.has_failed = True
            warn_once(error, "The run is incomplete.")


@contextmanager
def open_wandb_tracker(
    logger: Mapping[str, Any], settings: Mapping[str, Any], directory: Path, group: str, resume_file: Path
) -> Iterator[Tracker]:
    with _try_lock_file(resume_file) as locked_file:
        run, tracker = None, Tracker()
        try:
            client = Client(logger, directory, group, resume_file.parent)
            # An agent's trial has its own run, and never resumes another.
            previous = {} if client.sweep_id else _read_resume_file(locked_file)
            if run := client.start_run(format_run_name(settings, directory), settings, previous):
                epochs = previous["epochs"] if run.id == previous.get("id") else {}
                tracker = WandbTracker(run, None if client.sweep_id else locked_file, epochs)
        except Exception as error:
            warn_once(error, "Jobs run without it.")
        exit_code = 1
        try:
            yield tracker
            exit_code = 0
            if locked_file:
                locked_file.unlink(missing_ok=True)
        finally:
            if run:
                client.finish_run(run, exit_code, is_quiet=getattr(tracker, "has_failed", True))


def format_run_name(settings: Mapping[str, Any], directory: Path) -> str:
    """Join the protocol, the approach, and the settings that vary in the sweep, or else the first three."""
    protocol, approach = str(settings["protocol"]), settings["approach"]
    planned = [job.settings for job in read_plan(directory.parent)]
    peers = [peer for peer in planned if (peer["protocol"], peer["approach"]) == (protocol, approach)]
    varied = [key for key in settings if any(peer.get(key) != settings[key] for peer in peers)]
    keys = varied or [key for key in settings if key.startswith(f"{approach}.")][:3]
    parts = [f"p{protocol}" if protocol.isdigit() else protocol, approach]
    if settings.get("base", "softmax") != "softmax":
        parts += ["on", settings["base"]]
    details = (f"{key.removeprefix(f'{approach}.')}={settings[key]}" for key in keys if key != "base")
    return " ".join([*parts, *details])


@contextmanager
def _try_lock_file(file: Path) -> Iterator[Path | None]:
    """Yield `file` while holding its lock, or None if an identical job that is running holds the lock."""
    lock = FileLock(file.with_suffix(".lock"), timeout=0)
    with suppress(OSError):  # Includes a lock timeout and a read-only store.
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield file if lock.is_locked else None
    finally:
        lock.release()


def _read_resume_file(file: Path | None) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes()) if file else {}
    return {}


def _drop_undefined(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metrics.items() if value is not None}
