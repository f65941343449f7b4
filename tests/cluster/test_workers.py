"""Processes that the command starts itself: ranks, and the launchers' jobs."""

import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cluster.processes import Command, wait_until
from harness import read_history, read_result, read_scores

from osr_bench.launch.devices import lock_gpus

TWO_DEVICES = "trainer.devices=2"
IMPORT_PATH = {"PYTHONPATH": os.pathsep.join(sys.path)}  # The tests' plugins, and this checkout's source.


def test_killed_rank_fails_its_job_and_sweep_continues(workspace):
    command = Command(
        workspace, "-m", TWO_DEVICES, "approach=evm", "evm.tail_size=10,20,30", "trainer.max_epochs=20"
    )
    command.wait_for_output("epoch 1/20")
    os.kill(command.list_worker_pids()[1], signal.SIGKILL)
    assert command.wait_for_exit() == 1
    assert "Job 0 failed: Rank 1 was killed by SIGKILL" in command.output
    assert "1 of 3 jobs failed.\n  job 0: Rank 1 was killed by SIGKILL" in command.output
    assert command.output.count("epoch 20/20") == 1
    assert [(command.out / job / "result.json").exists() for job in "012"] == [False, True, True]
    assert not command.list_processes()

    shutil.rmtree(workspace.store / "features")
    shutil.rmtree(workspace.store / "scores")
    single_process = workspace.run(
        "approach=evm", "evm.tail_size=30", "trainer.max_epochs=20", "trainer.accelerator=cpu"
    )
    assert read_scores(single_process) == read_scores(command.out / "2")


def test_worker_error_is_printed_as_one_line(workspace):
    command = Command(workspace, TWO_DEVICES, "cache_dir=/dev/null/store")
    assert command.wait_for_exit() == 1
    assert command.output.startswith("Error: Cannot write to the store at /dev/null/store")
    assert command.output.count("\n") == 1
    assert (command.out / "error.txt").read_text() == command.output.removeprefix("Error: ")


@pytest.mark.parametrize(
    ("launcher", "number", "code"),
    [
        ("basic", signal.SIGKILL, -9),
        ("basic", signal.SIGTERM, 143),
        ("basic", signal.SIGINT, 130),
        ("parallel", signal.SIGKILL, -9),
        ("parallel", signal.SIGINT, 130),
    ],
)
def test_stopped_sweep_leaves_no_process(workspace, launcher, number, code):
    choice = [TWO_DEVICES] if launcher == "basic" else ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    command = Command(
        workspace, "-m", "seed=0,1", "trainer.max_epochs=100000", "trainer.accelerator=cpu", *choice
    )
    wait_until(lambda: len(command.list_worker_pids()) == 2)
    (os.killpg if number == signal.SIGINT else os.kill)(command.process.pid, number)
    assert command.wait_for_exit() == code
    wait_until(lambda: not command.list_processes())
    assert not list(command.out.glob("*/result.json"))


def test_parallel_jobs_train_their_base_once(workspace):
    parallel = "-m", "hydra/launcher=parallel", "hydra.launcher.n_jobs=2"
    process, out = workspace.start(*parallel, "approach=evm,openmax", "evm.tail_size=10", env=IMPORT_PATH)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert output.count("epoch 1/2") == 1
    assert read_result(out / "0")["network"] == read_result(out / "1")["network"]


def test_submitit_requeues_preempted_job_and_reports_failure(workspace):
    launcher = "-m", "hydra/launcher=submitit_local", "trainer.accelerator=cpu"
    (workspace.root / "sweep" / "1" / "config.yaml").mkdir(parents=True)  # So that job 1 cannot write it.
    command = Command(
        workspace, *launcher, "seed=0,1", "trainer.max_epochs=20", "hydra.sweep.dir=sweep", env=IMPORT_PATH
    )

    def read_logs():
        return "".join(file.read_text() for file in workspace.root.glob("sweep/.submitit/*/*.err"))

    wait_until(lambda: "epoch 1/20" in read_logs())
    for pid, arguments in command.list_processes().items():
        if "submitit.core._submit" in arguments:
            os.kill(pid, signal.SIGUSR2)
    assert command.wait_for_exit() == 1
    assert "1 of 2 jobs failed.\n  job 1: [Errno 21] Is a directory" in command.output
    assert "resuming from" in read_logs()
    assert len(read_history(workspace.root / "sweep" / "0")) == 20


def test_lock_gpus_waits_for_unlocked_gpus(tmp_path):
    def lock_three_gpus():
        with lock_gpus(tmp_path, 3, 4) as gpus:
            return gpus

    with ThreadPoolExecutor() as pool, lock_gpus(tmp_path, 1, 4) as first:
        with lock_gpus(tmp_path, 2, 4) as second:
            third = pool.submit(lock_three_gpus)
            with pytest.raises(TimeoutError):
                third.result(0.5)
        assert (first, second, third.result()) == ([0], [1, 2], [1, 2, 3])


needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@needs_two_gpus
def test_every_approach_runs_on_two_gpus(workspace):
    out = workspace.run("-m", TWO_DEVICES, "approach=softmax,eos,openmax,evm,proser", "trainer.max_epochs=6")
    for job in "01234":
        assert read_result(out / job)["device"] != "cpu"
        assert read_result(out / job)["test"]["accuracy"] > 0.5
    job_result = read_result(out / "0")
    logged = read_history(out / "0")[job_result["network"]["best_epoch"] - 1]
    assert logged["val/ccr_at_fpr/0.1"] == job_result["val"]["ccr_at_fpr"]["0.1"]


@needs_two_gpus
def test_parallel_jobs_use_distinct_gpus(workspace):
    process, out = workspace.start("-m", "hydra/launcher=parallel", "seed=0,1", "trainer.max_epochs=30")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert sorted(read_result(out / job)["config"]["trainer"]["devices"] for job in "01") == [[0], [1]]
