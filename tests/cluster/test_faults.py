"""Corrupt, full and read-only stores, and other projects' files."""

import json
import os
import resource
import shutil
import subprocess
from functools import partial

import pytest
import torch
from cluster.processes import Command, read_outputs
from harness import read_scores

from osr_bench.storage import store
from osr_bench.training import OpenSetModule

CPU = "trainer.accelerator=cpu"


def truncate_file(file):
    os.truncate(file, file.stat().st_size // 2)


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.fixture
def started_epochs(monkeypatch):
    """The epochs that have run."""
    numbers, original = [], OpenSetModule.on_train_epoch_start

    def record_epoch(module):
        numbers.append(module.current_epoch + 1)
        original(module)

    monkeypatch.setattr(OpenSetModule, "on_train_epoch_start", record_epoch)
    return numbers


def test_corrupt_files_are_rebuilt_without_needless_training(workspace, started_epochs):
    expected = read_outputs(workspace.store, workspace.run(CPU))
    for patterns, expected_epochs in [
        (["features/*/outputs.safetensors", "scores/*/predictions.npz"], []),
        (["networks/*/weights.safetensors"], []),
        (["networks/*/history.json"], []),
        (["networks/*/last.ckpt"], []),
        (["networks/*/weights.safetensors"], [1, 2]),
    ]:
        started_epochs.clear()
        for pattern in patterns:
            for file in workspace.store.glob(pattern):
                truncate_file(file)
        assert read_outputs(workspace.store, workspace.run(CPU)) == expected
        assert started_epochs == expected_epochs


class CodeExecutingPickle:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_invalid_checkpoint_is_skipped_and_runs_no_code(workspace, started_epochs):
    expected = read_outputs(workspace.store, workspace.run(CPU))
    [network] = workspace.list_entries("networks")
    for corrupt_file in (truncate_file, partial(torch.save, {"state_dict": CodeExecutingPickle()})):
        started_epochs.clear()
        corrupt_file(network.rename(network.with_suffix(".partial")) / "last.ckpt")
        assert read_outputs(workspace.store, workspace.run(CPU)) == expected
        assert started_epochs == [1, 2]

    # In a finished entry, whose manifest has its checksum.
    torch.save({"state_dict": CodeExecutingPickle()}, network / "last.ckpt")
    manifest = json.loads((network / "manifest.json").read_text())
    manifest["files"]["last.ckpt"] = store._describe_file(network / "last.ckpt")
    (network / "manifest.json").write_text(json.dumps(manifest))
    started_epochs.clear()
    workspace.run(CPU, "trainer.max_epochs=3")
    assert started_epochs == [1, 2, 3]
    assert not (workspace.root / "executed").exists()


def test_slurm_checkpoint_of_another_project_is_ignored(workspace, monkeypatch, started_epochs):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    (workspace.root / "hpc_ckpt_1.ckpt").write_text("another project")
    workspace.run()
    assert started_epochs == [1, 2]


def test_failed_rebuild_keeps_existing_files(workspace):
    expected = read_outputs(workspace.store, workspace.run(CPU))
    [network] = workspace.list_entries("networks")
    truncate_file(network / "history.json")
    before = read_files(network)
    command = Command(
        workspace, CPU, prepare=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (8000, 8000))
    )
    assert command.wait_for_exit() == 1
    assert f"Error: Cannot finish {network}: File too large. Free some disk space" in command.output
    assert read_files(network) == before
    assert read_outputs(workspace.store, workspace.run(CPU)) == expected


@pytest.fixture
def remount_store(workspace):
    """Puts the store on a file system of its own, and changes that one's options."""
    workspace.store.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", workspace.store]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", workspace.store], check=True)
    subprocess.run(["umount", "--lazy", workspace.store], check=True)


def test_full_disk_keeps_last_checkpoint(workspace, remount_store, started_epochs):
    expected = read_scores(workspace.run(CPU, "cache_dir=reference"))
    workspace.run(CPU, "trainer.max_epochs=1")
    [shorter] = workspace.list_entries("networks")
    before, padding = read_files(shorter), workspace.store / "padding"
    padding.write_bytes(bytes(shutil.disk_usage(workspace.store).free - 8192))
    with pytest.raises(SystemExit, match=r"Cannot finish .*: No space left on device"):
        workspace.run(CPU)
    assert read_files(shorter) == before
    padding.unlink()
    started_epochs.clear()
    assert read_scores(workspace.run(CPU)) == expected
    assert started_epochs == [2]


def test_read_only_store_serves_hits_and_rejects_misses(workspace, remount_store):
    expected = read_scores(workspace.run())
    remount_store("ro")
    assert read_scores(workspace.run()) == expected
    with pytest.raises(SystemExit, match=r"Cannot write to the store at .*: Read-only file system"):
        workspace.run("seed=1")
