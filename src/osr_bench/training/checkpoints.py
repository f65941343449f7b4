"""Atomic checkpoints, written by a background thread while the next epoch trains."""

import logging
import pickle
import zipfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning.plugins.io import TorchCheckpointIO

from osr_bench.utils.atomic_io import open_atomic_file

log = logging.getLogger(__name__)


class AsyncCheckpoints(TorchCheckpointIO):
    """At most one write is pending. A kill or a full disk leaves the previous checkpoint intact.

    Lightning's AsyncCheckpointIO queues without bound, and cannot report when a checkpoint is durable.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending: Future[None] | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Copy `checkpoint` to the host, and start writing it. `storage_options["on_saved"]` runs after."""
        self.wait_for_write()
        snapshot = apply_to_collection(checkpoint, torch.Tensor, lambda tensor: tensor.to("cpu", copy=True))
        writer = ThreadPoolExecutor(1)
        self._pending = writer.submit(_write_checkpoint, snapshot, Path(path), storage_options["on_saved"])
        writer.shutdown(wait=False)

    def wait_for_write(self) -> None:
        """Block until the pending checkpoint is durable, and raise the error of a failed write."""
        if self._pending is not None:
            # An interrupt during this wait keeps the write pending, so that teardown waits for it again.
            error = self._pending.exception()
            self._pending = None
            if error:
                raise error

    def teardown(self) -> None:
        """Lightning calls this after errors and interrupts too, while the store entry is still locked."""
        self.wait_for_write()


def _write_checkpoint(checkpoint: dict[str, Any], path: Path, on_saved: Callable[[], None]) -> None:
    try:
        with open_atomic_file(path) as file:
            torch.save(checkpoint, file)
    except RuntimeError as error:
        # torch.save wraps the OSError of a failed write in a RuntimeError.
        raise error.__context__ or error from None
    on_saved()


def is_valid_checkpoint(path: Path) -> bool:
    """Return whether the file exists, matches its ZIP checksums, and loads without unpickling code."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                torch.load(path, map_location="cpu", weights_only=True, mmap=True)
                return True
    except FileNotFoundError:
        return False
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, RuntimeError, ValueError):
        pass
    log.warning(f"{path} is corrupt, or holds more than tensors and numbers. It is not used.")
    return False
