"""Ranks that an external launcher has started, such as torchrun or srun."""

import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cluster.fault_injection import (
    disable_batch_norm,
    fail_on_tail_size,
    inject_before_call,
    inject_signal,
    raise_input_error,
    run_first_sweep_job,
    run_jobs_twice,
)
from cluster.processes import read_outputs, start_nodes
from harness import read_history, read_result, read_scores

from osr_bench.launch.external import count_external_ranks
from osr_bench.storage.store import get_entry_lock

CPU = "trainer.accelerator=cpu"
LOSS = "osr_bench.training.methods.softmax:Softmax.loss"


def wait_for_exit_codes(nodes):
    return [node.wait_for_exit() for node in nodes]


@pytest.mark.parametrize(
    ("count", "settings"),
    [
        (2, "approach=eos"),
        (2, "approach=proser"),
        (3, "approach=softmax data.batch_size=200"),  # Validation has two batches, so one rank has none.
    ],
)
def test_distributed_metrics_equal_single_process_metrics(workspace, count, settings):
    nodes = start_nodes(workspace, count, *settings.split(), CPU)
    assert wait_for_exit_codes(nodes) == [0] * count, nodes[0].output
    assert [(node.output, node.out.exists()) for node in nodes[1:]] == [("", False)] * (count - 1)

    shutil.rmtree(workspace.store / "features")
    shutil.rmtree(workspace.store / "scores")
    single_process = workspace.run(*settings.split(), CPU)
    assert read_scores(single_process) == read_scores(nodes[0].out)
    job_result = read_result(single_process)
    logged = read_history(nodes[0].out)[job_result["network"]["best_epoch"] - 1]
    for fpr, ccr in job_result["val"]["ccr_at_fpr"].items():
        assert logged[f"val/ccr_at_fpr/{fpr}"] == ccr
    assert logged["val/accuracy"] == job_result["val"]["accuracy"]


def test_distributed_evm_of_many_blocks_equals_single_process_evm(workspace):
    generator, arrays = np.random.default_rng(0), {}
    for split, count in [("train", 9000), ("val", 2500), ("test", 2500)]:
        labels = generator.integers(-(split != "train"), 9, count)
        features = generator.normal(size=(count, 10)) + 4 * np.eye(10)[labels]
        arrays |= {f"{split}_features": features.astype(np.float32), f"{split}_labels": labels}
    np.savez("f.npz", **arrays)
    command = "protocol=features", "data.root=f.npz", "approach=evm", "evm.cover_threshold=0.5", CPU
    nodes = start_nodes(workspace, 2, *command, "cache_dir=shared")
    assert wait_for_exit_codes(nodes) == [0, 0], nodes[0].output
    assert read_scores(nodes[0].out) == read_scores(workspace.run(*command))


def test_rank_count_does_not_change_training_loss(workspace):
    command = "optimizer=sgd", "optimizer.lr=0.1", "data.batch_size=70", "trainer.precision=32", CPU
    losses = []
    for count in (1, 3):
        prepare = dict.fromkeys(range(count), disable_batch_norm)
        nodes = start_nodes(workspace, count, *command, f"cache_dir=store{count}", prepare=prepare)
        assert wait_for_exit_codes(nodes) == [0] * count, nodes[0].output
        losses.append([row["train/loss"] for row in read_history(nodes[0].out)])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_three_ranks_resume_exactly_after_one_is_killed(workspace):
    uninterrupted = start_nodes(workspace, 3, CPU, "cache_dir=uninterrupted")
    assert wait_for_exit_codes(uninterrupted) == [0, 0, 0]
    kill = partial(
        inject_signal, "osr_bench.training.module:OpenSetModule.compute_validation_metrics", 2, signal.SIGKILL
    )
    killed = start_nodes(workspace, 3, CPU, prepare={2: kill})
    assert wait_for_exit_codes(killed) == [1, 1, -signal.SIGKILL]
    assert (killed[0].out / "error.txt").read_text() == "Another rank of this job has died.\n"
    resumed = start_nodes(workspace, 3, CPU)
    assert wait_for_exit_codes(resumed) == [0, 0, 0]
    assert "epoch 1/" not in resumed[0].output
    assert read_outputs(workspace.store, resumed[0].out) == read_outputs(
        Path("uninterrupted"), uninterrupted[0].out
    )


