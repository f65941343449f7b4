"""Checkpoints that are written while training continues."""

import errno
import os
import threading

import pytest
import torch

from osr_bench.training.checkpoints import AsyncCheckpoints


def test_checkpoint_is_a_snapshot_and_is_reported_once_durable(tmp_path, monkeypatch, device):
    path, writer, may_finish, reports = tmp_path / "last.ckpt", AsyncCheckpoints(), threading.Event(), []
    save = torch.save
    monkeypatch.setattr(torch, "save", lambda *args: may_finish.wait() and save(*args))
    checkpoint = {"weight": torch.zeros(3, device=device), "history": [1]}
    writer.save_checkpoint(checkpoint, path, {"on_saved": lambda: reports.append(path.exists())})
    checkpoint["weight"] += 1
    checkpoint["history"].append(2)
    assert (path.exists(), reports) == (False, [])
    may_finish.set()
    writer.teardown()
    assert reports == [True]
    torch.testing.assert_close(torch.load(path), {"weight": torch.zeros(3), "history": [1]})


def test_failed_write_keeps_the_previous_checkpoint_and_is_raised(tmp_path, monkeypatch):
    def fail_with_full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    path, writer, reports = tmp_path / "last.ckpt", AsyncCheckpoints(), []
    options = {"on_saved": lambda: reports.append(1)}
    writer.save_checkpoint({"epoch": 1}, path, options)
    writer.wait_for_write()
    monkeypatch.setattr(os, "fsync", fail_with_full_disk)
    writer.save_checkpoint({"epoch": 2}, path, options)
    with pytest.raises(OSError, match="No space left"):
        writer.save_checkpoint({"epoch": 3}, path, options)
    assert (torch.load(path), reports, list(tmp_path.iterdir())) == ({"epoch": 1}, [1], [path])
