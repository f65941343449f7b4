"""A grid sweep: check every job, write the plan, launch, and summarize the failures."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import open_dict

from osr_bench.config.composition import create_job, expand_sweep
from osr_bench.config.job import Job
from osr_bench.errors import InputError, describe_error, format_list
from osr_bench.launch.config_loader import SweepConfigLoader
from osr_bench.launch.devices import count_devices, count_visible_gpus, require_one_node
from osr_bench.launch.external import count_external_ranks
from osr_bench.launch.hydra_app import JOBLIB_LAUNCHER, LOCAL_LAUNCHERS
from osr_bench.storage.job_directory import PLAN_FILE, JobDirectory
from osr_bench.storage.json_files import write_json
from osr_bench.utils.processes import exit_with_parent, get_core_count

log = logging.getLogger(__name__)


def run_sweep(sweeper: BasicSweeper, arguments: list[str]) -> list[Sequence[JobReturn]]:
    assert sweeper.config is not None and sweeper.hydra_context is not None and sweeper.launcher is not None
    if count_external_ranks() > 1:
        raise InputError(
            "A sweep cannot run under torchrun or srun, where every process would run all of it. Start one "
            "job that way, or start the sweep by itself with trainer.devices or hydra/launcher=slurm."
        )
    loader: Any = SweepConfigLoader(sweeper.hydra_context.config_loader)
    sweeper.hydra_context.config_loader = loader  # The launcher composes each job again.
    settings = sweeper.config.hydra
    stored_overrides = [f"{key}={values}" for key, values in sweeper.params.items()]
    grid = expand_sweep(stored_overrides + arguments, loader)

    jobs: dict[str, Job] = {}
    for overrides in list(grid):
        config = loader.load_sweep_config(sweeper.config, overrides)
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = len(jobs)
        job = create_job(config)
        if job.inapplicable_reason and len(grid) > 1:
            log.info(f"Skipped: {job.inapplicable_reason}")
            grid.remove(overrides)
        else:
            jobs[str(config.hydra.sweep.subdir)] = job
    if len(jobs) < len(grid):
        raise InputError("hydra.sweep.subdir gives several jobs the same directory.")

    directory = Path(settings.sweep.dir).absolute()
    _check_jobs(jobs, directory, is_local=settings.launcher._target_.endswith(LOCAL_LAUNCHERS))
    directory.mkdir(parents=True, exist_ok=True)
    write_plan(directory, jobs)
    if settings.launcher._target_.endswith(JOBLIB_LAUNCHER):
        _prepare_joblib(vars(sweeper.launcher)["joblib"], list(jobs.values()))
    try:
        batch_size = sweeper.max_batch_size or max(1, len(grid))
        returns = [
            outcome
            for start in range(0, len(grid), batch_size)
            for outcome in sweeper.launcher.launch(grid[start : start + batch_size], initial_job_idx=start)
        ]
    except RuntimeError as error:  # Launchers stop at the first job that ends without a result.
        raise InputError(
            f"The launcher failed: {' '.join(str(error).splitlines()[:2])} Jobs that a cluster has "
            "accepted continue, and the same command runs the remaining jobs."
        ) from error
    _raise_failures(dict(zip(jobs, returns, strict=True)))
    log.info(
        f"All {len(jobs)} jobs finished. Compare them with: python -m osr_bench report {settings.sweep.dir}"
    )
    return [returns]


def write_plan(directory: Path, jobs: dict[str, Job]) -> None:
    """Through this file, each job finds the others of its scoring group."""
    entries = [
        {
            "folder": name,
            "settings": job.settings,
            "family": job.scoring_group_key,
            "scorer": job.scorer.arguments,
        }
        for name, job in jobs.items()
    ]
    write_json(directory / PLAN_FILE, {"jobs": entries})


def _check_jobs(jobs: dict[str, Job], directory: Path, is_local: bool) -> None:
    """The data is checked only for a local launcher, because this machine may not mount a cluster's."""
    from osr_bench.pipeline.checks import check_against_data
    from osr_bench.pipeline.dataset import load_dataset

    for name, job in jobs.items():
        JobDirectory(directory / name).check_settings(job.settings)
    for job in sorted(jobs.values(), key=lambda job: str(job.config.protocol)) if is_local else []:
        check_against_data(job, load_dataset(job.config))
        require_one_node(job.config.trainer)
        count_devices(job.config.trainer)


def _prepare_joblib(options: dict[str, Any], jobs: list[Job]) -> None:
    """By default, joblib starts a process for each core, and they outlive a killed sweep."""
    # A new initializer object also makes joblib replace an earlier sweep's workers, and their cached data.
    options.update(initializer=partial(exit_with_parent, os.getpid()))
    if options["n_jobs"] == -1:
        trainer = jobs[0].config.trainer
        slot_count = (count_visible_gpus(trainer) or get_core_count()) // count_devices(trainer)
        options["n_jobs"] = max(1, min(len(jobs), slot_count))


def _raise_failures(returns: dict[str, JobReturn]) -> None:
    failures = defaultdict(list)
    for name, outcome in returns.items():
        if outcome.status != JobStatus.COMPLETED:
            failures[describe_error(outcome._return_value).splitlines()[0]].append(name)
    if failures:
        causes = "".join(f"\n  job {format_list(names)}: {cause}" for cause, names in failures.items())
        raise InputError(f"{sum(map(len, failures.values()))} of {len(returns)} jobs failed.{causes}")
