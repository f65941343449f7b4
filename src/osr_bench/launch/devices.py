"""The devices that a job may use on this machine."""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from osr_bench.config.training_sections import TrainerConfig
from osr_bench.errors import InputError


def count_visible_gpus(trainer: TrainerConfig) -> int:
    if trainer.accelerator == "cpu":
        return 0
    import torch

    return torch.cuda.device_count()


def count_devices(trainer: TrainerConfig) -> int:
    """Return the job's number of ranks on this machine: its GPUs or, without any, its CPU processes."""
    devices, gpu_count = trainer.devices, count_visible_gpus(trainer)
    if isinstance(devices, str):
        devices = max(1, gpu_count)
    if isinstance(devices, int) and not gpu_count and trainer.accelerator in ("auto", "cpu"):
        return devices
    indices = list(range(devices)) if isinstance(devices, int) else devices
    if max(indices) >= gpu_count:
        raise InputError(
            f"trainer.devices={devices} needs {max(indices) + 1} GPU(s), got {gpu_count} visible. Request "
            "fewer, or set a count and trainer.accelerator=cpu to run that many processes on the CPU."
        )
    return len(indices)


def require_one_node(trainer: TrainerConfig) -> None:
    if trainer.num_nodes > 1:
        raise InputError(
            f"trainer.num_nodes={trainer.num_nodes} needs a process for each device of each node. Start the "
            "command with torchrun or srun, or use -m hydra/launcher=slurm."
        )


@contextmanager
def lock_gpus(directory: Path, count: int, gpu_count: int) -> Iterator[list[int]]:
    """Lock `count` of the `gpu_count` GPUs with files in `directory`, and yield their indices."""
    directory.mkdir(exist_ok=True)
    locked: list[int] = []
    with ExitStack() as stack:
        # One job acquires locks at a time, so that two cannot each hold half of what both need.
        with FileLock(directory / "claim.lock"):
            for index in itertools.cycle(range(gpu_count)):
                if index not in locked:
                    with suppress(Timeout):
                        stack.enter_context(FileLock(directory / f"{index}.lock", blocking=False))
                        locked.append(index)
                if len(locked) == count:
                    break
                if index == gpu_count - 1:
                    time.sleep(0.2)
        yield sorted(locked)
