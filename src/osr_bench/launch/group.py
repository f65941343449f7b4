"""The process group of a job's ranks."""

import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial
from typing import cast

import torch
import torch.distributed as dist

from osr_bench.config.job import Job
from osr_bench.errors import InputError
from osr_bench.launch.devices import count_devices, count_visible_gpus
from osr_bench.utils.distributed import DistributedContext
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.scope import call_at_command_end

STEP_TIMEOUT = timedelta(minutes=30)  # For the rendezvous, and for the tensors of one step.
WAIT_TIMEOUT = timedelta(days=365)  # Rank 0 may wait for another job's network.
HEARTBEAT_INTERVAL = 0.5
EXIT_TIMEOUT = 5
RUNNING, FINISHED, FAILED = range(3)

_group_ids = itertools.count()


@contextmanager
def init_process_group(job: Job, rendezvous_url: str) -> Iterator[DistributedContext]:
    """Join the ranks that torchrun's environment variables describe. Only rank 0 keeps logging."""
    distributed = DistributedContext(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    trainer = job.config.trainer
    if distributed.size == 1:
        yield distributed
        return
    if not distributed.is_rank_zero:
        call_at_command_end(partial(logging.disable, logging.root.manager.disable))
        logging.disable(logging.WARNING)
    local_rank, on_gpu = int(os.environ["LOCAL_RANK"]), count_visible_gpus(trainer) > 0
    # Without a new prefix, a process's second job would read the first group's addresses from the store.
    store = dist.PrefixStore(f"osr_bench/{next(_group_ids)}", _connect_store(rendezvous_url, distributed))
    backend, rank, size = "nccl" if on_gpu else "gloo", distributed.rank, distributed.size
    dist.init_process_group(backend, timeout=STEP_TIMEOUT, world_size=size, rank=rank, store=store)
    DistributedContext.object_group = dist.new_group(backend="gloo", timeout=WAIT_TIMEOUT)
    with distributed.propagate_errors():
        if len(set(distributed.gather(compute_digest([job.settings, job.config.cache_dir])))) > 1:
            raise InputError("The ranks have different settings. Use one command and cache_dir for all.")
        local_rank_count = max(distributed.gather(local_rank)) + 1
        if local_rank_count != count_devices(trainer):
            raise InputError(
                f"trainer.devices={trainer.devices}, but a node runs {local_rank_count} process(es)."
            )
        if on_gpu:
            torch.cuda.set_device(
                trainer.devices[local_rank] if isinstance(trainer.devices, list) else local_rank
            )
    yield distributed
    # Not after a failure, when it could wait for ranks that will never reach the barrier.
    DistributedContext.object_group = None
    dist.destroy_process_group()


@cache
def _connect_store(url: str, distributed: DistributedContext) -> dist.Store:
    """Kept open between jobs, or a rank could connect to the server that rank 0 is about to close."""
    store, _, _ = next(dist.rendezvous(url, distributed.rank, distributed.size, timeout=STEP_TIMEOUT))
    store.set_timeout(STEP_TIMEOUT)
    return store


@contextmanager
def monitor_ranks(
    distributed: DistributedContext, on_rank_failure: Callable[[], None]
) -> Iterator[threading.Event]:
    """Yield an event that is set when another rank fails. Call `on_rank_failure` if the block hangs.

    It would not end inside NCCL or while it waits for a lock, and srun by default leaves it running.
    """
    group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=WAIT_TIMEOUT))
    state, exited, rank_failed = RUNNING, threading.Event(), threading.Event()

    def exchange_heartbeats() -> None:
        states = torch.full([distributed.size], RUNNING)
        try:
            while states.max() == RUNNING:
                exited.wait(HEARTBEAT_INTERVAL)
                # All-to-all, so that every rank detects a closed connection at once.
                dist.all_to_all_single(states, torch.full([distributed.size], state), group=group)
        except RuntimeError:
            states[:] = FAILED
        if states.max() == FAILED:
            rank_failed.set()
            if not exited.wait(EXIT_TIMEOUT):
                on_rank_failure()

    thread = threading.Thread(target=exchange_heartbeats, daemon=True)
    thread.start()
    try:
        yield rank_failed
        state = FINISHED
    finally:
        state = FAILED if state == RUNNING else state
        exited.set()
        thread.join(EXIT_TIMEOUT)
