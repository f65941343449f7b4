"""One job, from its config to its directory."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from osr_bench.config.job import Job
from osr_bench.errors import InputError
from osr_bench.pipeline.checks import check_against_data, needs_network
from osr_bench.pipeline.dataset import Dataset, load_dataset
from osr_bench.pipeline.stage import Runtime
from osr_bench.storage.job_directory import PLAN_FILE, JobDirectory, read_plan
from osr_bench.storage.leases import start_leasing
from osr_bench.storage.schemas import JobResult, PlannedJob
from osr_bench.tracking.factory import create_tracker
from osr_bench.tracking.tracker import Tracker
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext

if TYPE_CHECKING:
    from osr_bench.pipeline.score_stage import ScoreStage


def create_stages(
    job: Job, dataset: Dataset, sweep_scorer_params: Sequence[dict[str, Any]] = ()
) -> "ScoreStage":
    """Return the job's last stage, from which its ancestors can be reached."""
    from osr_bench.pipeline.head_stages import create_training_stage
    from osr_bench.pipeline.score_stage import ScoreStage
    from osr_bench.pipeline.synthetic_negatives import add_synthetic_negatives

    config = job.config
    network = create_training_stage(config, dataset, job.trainings) if needs_network(job, dataset) else None
    network = network and add_synthetic_negatives(network, job)
    logit_count = None if job.scores_extra_outputs else dataset.protocol.num_known
    return ScoreStage(
        config,
        dataset,
        config.approach,
        job.scorer,
        network,
        logit_count,
        job.head == "linear",
        sweep_scorer_params,
    )


def run_job(
    job: Job,
    directory: JobDirectory,
    sweep_directory: Path | None = None,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> JobResult:
    """Build the entries that the store lacks, and write `directory`. Every rank calls this."""
    dataset = load_dataset(job.config)
    start_leasing(dataset.store.root)
    check_against_data(job, dataset)
    dataset.fingerprints = distributed.run_on_rank_zero(lambda: dataset.fingerprints)
    if result := distributed.run_on_rank_zero(lambda: _read_finished_result(directory, dataset)):
        return result

    import torch

    from osr_bench.pipeline.evaluation import write_result

    logger = job.config.logger
    key_fields = {"settings": job.settings, "data": dataset.fingerprints, "logger": logger.model_dump()}
    resume_file, group = dataset.store.get_path("runs", key_fields), (sweep_directory or directory.path).name
    tracking = create_tracker(logger, job.settings, directory.path, group, resume_file)
    # Stages seed torch's generators, which may also be a notebook's.
    used_gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with (
        tracking if distributed.is_rank_zero else nullcontext(Tracker()) as tracker,
        torch.random.fork_rng(used_gpus),
    ):
        runtime = Runtime(dataset.store, distributed, tracker)
        stage = create_stages(job, dataset, _list_sweep_scorer_params(job, sweep_directory))
        stage.get_or_build_entry(runtime)
        return distributed.run_on_rank_zero(lambda: write_result(job, stage, directory, runtime))


def is_computed(job: Job, directory: JobDirectory) -> bool:
    """Return whether the job would only read stored results, and so needs neither ranks nor GPUs."""
    if directory.is_finished:
        return True
    dataset = load_dataset(job.config)
    check_against_data(job, dataset)
    return create_stages(job, dataset).find_entry(dataset.store) is not None


def _read_finished_result(directory: JobDirectory, dataset: Dataset) -> JobResult | None:
    if not directory.is_finished:
        return None
    result, hint = directory.read_result(), "Choose another output directory."
    if result.data_fingerprint != dataset.fingerprint:
        raise InputError(f"{directory.path} contains a result on other data. {hint}")
    if [entry.name for entry in result.classes] != [entry.name for entry in dataset.protocol.classes]:
        raise InputError(f"{directory.path} contains a result with other class names. {hint}")
    return result


def _list_sweep_scorer_params(job: Job, sweep_directory: Path | None) -> list[dict[str, Any]]:
    if sweep_directory is None or not (file := sweep_directory / PLAN_FILE).exists():
        return []
    planned_jobs, key = _read_plan_once(sweep_directory, file.stat().st_mtime_ns), job.scoring_group_key
    return [planned.scorer_settings for planned in planned_jobs if planned.scoring_group_key == key]


@lru_cache(maxsize=1)
def _read_plan_once(sweep_directory: Path, _modified_at: int) -> list[PlannedJob]:
    return read_plan(sweep_directory)
