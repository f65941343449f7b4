"""Real processes that start quickly, forked from a server that has done the slow imports."""

import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time

from harness import read_result, read_scores
from torch.distributed import TCPStore

from osr_bench.cli.main import main

FORKSERVER = multiprocessing.get_context("forkserver")
SLOW_IMPORTS = (
    "osr_bench.training.loops",
    "pandas",
    "osr_bench.launch.sweep",
    "sklearn.datasets",
    "torch._dynamo",
)
FORKSERVER.set_forkserver_preload(list(SLOW_IMPORTS))
TIMEOUT = 300  # Seconds. Only a hung process exceeds this.


class Command:
    """The command line in a process and a process group of its own, which calls `prepare` first."""

    def __init__(self, workspace, *overrides, env=(), prepare=None, entry=main):
        arguments, self.out = workspace.build_arguments(*overrides)
        self.log = workspace.root / f"log{workspace.commands}"
        self.log.touch()
        environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | dict(env)
        self.process = FORKSERVER.Process(
            target=_run_command, args=(entry, arguments, environment, self.log, prepare)
        )
        self.process.start()
        workspace.started.append(self.process)

    @property
    def output(self):
        return self.log.read_text()

    def wait_for_output(self, text):
        wait_until(lambda: text in self.output or not self.process.is_alive())
        assert text in self.output, self.output

    def wait_for_exit(self):
        self.process.join(TIMEOUT)
        assert not self.process.is_alive(), self.output
        return self.process.exitcode

    def list_processes(self):
        return list_group_processes(self.process.pid)

    def list_worker_pids(self):
        return sorted(pid for pid, command in self.list_processes().items() if "launch.worker" in command)


def _run_command(entry, arguments, environment, log, prepare):
    os.setpgid(0, 0)
    gc.freeze()  # Or the collector would copy every page that the server has filled.
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they do for users.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    if prepare:
        prepare()
    entry(arguments)


def start_nodes(workspace, count, *overrides, prepare=(), launcher="torchrun", **options):
    """One rank on each "node", as torchrun or srun starts them, with its rendezvous on loopback."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    workspace.rendezvous = TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    }
    names = ["RANK", "GROUP_RANK", "LOCAL_RANK", "WORLD_SIZE"]
    if launcher == "srun":
        names = ["SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"]
        shared |= {"SLURM_STEP_NODELIST": "localhost", "SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}
    return [
        Command(
            workspace,
            *overrides,
            f"trainer.num_nodes={count}",
            env=shared | dict(zip(names, map(str, [rank, rank, 0, count]), strict=True)),
            prepare=dict(prepare).get(rank),
            **options,
        )
        for rank in range(count)
    ]


def list_group_processes(group):
    """Return the command line of each running process in a process group, by PID."""
    table = subprocess.check_output(["ps", "-Aww", "-o", "pgid=,pid=,stat=,args="], text=True)
    rows = [line.split(maxsplit=3) for line in table.splitlines()]
    return {int(pid): args for pgid, pid, state, args in rows if int(pgid) == group and state[0] != "Z"}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def read_outputs(store, directory):
    """Return everything that an interruption must not change."""
    job_result = read_result(directory)
    network = store / "networks" / job_result["network"]["key"]
    return {
        "metrics": [job_result[section] for section in ("val", "test", "test_negative")],
        "best_epoch": job_result["network"]["best_epoch"],
        "scores": read_scores(directory),
        "history": (network / "history.json").read_text(),
        "weights": (network / "weights.safetensors").read_bytes(),
    }
