"""Run a job or a sweep through Hydra, which gives each job to a launcher."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from osr_bench.config.composition import CONFIG_NAME, create_job, open_hydra
from osr_bench.errors import JobError, describe_error
from osr_bench.launch.signals import raise_if_interrupted
from osr_bench.storage.job_directory import RESULT_FILE, JobDirectory, read_plan
from osr_bench.storage.schemas import JobResult
from osr_bench.utils.console import log_to_console
from osr_bench.utils.scope import open_command_scope

log = logging.getLogger(__name__)

# Hydra's launchers, by the names of their classes.
JOBLIB_LAUNCHER = "JoblibLauncher"
PARALLEL_LAUNCHERS = (JOBLIB_LAUNCHER, "LocalLauncher")
LOCAL_LAUNCHERS = ("BasicLauncher", *PARALLEL_LAUNCHERS)


def run_hydra_app(
    overrides: Sequence[str], config_directory: str | Path | None, multirun: bool | None
) -> list[JobDirectory]:
    """Run the jobs of `overrides`, in Hydra's grammar, and return the finished ones' directories."""
    with open_command_scope(), open_hydra(config_directory) as hydra:
        if multirun is None:
            parsed = OverridesParser.create(hydra.config_loader).parse_overrides(list(overrides))
            multirun = any(override.is_sweep_override() for override in parsed)
        if multirun or hydra.get_mode(CONFIG_NAME, list(overrides)) == RunMode.MULTIRUN:
            directories = _run_sweep(hydra, [*overrides, "hydra.mode=MULTIRUN"])
        else:
            directories = [_run_single_job(hydra, list(overrides))]
    return [directory for directory in directories if directory.is_finished]


def _run_single_job(hydra: Hydra, overrides: list[str]) -> JobDirectory:
    outcomes: list[JobDirectory | Exception] = []

    def run_task(config: DictConfig) -> None:
        try:
            outcomes.append(_run_configured_job(config)[0])
        except Exception as error:  # If it reached Hydra, Hydra would print a message of its own.
            outcomes.append(error)

    hydra.run(CONFIG_NAME, run_task, overrides)
    if isinstance(outcome := outcomes[0], Exception):
        raise outcome
    return outcome


def _run_sweep(hydra: Hydra, overrides: list[str]) -> list[JobDirectory]:
    """`Hydra.multirun` does not expose its config, and a second composition would have another timestamp."""
    config = hydra.compose_config(CONFIG_NAME, overrides, RunMode.MULTIRUN)
    HydraConfig.instance().set_config(config)  # For ${hydra:...} interpolations.
    directory = Path(config.hydra.sweep.dir)
    context = HydraContext(hydra.config_loader, Callbacks(config))
    task_overrides: Any = OmegaConf.to_container(config.hydra.overrides.task)
    context.callbacks.on_multirun_start(config, config_name=CONFIG_NAME)
    Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=run_sweep_job, config=config
    ).sweep(task_overrides)
    context.callbacks.on_multirun_end(config, config_name=CONFIG_NAME)
    if planned_jobs := read_plan(directory):
        return [JobDirectory((directory / planned.directory).resolve()) for planned in planned_jobs]
    return [JobDirectory(file.parent.resolve()) for file in sorted(directory.rglob(RESULT_FILE))]


def run_sweep_job(config: DictConfig) -> float:
    """Run one job, possibly in a launcher's process. Return the value that a sweeper should maximize."""
    with log_to_console():
        try:
            directory, result = _run_configured_job(config)
        except Exception as error:
            description = describe_error(error)
            log.error(f"Job {Path(HydraConfig.get().runtime.output_dir).name} failed: {description}")
            raise JobError(description) from None
    return result.get_selection_value(directory.read_history())


def _run_configured_job(config: DictConfig) -> tuple[JobDirectory, JobResult]:
    from osr_bench.launch.launcher import launch_job

    settings = HydraConfig.get()
    directory = JobDirectory(Path(settings.runtime.output_dir).resolve())
    sweep_directory = Path(settings.sweep.dir).absolute() if settings.mode == RunMode.MULTIRUN else None
    is_parallel = bool(sweep_directory) and settings.launcher._target_.endswith(PARALLEL_LAUNCHERS)
    try:
        directory, result = launch_job(create_job(config), directory, sweep_directory, is_parallel)
    except Exception as error:
        raise_if_interrupted()
        if (cause := directory.record_error(description := describe_error(error))) != description:
            raise JobError(cause) from None
        raise
    raise_if_interrupted()
    _log_result(result, directory.path)
    return directory, result


def _log_result(result: JobResult, path: Path) -> None:
    def format_metric(value: float | None) -> str:
        return "(nothing to reject)" if value is None else f"{value:.4f}"

    ccrs = ", ".join(
        f"{name} {format_metric(result.sections[name].ccr_at_fpr['0.1'])}" for name in ("val", "test")
    )
    title = result.settings["approach"] + " (partial data)" * result.partial
    metrics = [f"test accuracy {format_metric(result.test.accuracy)}", f"CCR at FPR 0.1: {ccrs}"]
    if result.threshold and result.threshold.rule != "accuracy":
        metrics.append(f"test macro-F1 {format_metric(result.test.macro_f1)}")
    log.info(f"{title}: {'; '.join(metrics)}. In {path}")
    if overlap := result.describe_overlap():
        log.warning(overlap)
    if names := result.list_chance_metrics():
        log.warning(f"This job is at or below chance in test {' and '.join(names)}.")
    if any((counts := result.duplicates).values()):
        log.warning(
            f"{counts['val']:,} val and {counts['test']:,} test samples are duplicates across splits."
        )
