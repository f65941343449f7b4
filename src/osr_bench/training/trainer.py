"""A Lightning Trainer with this project's defaults: native mixed precision, and no logger or progress bar."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.plugins.layer_sync import TorchSyncBatchNorm
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch.nn.parallel import DistributedDataParallel

from osr_bench.errors import InputError
from osr_bench.training.allocator import keep_freed_memory, restore_allocator
from osr_bench.training.checkpoints import AsyncCheckpoints
from osr_bench.utils.distributed import DistributedContext
from osr_bench.utils.scope import call_at_command_end


def create_trainer(
    settings: Mapping[str, Any], distributed: DistributedContext, callbacks: Sequence[Callback]
) -> Trainer:
    """Return a Trainer for ranks that are already running. Lightning starts no process.

    Args:
        settings: Trainer arguments, with at least `accelerator`, `devices` and `precision`.
        distributed: The process group.
        callbacks: The Trainer's only callbacks.

    Raises:
        InputError: If `settings` are invalid.
    """
    _silence_lightning()

    accelerator, is_distributed = choose_accelerator(settings["accelerator"]), distributed.size > 1
    if accelerator == "cpu":
        keep_freed_memory()
        call_at_command_end(restore_allocator)
    arguments = {
        "sync_batchnorm": is_distributed and accelerator == "cuda",
        **settings,
        "accelerator": accelerator,
    }
    if is_distributed and accelerator == "cpu" and arguments["sync_batchnorm"]:
        raise InputError(
            "trainer.sync_batchnorm needs GPUs. On the CPU, each process has its own statistics."
        )
    if settings["precision"] == "auto":
        native = set(distributed.gather(get_native_precision(accelerator)))
        arguments["precision"] = native.pop() if len(native) == 1 else "32-true"
    if not is_distributed:
        devices = settings["devices"]
        arguments |= {"num_nodes": 1, "devices": devices[:1] if isinstance(devices, list) else 1}
    plugins: list[Any] = [
        TorchElasticEnvironment() if is_distributed else LightningEnvironment(),
        AsyncCheckpoints(),
    ]
    if arguments["sync_batchnorm"]:
        plugins.append(SyncBatchNorm())
    try:
        trainer = Trainer(
            **arguments,
            strategy=_DeterministicDDP() if is_distributed else "auto",
            plugins=plugins,
            callbacks=list(callbacks),
            default_root_dir=os.devnull,  # Under SLURM, Lightning would load any hpc_ckpt_* in it.
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(
            f"Lightning rejects the trainer.* settings: {' '.join(str(error).split())}"
        ) from None
    # Lightning's SIGTERM handler makes a killed job exit with 0, and can hang its ranks.
    vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
    return trainer


@cache
def _silence_lightning() -> None:
    """Hide Lightning's advice until the command ends."""
    cleanups = ExitStack()
    for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
        cleanups.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
    cleanups.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*(LeafSpec|sync_dist=True|no logger configured|capturable=True).*")
    cleanups.callback(_silence_lightning.cache_clear)
    call_at_command_end(cleanups.close)


def choose_accelerator(requested: str) -> str:
    """Resolve `auto` and `gpu`. Apple's MPS is never chosen, because scores need float64."""
    if requested == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return "cuda" if requested == "gpu" else requested


def resolve_precision(precision: str, accelerator: str) -> str:
    """Return the precision that `auto` means on this machine, or any other value unchanged."""
    return get_native_precision(choose_accelerator(accelerator)) if precision == "auto" else precision


def choose_device(accelerator: str, devices: Any, distributed: DistributedContext) -> torch.device:
    """Return the device of this process, for work outside a Trainer."""
    if choose_accelerator(accelerator) == "cpu":
        return torch.device("cpu")
    is_listed = isinstance(devices, list) and distributed.size == 1
    return torch.device("cuda", devices[0] if is_listed else torch.cuda.current_device())


def get_native_precision(accelerator: str) -> str:
    """Return mixed precision if the hardware supports it. Emulation is slower than float32."""
    if accelerator == "cuda" and torch.cuda.is_available():
        major, _ = torch.cuda.get_device_capability()
        return "bf16-mixed" if major >= 8 else "16-mixed" if major == 7 else "32-true"
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"


class _DeterministicDDP(DDPStrategy):
    """Sums the gradients in rank order on the CPU, so that a resumed run is bit-identical.

    An all-reduce's order depends on DDP's buckets, which change after a process's first step.
    """

    def configure_ddp(self) -> None:
        super().configure_ddp()
        if self.root_device.type == "cpu":
            assert isinstance(self.model, DistributedDataParallel)
            self.model.register_comm_hook(None, _average_in_rank_order)


def _average_in_rank_order(_: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()

    def compute_mean(future: torch.futures.Future) -> torch.Tensor:
        future.wait()  # Raises if a rank has failed.
        return sum(parts[1:], parts[0]) / len(parts)

    return gathered.then(compute_mean)


class SyncBatchNorm(TorchSyncBatchNorm):
    """Converts with timm, because torch's conversion drops the activation inside timm's norm layers."""

    def apply(self, model: torch.nn.Module) -> torch.nn.Module:
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(model)

    def revert(self, model: torch.nn.Module) -> torch.nn.Module:
        return model  # Each stage builds its own module.
