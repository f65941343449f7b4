"""Batches of one split: read by persistent workers, or indexed from a copy in the device's memory."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_convert

from osr_bench.data.sampling import Request, Rows, ShuffledBatches, list_ordered_batches
from osr_bench.data.sources import Source, TrimmedTokens
from osr_bench.utils.distributed import SINGLE_PROCESS
from osr_bench.utils.processes import ignore_requeue_signal

log = logging.getLogger(__name__)

MAX_FREE_MEMORY_FRACTION = 0.5
UPLOAD_BATCH_SIZE = 64


@dataclass(frozen=True)
class Batches(Dataset):
    """One split, read a batch at a time.

    Args:
        source: Returns the encoded samples at an array of indices.
        labels: Shape (N,), below 0 for negatives and unknowns.
        rows: The indices that a prediction covers. None means all.
    """

    source: Source
    labels: NDArray[np.int64]
    rows: Rows | None = None

    def __getitem__(self, request: Request) -> dict[str, Any]:
        arrays = {"inputs": self.source[request.rows], "labels": self.labels[request.rows]}
        return request._asdict() | arrays


class SplitReader:
    """Serves the `rows` of one split to any number of `BatchLoader`s, which share its copy on the device.

    Args:
        batches: The split.
        rows: The sorted indices that may be requested.
        worker_count: The number of processes of each host loader.
        device: Where the samples are kept, if they fit.
    """

    def __init__(self, batches: Batches, rows: Rows, worker_count: int, device: torch.device) -> None:
        self.batches, self.rows, self.worker_count, self.device = batches, rows, worker_count, device
        self.resident_samples: Tensor | None = None

    def create_host_loader(self, requests: Iterable[Request], persistent: bool) -> DataLoader:
        return DataLoader(
            self.batches,
            batch_size=None,
            sampler=requests,
            num_workers=self.worker_count,
            pin_memory=self.device.type == "cuda",
            persistent_workers=persistent and self.worker_count > 0,
            worker_init_fn=ignore_requeue_signal,
            generator=torch.Generator(),  # Otherwise each new iterator advances the global generator.
        )

    def upload_if_fits(self) -> None:
        if isinstance(self.batches.source, TrimmedTokens):  # Trimming on the device would synchronize.
            return
        if self.resident_samples is not None or not (free_bytes := get_free_bytes_at_peak(self.device)):
            return
        sample = torch.from_numpy(self.batches.source[self.rows[:1]])[0]
        byte_count = sample.nbytes * len(self.rows)
        if byte_count > MAX_FREE_MEMORY_FRACTION * free_bytes:
            return
        try:
            samples = sample.new_empty((len(self.rows), *sample.shape), device=self.device)
        except torch.OutOfMemoryError:  # Another process took the memory, or this one has a quota.
            return
        requests = list_ordered_batches(self.rows, UPLOAD_BATCH_SIZE, SINGLE_PROCESS)
        loader = self.create_host_loader(requests, persistent=False)
        for block, batch in zip(samples.split(UPLOAD_BATCH_SIZE), loader, strict=True):
            block.copy_(batch["inputs"], non_blocking=True)
        self.resident_samples = samples
        log.debug(f"{len(self.rows):,} samples ({byte_count / 1e9:.2f} GB) stay on {self.device}.")

    def read_resident_batch(self, request: Request) -> dict[str, Any]:
        assert self.resident_samples is not None
        arrays = {"inputs": self.rows.searchsorted(request.rows), "labels": self.batches.labels[request.rows]}
        batch = default_convert(request._asdict() | arrays)
        if self.device.type == "cuda":  # A copy from pageable memory may synchronize.
            batch |= {name: value.pin_memory() for name, value in batch.items() if isinstance(value, Tensor)}
        indices = batch["inputs"].to(self.device, non_blocking=True)
        return batch | {"inputs": self.resident_samples[indices]}


class BatchLoader:
    """Iterates over the batches that `sampler` requests. Lightning calls `sampler.set_epoch`.

    Args:
        reader: Reads the samples.
        sampler: The requests of one pass.
    """

    batch_sampler = None  # Lightning expects it wherever there is a `sampler`.

    def __init__(self, reader: SplitReader, sampler: ShuffledBatches | list[Request]) -> None:
        self.reader, self.sampler, self._pass_count = reader, sampler, 0
        self._host_loader: DataLoader | None = None

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._pass_count += 1
        if self._pass_count == 2:  # Only after a first pass is the steps' peak memory known.
            self.reader.upload_if_fits()
        if self.reader.resident_samples is not None:
            self.stop_workers()
            yield from map(self.reader.read_resident_batch, self.sampler)
            return
        if self._host_loader is None:
            self._host_loader = self.reader.create_host_loader(self.sampler, persistent=True)
        yield from self._host_loader

    def stop_workers(self) -> None:
        self._host_loader = None  # Its iterator's finalizer joins the workers.


def reset_memory_peak(device: torch.device) -> None:
    """Keep an earlier job of this process from counting in `get_free_bytes_at_peak`."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def get_free_bytes_at_peak(device: torch.device) -> int:
    """Return the device memory that stays free when this process is at its peak. 0 on a CPU."""
    if device.type != "cuda":
        return 0
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return max(0, free_bytes + torch.cuda.memory_reserved(device) - torch.cuda.max_memory_reserved(device))
