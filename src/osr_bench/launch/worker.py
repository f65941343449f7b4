"""One rank of a job, without Hydra. Its arguments are the rendezvous directory and its parent's PID."""

import json
import os
import sys
from pathlib import Path

from osr_bench.errors import describe_error, record_first_error
from osr_bench.launch.signals import Interrupted, handle_termination
from osr_bench.storage.job_directory import JobDirectory
from osr_bench.utils.console import log_to_console
from osr_bench.utils.processes import exit_with_parent
from osr_bench.utils.scope import end_command

TASK_FILE, ERROR_FILE = "task.json", "error.txt"


def main(rendezvous_directory: Path, parent_pid: int) -> None:
    exit_with_parent(parent_pid)
    try:
        with log_to_console(), handle_termination():
            _run_rank(rendezvous_directory)
        return
    except Interrupted as interrupt:
        cause = f"Rank {os.environ['RANK']} was stopped by {interrupt.signal.name}."
    except Exception as error:
        cause = describe_error(error)
    finally:
        end_command()
    record_first_error(rendezvous_directory / ERROR_FILE, cause)
    sys.exit(1)


def _run_rank(rendezvous_directory: Path) -> None:
    from osr_bench.config.job import Job
    from osr_bench.launch.group import init_process_group
    from osr_bench.pipeline.run import run_job

    task = json.loads((rendezvous_directory / TASK_FILE).read_bytes())
    job, sweep_directory = Job(task["config"]), task["sweep_directory"]
    directory = JobDirectory(Path(task["directory"]))
    with init_process_group(job, f"file://{rendezvous_directory}/rendezvous") as distributed:
        run_job(job, directory, sweep_directory and Path(sweep_directory), distributed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