@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_every_rank_gets_results_of_consecutive_run_jobs_calls(workspace, launcher):
    nodes = start_nodes(workspace, 2, CPU, "trainer.max_epochs=1", entry=run_jobs_twice, launcher=launcher)
    assert wait_for_exit_codes(nodes) == [0, 0], [node.output for node in nodes]


def test_all_ranks_report_first_error(workspace):
    nodes = start_nodes(
        workspace, 2, CPU, prepare={1: partial(inject_before_call, LOSS, 2, raise_input_error)}
    )
    assert wait_for_exit_codes(nodes) == [1, 1]
    assert all(node.output.endswith("Error: Invalid input on one rank.\n") for node in nodes)
    assert (nodes[0].out / "error.txt").read_text() == "Invalid input on one rank.\n"


def test_rank_waiting_for_lock_detects_lost_rank(workspace):
    workspace.run(CPU, "trainer.max_epochs=1")
    [network] = workspace.list_entries("networks")
    shutil.rmtree(network)
    with get_entry_lock(network):
        first, second = start_nodes(workspace, 2, CPU, "trainer.max_epochs=1")
        first.wait_for_output("Waiting for another job")
        second.process.kill()
        assert first.wait_for_exit() == 1
    assert first.output.endswith("Error: Another rank of this job has died.\n")


def test_ranks_stay_synchronized_when_another_grid_point_fails_on_one(workspace):
    single_process = workspace.run("approach=evm", "evm.tail_size=5", CPU)
    shutil.rmtree(workspace.store / "scores")
    entry = partial(run_first_sweep_job, read_result(single_process)["config"], (5, 6, 7, 8))
    nodes = start_nodes(workspace, 2, entry=entry, prepare={1: partial(fail_on_tail_size, 7)})
    assert wait_for_exit_codes(nodes) == [0, 0], nodes[0].output
    assert len(workspace.list_entries("scores")) == 3
    assert read_scores(workspace.root / "job") == read_scores(single_process)


@pytest.mark.parametrize(
    ("variables", "command", "message"),
    [
        ("RANK=0 LOCAL_RANK=0 WORLD_SIZE=2", "-m seed=0,1 trainer.devices=2", "A sweep cannot run under"),
        ("RANK=0 LOCAL_RANK=0 WORLD_SIZE=4", "trainer.devices=2", "torchrun started 4 processes"),
        ("SLURM_STEP_NUM_TASKS=4", "trainer.num_nodes=2", "srun started 4 processes"),
        ("", "trainer.num_nodes=2", "Start the command with torchrun or srun"),
        ("", "-m trainer.num_nodes=1,2", "Start the command with torchrun or srun"),
        ("", "trainer.devices=64 trainer.accelerator=gpu", "needs 64 GPU(s), got"),
        ("", "trainer.devices=[63]", "needs 64 GPU(s), got"),
        ("", "trainer.devices=[0,0]", "must be a count, a list of GPU numbers"),
    ],
)
def test_inconsistent_device_counts_are_rejected(workspace, monkeypatch, variables, command, message):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    with pytest.raises(SystemExit, match=re.escape(message)):
        workspace.run(*command.split())
    assert not workspace.list_entries("networks")


def test_batch_script_is_one_process(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert count_external_ranks() == 1


@pytest.mark.parametrize("variable", [("SLURM_JOB_NAME", "bash"), ("SLURM_PTY_PORT", "40000")])
def test_command_in_interactive_shell_is_one_process(monkeypatch, variable):
    monkeypatch.setenv(*variable)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setenv("SLURM_TASK_PID", str(os.getppid()))
    assert count_external_ranks() == 1
    monkeypatch.setenv("SLURM_TASK_PID", str(os.getpid()))
    assert count_external_ranks() == 2
