"""The steps of the thesis's study. Each is one sweep in a directory of its own."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from osr_bench.config.composition import compose_config, create_job, list_job_overrides
from osr_bench.config.job import Job
from osr_bench.config.overrides import normalize_overrides
from osr_bench.config.settings import canonicalize_settings
from osr_bench.errors import InputError, format_list
from osr_bench.launch.hydra_app import LOCAL_LAUNCHERS, run_hydra_app
from osr_bench.storage.job_directory import RESULT_FILE, JobDirectory
from osr_bench.storage.json_files import read_json, write_json

STEP_FILE = "step.json"
RESERVED_KEYS = ("approach", "protocol", "sweep", "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.run.dir")
APPROACH_STEPS = {
    "softmax": "approach=softmax",
    "eos": "approach=eos",
    "openmax": "sweep=openmax",
    "evm": "sweep=evm",
    "proser": "sweep=proser",
}
OPTIMIZER_PROTOCOL = "2"
OPTIMIZER_EPOCH_FACTOR = 300 / 200  # As a multiple of the base network's.


@dataclass
class Step:
    directory: Path
    overrides: list[str]
    config_directory: Path | None

    @property
    def _sweep_overrides(self) -> list[str]:
        return [*self.overrides, f"hydra.sweep.dir={self.directory}"]

    @property
    def command(self) -> str:
        flags = [f"--config-dir={self.config_directory}"] if self.config_directory else []
        return shlex.join(["python", "-m", "osr_bench", "-m", *self._sweep_overrides, *flags])

    @property
    def job_count(self) -> int:
        return len(self.grid)

    @property
    def result_files(self) -> list[Path]:
        return sorted(self.directory.glob(f"*/{RESULT_FILE}"))

    @property
    def progress(self) -> str:
        return f"{self.directory.name}: {len(self.result_files)} of {self.job_count} jobs finished"

    @cached_property
    def first_job(self) -> Job:
        return create_job(self._first_config)

    def check_settings(self) -> None:
        """Call this before any step runs, or the steps without results would run with changed settings."""
        if not (self.result_files and (self.directory / STEP_FILE).exists()):
            return
        stored = read_json(self.directory / STEP_FILE)["settings"]
        old, new = map(canonicalize_settings, (stored, self._settings))
        if keys := [key for key in old | new if old.get(key) != new.get(key)]:
            changes = format_list(f"expected {key}={old.get(key)}, got {new.get(key)}" for key in keys)
            raise InputError(
                f"{self.directory} contains results with other settings: {changes}. Repeat the first "
                "command's settings, or choose another --out."
            )

    def check_data(self) -> None:
        """Only for a local launcher, because this machine may not mount a cluster's data."""
        if not self._first_config.hydra.launcher._target_.endswith(LOCAL_LAUNCHERS):
            return
        from osr_bench.pipeline.dataset import load_dataset

        dataset = load_dataset(self.first_job.config)
        for file in self.result_files[:1]:
            if JobDirectory(file.parent).read_result().data_fingerprint != dataset.fingerprint:
                raise InputError(f"{self.directory} contains results on other data. Choose another --out.")

    def run(self) -> None:
        """A finished step is skipped, so that it does not queue on a cluster again."""
        if len(self.result_files) == self.job_count and (self.directory / STEP_FILE).exists():
            return
        if not self.result_files:
            self.directory.mkdir(parents=True, exist_ok=True)
            write_json(self.directory / STEP_FILE, {"settings": self._settings})
        run_hydra_app(normalize_overrides(self._sweep_overrides), self.config_directory, multirun=True)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """The first job's, with the values of each setting that is swept."""
        swept = {}
        for column in zip(*self.grid, strict=True):
            if len(values := dict.fromkeys(override.partition("=")[2] for override in column)) > 1:
                swept[_get_key(column[0])] = ",".join(values)
        return self.first_job.settings | swept

    @cached_property
    def grid(self) -> list[list[str]]:
        """Each job's overrides, as the sweeper will generate them."""
        return list_job_overrides(self.overrides, self.config_directory)

    @cached_property
    def _first_config(self) -> DictConfig:
        return compose_config(self.grid[0], self.config_directory)


def plan_study(
    output_directory: Path, protocols: Sequence[str], overrides: list[str], config_directory: Path | None
) -> list[Step]:
    """The optimizers come last: they cost the most, and one of their runs continues the base network."""
    for override in overrides:
        if "=" not in override:
            raise InputError(f"Expected an option or KEY=VALUE, got {override!r}.")
        if _get_key(override) in RESERVED_KEYS:
            raise InputError(
                f"The study sets {_get_key(override)} itself. See --protocols, --out and --list."
            )
        if _get_key(override) == "trainer.max_epochs" and not override.partition("=")[2].isdigit():
            raise InputError(f"Expected one value, to which the optimizer runs are scaled, got {override}.")

    def create_step(protocol: str, name: str, choice: str, excluded: Sequence[str], *extra: str) -> Step:
        """Settings of other approaches are dropped, since several values would multiply the jobs."""
        bases = ",".join(override for override in overrides if _get_key(override) == "base")
        dropped = {other for other in APPROACH_STEPS if other != name and other not in bases} | {*excluded}
        kept = [item for item in overrides if not {_get_key(item), _get_key(item).split(".")[0]} & dropped]
        prefix = f"p{protocol}" if protocol.isdigit() else protocol
        return Step(
            output_directory / f"{prefix}_{name}",
            [choice, f"protocol={protocol}", *kept, *extra],
            config_directory,
        )

    steps = [
        create_step(protocol, name, choice, ["base"] if choice.startswith("approach") else [])
        for protocol in protocols
        for name, choice in APPROACH_STEPS.items()
    ]
    jobs = {step.first_job.config.protocol.name: step.first_job for step in steps}
    if OPTIMIZER_PROTOCOL in jobs:
        epochs = math.ceil(jobs[OPTIMIZER_PROTOCOL].config.trainer.max_epochs * OPTIMIZER_EPOCH_FACTOR)
        excluded, extra = ["base", "optimizer", "trainer.max_epochs"], f"trainer.max_epochs={epochs}"
        steps.append(create_step(OPTIMIZER_PROTOCOL, "optimizers", "sweep=optimizers", excluded, extra))
    return steps


def _get_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
