"""A job whose ranks were started by torchrun or srun, each running the whole command."""

import contextlib
import os
import sys
from pathlib import Path

from osr_bench.config.job import Job
from osr_bench.errors import InputError, JobError, describe_error
from osr_bench.launch.signals import raise_if_interrupted
from osr_bench.pipeline.run import run_job
from osr_bench.storage.job_directory import JobDirectory
from osr_bench.storage.schemas import JobResult
from osr_bench.utils.scope import set_default_variables

RANK_LOST_MESSAGE = "Another rank of this job has died."
SLURM_VARIABLES = {
    "RANK": "SLURM_PROCID",
    "LOCAL_RANK": "SLURM_LOCALID",
    "GROUP_RANK": "SLURM_NODEID",
    "WORLD_SIZE": "SLURM_STEP_NUM_TASKS",
}


def count_external_ranks() -> int:
    """Return how many processes run this command. A batch script is one, whatever it has reserved."""
    if not _is_under_torchrun() and _is_in_interactive_shell():
        return 1
    return int(os.environ.get("WORLD_SIZE" if _is_under_torchrun() else SLURM_VARIABLES["WORLD_SIZE"], 1))


def run_as_rank(
    job: Job, own_directory: JobDirectory, sweep_directory: Path | None
) -> tuple[JobDirectory, JobResult]:
    """Return rank 0's directory and the result, on every rank."""
    job = _resolve_device_count(job, count_external_ranks())
    if not _is_under_torchrun():
        _export_slurm_variables()
    from osr_bench.launch.group import HEARTBEAT_INTERVAL, init_process_group, monitor_ranks

    def exit_on_rank_failure() -> None:
        print(f"Error: {directory.record_error(RANK_LOST_MESSAGE)}", file=sys.stderr)
        os._exit(1)

    with init_process_group(job, "env://") as distributed:
        directory = distributed.run_on_rank_zero(lambda: own_directory)
        if own_directory != directory:  # Each rank's Hydra has created one, with its own timestamp.
            with contextlib.suppress(OSError):
                own_directory.path.rmdir()
        distributed.run_on_rank_zero(lambda: directory.mark_started(job.settings, job.resolved))
        with monitor_ranks(distributed, exit_on_rank_failure) as rank_failed:
            try:
                return directory, run_job(job, directory, sweep_directory, distributed)
            except Exception as error:
                raise_if_interrupted()
                # torch reports a lost connection as a plain RuntimeError.
                is_secondary = isinstance(error, RuntimeError) and rank_failed.wait(4 * HEARTBEAT_INTERVAL)
                raise JobError(
                    directory.record_error(RANK_LOST_MESSAGE if is_secondary else describe_error(error))
                ) from None


def _is_in_interactive_shell() -> bool:
    """`srun -n2 --pty bash` starts two tasks, and only one runs commands. A real rank is the task itself."""
    job_name = os.environ.get("SLURM_JOB_NAME")
    is_interactive = "SLURM_PTY_PORT" in os.environ or job_name in ("bash", "interactive")
    return is_interactive and os.environ.get("SLURM_TASK_PID") != str(os.getpid())


def _is_under_torchrun() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys()


def _resolve_device_count(job: Job, rank_count: int) -> Job:
    devices, node_count = job.config.trainer.devices, job.config.trainer.num_nodes
    if isinstance(devices, str):
        devices = rank_count // node_count
    if (len(devices) if isinstance(devices, list) else devices) * node_count != rank_count:
        raise InputError(
            f"{'torchrun' if _is_under_torchrun() else 'srun'} started {rank_count} processes, which is not "
            f"trainer.devices={job.config.trainer.devices} on each of trainer.num_nodes={node_count}. "
            "Start one process for each device."
        )
    return job.with_trainer(devices=devices)


def _export_slurm_variables() -> None:
    from lightning_fabric.plugins.environments import SLURMEnvironment

    environ = os.environ
    variables = {name: environ[slurm_name] for name, slurm_name in SLURM_VARIABLES.items()}
    for name in variables:  # A value that srun has copied from the shell is the same on every rank.
        environ.pop(name, None)
    address = SLURMEnvironment.resolve_root_node_address(environ["SLURM_STEP_NODELIST"])
    # Jobs and steps that share a node must not share a port.
    step = int(environ["SLURM_JOB_ID"]) * 17 + int(environ["SLURM_STEP_ID"])
    set_default_variables(variables | {"MASTER_ADDR": address, "MASTER_PORT": str(15000 + step % 15000)})
