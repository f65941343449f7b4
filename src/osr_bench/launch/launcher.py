"""Choose the processes and GPUs of a job, and run it there."""

from contextlib import ExitStack
from pathlib import Path

from osr_bench.config.job import Job
from osr_bench.launch.devices import count_devices, count_visible_gpus, lock_gpus, require_one_node
from osr_bench.launch.external import count_external_ranks, run_as_rank
from osr_bench.launch.spawn import run_in_workers
from osr_bench.pipeline.dataset import load_dataset
from osr_bench.pipeline.run import is_computed, run_job
from osr_bench.storage.job_directory import JobDirectory
from osr_bench.storage.schemas import JobResult

GPU_LOCK_DIRECTORY = ".gpus"


def launch_job(
    job: Job, directory: JobDirectory, sweep_directory: Path | None, is_parallel: bool
) -> tuple[JobDirectory, JobResult]:
    """Return rank 0's directory and the result. If `is_parallel`, the job gets its own processes and GPUs."""
    if count_external_ranks() > 1:
        return run_as_rank(job, directory, sweep_directory)
    trainer = job.config.trainer
    require_one_node(trainer)
    directory.mark_started(job.settings, job.resolved)
    load_dataset(job.config)  # A wrong path is reported before torch is imported.
    rank_count = count_devices(trainer)
    # Most points of a scorer's grid are computed by the first, and need no processes.
    if (rank_count == 1 and not is_parallel) or is_computed(job, directory):
        return directory, run_job(job, directory, sweep_directory)
    with ExitStack() as stack:
        gpu_count = count_visible_gpus(trainer)
        if sweep_directory and is_parallel and gpu_count and not isinstance(trainer.devices, list):
            gpu_locks = lock_gpus(sweep_directory / GPU_LOCK_DIRECTORY, rank_count, gpu_count)
            job = job.with_trainer(devices=stack.enter_context(gpu_locks))
        run_in_workers(job, directory.path, sweep_directory, rank_count)
    return directory, directory.read_result()
