"""Faults and entry points for a test's subprocesses, which cannot import the test's own module."""

import logging
import os
import signal
from pathlib import Path
from pkgutil import resolve_name

import torch

from osr_bench import run_jobs
from osr_bench.config.job import Job
from osr_bench.errors import InputError
from osr_bench.launch.external import run_as_rank
from osr_bench.launch.sweep import write_plan
from osr_bench.posthoc import EVM
from osr_bench.storage.job_directory import JobDirectory
from osr_bench.utils import processes


def inject_before_call(target, count, action):
    """Call `action` just before the `count`th call of `module:function`."""
    owner, _, name = target.replace(":", ".").rpartition(".")
    owner, calls = resolve_name(owner), []
    original = getattr(owner, name)

    def wrapper(*args, **kwargs):
        calls.append(None)
        if len(calls) == count:
            action()
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def inject_signal(target, count, number):
    inject_before_call(target, count, lambda: os.killpg(0, number))


def kill_while_decoding(number):
    """Signal only the main process, while its worker processes decode."""
    processes.MIN_FILES_FOR_PROCESSES = 1
    inject_before_call("osr_bench.pipeline.shards:_write_pixels", 6, lambda: os.kill(os.getpid(), number))


def inject_signal_as_import_error():
    def action():
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        except BaseException:
            raise ImportError("interrupted import") from None

    inject_before_call("osr_bench.training.methods.softmax:Softmax.loss", 1, action)


def disable_batch_norm():
    torch.nn.BatchNorm2d.forward = lambda layer, inputs: inputs + 0 * (layer.weight + layer.bias).sum()


def raise_input_error():
    raise InputError("Invalid input on one rank.")


def fail_on_tail_size(tail_size):
    original = EVM.fit_group

    def fit_group(scorers, *args):
        if any(scorer.tail_size == tail_size for scorer in scorers):
            raise MemoryError("out of memory")
        original(scorers, *args)

    EVM.fit_group = staticmethod(fit_group)


def run_first_sweep_job(config, tail_sizes, _arguments):
    """As under submitit, where a sweep's job runs in every task."""
    config = config | {"trainer": config["trainer"] | {"num_nodes": 2}}
    jobs = {str(size): Job(config | {"evm": config["evm"] | {"tail_size": size}}) for size in tail_sizes}
    write_plan(Path(), jobs)
    run_as_rank(jobs[str(tail_sizes[0])], JobDirectory(Path("job").absolute()), Path.cwd())


def run_jobs_twice(arguments):
    """As a user's script on every rank. The last two arguments are --config-dir and its value."""
    rank, had_rank = os.environ.get("RANK") or os.environ["SLURM_PROCID"], "RANK" in os.environ
    for seed in (0, 1):
        overrides = [*arguments[:-2], f"seed={seed}", f"hydra.run.dir=seed{seed}_rank{rank}"]
        frame = run_jobs(overrides, config_directory=arguments[-1])
        assert set(frame["directory"]) == {str(Path(f"seed{seed}_rank0").resolve())}
        assert logging.root.manager.disable == logging.NOTSET
        assert ("RANK" in os.environ) == had_rank
