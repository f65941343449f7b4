"""Start a job's ranks on this machine, and stop them together.

Not through torchrun, whose rendezvous listens on every interface and whose ranks outlive its SIGKILL.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from osr_bench.config.job import Job
from osr_bench.errors import JobError, record_first_error
from osr_bench.launch.worker import ERROR_FILE, TASK_FILE
from osr_bench.utils.processes import get_core_count

STOP_TIMEOUT = 10


def run_in_workers(job: Job, directory: Path, sweep_directory: Path | None, rank_count: int) -> None:
    with TemporaryDirectory(prefix="osr_bench_") as name:
        rendezvous_directory = Path(name)
        task = {"config": job.resolved, "directory": directory, "sweep_directory": sweep_directory}
        (rendezvous_directory / TASK_FILE).write_text(json.dumps(task, default=str), encoding="utf-8")
        command = [sys.executable, "-P", "-m", "osr_bench.launch.worker", name, str(os.getpid())]
        workers: list[subprocess.Popen] = []
        try:
            for rank in range(rank_count):
                environment = _create_environment(rank, rank_count)
                workers.append(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL))
            while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
                time.sleep(0.05)
        finally:
            final_codes = _stop_workers(workers)
        if any(codes):
            raise JobError(_describe_failure(codes, final_codes, rendezvous_directory))


def _create_environment(rank: int, rank_count: int) -> dict[str, str]:
    _, loopback = socket.if_nameindex()[0]
    defaults = {"OMP_NUM_THREADS": str(max(1, get_core_count() // rank_count))}
    variables = {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "GROUP_RANK": "0",
        "WORLD_SIZE": str(rank_count),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    return defaults | os.environ | variables


def _stop_workers(workers: Sequence[subprocess.Popen]) -> list[int | None]:
    """Return each worker's exit code, or None for one that had to be killed."""
    deadline = time.monotonic() + STOP_TIMEOUT
    try:
        for worker in workers:
            worker.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(deadline - time.monotonic())
        return [worker.poll() for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def _describe_failure(
    first_codes: Sequence[int | None], final_codes: Sequence[int | None], rendezvous_directory: Path
) -> str:
    """A killed rank writes nothing, and the others' connection errors are not the cause."""
    for rank, code in enumerate(final_codes):
        if code and code < 0 and -code not in (signal.SIGTERM, signal.SIGABRT):
            hint = " The machine may have run out of memory." if -code == signal.SIGKILL else ""
            return f"Rank {rank} was killed by {signal.Signals(-code).name}.{hint}"
    rank, code = next((rank, code) for rank, code in enumerate(first_codes) if code)
    return record_first_error(rendezvous_directory / ERROR_FILE, f"Rank {rank} exited with code {code}.")
