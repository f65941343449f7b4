"""Persistent workers, and splits that stay in the device's memory."""

import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch
from harness import read_history, read_scores

from osr_bench.data import loading
from osr_bench.data.loading import Batches, BatchLoader, SplitReader
from osr_bench.data.sampling import ShuffledBatches
from osr_bench.utils.distributed import SINGLE_PROCESS

PIXELS = np.random.default_rng(0).integers(256, size=(200, 4, 4, 3), dtype=np.uint8)
ROWS = np.arange(1, 200, 2)


def create_loader(device, worker_count=0):
    reader = SplitReader(Batches(PIXELS, np.arange(200) % 7), ROWS, worker_count, device)
    return BatchLoader(reader, ShuffledBatches(ROWS, 16, 0, SINGLE_PROCESS, 0))


@pytest.mark.parametrize(("free_bytes", "resident"), [(2 * PIXELS[ROWS].nbytes, True), (9599, False)])
def test_split_stays_on_the_device_from_the_second_pass_if_it_fits(device, monkeypatch, free_bytes, resident):
    monkeypatch.setattr(loading, "get_free_bytes_at_peak", lambda _: free_bytes)
    loader = create_loader(device)
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        for batch, request in zip(loader, ShuffledBatches(ROWS, 16, 0, SINGLE_PROCESS, epoch), strict=True):
            np.testing.assert_array_equal(batch["inputs"].cpu(), PIXELS[request.rows])
            np.testing.assert_array_equal(batch["labels"], request.rows % 7)
            np.testing.assert_array_equal(batch["random_values"], request.random_values)
        assert (loader.reader.resident_samples is not None) == (resident and epoch > 0)


def test_workers_persist_across_epochs_until_stopped():
    existing_children, loader = set(multiprocessing.active_children()), create_loader(torch.device("cpu"), 2)
    workers = []
    for _ in range(2):
        assert len(list(loader)) == len(loader)
        workers.append(set(multiprocessing.active_children()) - existing_children)
    assert len(workers[0]) == 2
    assert workers[0] == workers[1]
    loader.stop_workers()
    assert not any(worker.is_alive() for worker in workers[0])


@pytest.mark.parametrize("approach", ["oe", "proser"])
def test_resident_splits_change_no_result(workspace, monkeypatch, approach):
    overrides = f"approach={approach}", "trainer.accelerator=cpu", "trainer.limit_train_batches=4"
    expected, reads = workspace.run(*overrides), []
    read_batch = SplitReader.read_resident_batch
    monkeypatch.setattr(loading, "get_free_bytes_at_peak", lambda _: 10**9)
    monkeypatch.setattr(
        SplitReader, "read_resident_batch", lambda *args: reads.append(1) or read_batch(*args)
    )
    resident = workspace.run(*overrides, "cache_dir=other")
    assert reads
    assert (read_history(resident), read_scores(resident)) == (read_history(expected), read_scores(expected))


def test_workers_ignore_the_requeue_signal():
    existing_children, loader = set(multiprocessing.active_children()), create_loader(torch.device("cpu"), 1)
    list(loader)
    [worker] = set(multiprocessing.active_children()) - existing_children
    os.kill(worker.pid, signal.SIGUSR2)
    assert len(list(loader)) == len(loader)
    assert worker.is_alive()
    loader.stop_workers()
