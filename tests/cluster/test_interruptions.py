import shutil
import signal
from functools import partial

import pytest
from cluster.fault_injection import inject_signal, inject_signal_as_import_error
from cluster.processes import Command, read_outputs, wait_until
from harness import read_history, read_result

from osr_bench.training import trainer

CPU = "trainer.accelerator=cpu"
SWEEP = "-m", "approach=evm,proser", "evm.tail_size=10", "trainer.max_epochs=3", "hydra.sweep.dir=sweep", CPU
SIGNAL_POINTS = [  # Each command is interrupted later than the previous one.
    ("osr_bench.training.methods.softmax:Softmax.loss", 3, signal.SIGTERM),
    ("os:fsync", 4, signal.SIGKILL),  # The plan, the job, the first checkpoint, and now the second.
    ("osr_bench.training.module:OpenSetModule.compute_validation_metrics", 2, signal.SIGINT),
    ("osr_bench.storage.store:_commit_entry", 1, signal.SIGKILL),
    ("osr_bench.training.inference_module:InferenceModule.predict_step", 2, signal.SIGINT),
    ("osr_bench.storage.store:_commit_entry", 2, signal.SIGTERM),
    ("osr_bench.posthoc.scorer:Grid.predict", 1, signal.SIGTERM),
    ("osr_bench.pipeline.evaluation:_get_versions", 1, signal.SIGKILL),
    ("osr_bench.training.methods.proser:PROSER.compute_validation_metrics", 2, signal.SIGTERM),
]


def test_sweep_interrupted_at_every_stage_equals_uninterrupted_sweep(workspace):
    sweep = workspace.root / "sweep"
    workspace.run(*SWEEP)
    expected = [read_outputs(workspace.store, sweep / job) for job in "01"]
    shutil.rmtree(sweep)
    shutil.rmtree(workspace.store)

    for point in SIGNAL_POINTS:
        command, number = Command(workspace, *SWEEP, prepare=partial(inject_signal, *point)), point[-1]
        assert command.wait_for_exit() == (-number if number == signal.SIGKILL else 128 + number), point
        assert "Traceback" not in command.output
        assert (sweep / "0" / "result.json").exists() == (point is SIGNAL_POINTS[-1])
        assert not (sweep / "1" / "result.json").exists()
    last = Command(workspace, *SWEEP)
    assert last.wait_for_exit() == 0
    assert [line[:17] for line in last.output.splitlines() if ", epoch" in line] == ["proser, epoch 2/2"]
    assert [read_outputs(workspace.store, sweep / job) for job in "01"] == expected


def test_signal_converted_to_error_still_stops_sweep(workspace):
    command = Command(workspace, "-m", "seed=0,1", prepare=inject_signal_as_import_error)
    assert command.wait_for_exit() == 128 + signal.SIGTERM
    assert not (command.out / "1").exists()


def test_sigint_stops_loader_workers_without_traceback(workspace):
    point = partial(inject_signal, "osr_bench.training.methods.softmax:Softmax.loss", 3, signal.SIGINT)
    command = Command(workspace, "data.workers=2", prepare=point)
    assert command.wait_for_exit() == 128 + signal.SIGINT
    assert "Traceback" not in command.output
    wait_until(lambda: not command.list_processes())


def test_longer_run_resumes_shorter_run_with_any_worker_count(workspace):
    expected = read_outputs(workspace.store, workspace.run("trainer.max_epochs=3", "data.workers=0", CPU))
    shutil.rmtree(workspace.store)
    workspace.run("trainer.max_epochs=1", "data.workers=1", CPU)
    longer = Command(workspace, "trainer.max_epochs=3", "data.workers=2", CPU)
    assert longer.wait_for_exit() == 0
    assert "epoch 1/" not in longer.output
    assert read_outputs(workspace.store, longer.out) == expected


def test_waiting_job_acquires_lock_of_killed_job(workspace):
    suspend = partial(
        inject_signal, "osr_bench.training.module:OpenSetModule.compute_validation_metrics", 2, signal.SIGSTOP
    )
    lock_holder = Command(workspace, prepare=suspend)
    lock_holder.wait_for_output("epoch 1/2")
    waiting = Command(workspace, "approach=openmax")
    waiting.wait_for_output("Waiting for another job")
    lock_holder.process.kill()
    assert waiting.wait_for_exit() == 0
    assert "epoch 2/2" in waiting.output
    assert "epoch 1/2" not in waiting.output


@pytest.mark.filterwarnings("ignore:.*mkldnn")
def test_run_resumed_in_another_precision_records_both(workspace, monkeypatch):
    monkeypatch.setattr(trainer, "get_native_precision", lambda _: "32-true")
    first = workspace.run("trainer.max_epochs=1", CPU)
    monkeypatch.setattr(trainer, "get_native_precision", lambda _: "bf16-mixed")
    second = workspace.run(CPU)
    assert read_result(second)["network"]["precision"] == "32-true, bf16-mixed"
    assert read_history(second)[:1] == read_history(first)
