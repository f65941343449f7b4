"""Replayed steps give the results of eager steps. On the CPU, a recorder replaces the CUDA graph."""

import json
from pathlib import Path

import pytest
import torch
from harness import read_history, read_result, read_scores
from training.plugins import build_backbone
from training.test_callbacks import EARLY_STOPPING
from training.test_host_access import TRAINED_APPROACHES

from osr_bench.data.datamodule import Batch
from osr_bench.models.network import Network
from osr_bench.training import OpenSetModule, Softmax, cuda_graph
from osr_bench.training.acceleration import Acceleration
from osr_bench.training.recipe import TrainingRecipe
from osr_bench.training.trainer import create_trainer
from osr_bench.utils.distributed import SINGLE_PROCESS

DEFAULTS = {
    "model.backbone": "training.plugins:build_backbone",
    "optimizer.schedule": "cosine",
    "trainer.precision": 32,
    "trainer.max_epochs": 3,
    "trainer.limit_train_batches": 6,
    "proser.epochs": 3,
    "proser.lr": 0.01,
}
# A replay reads the learning rate in float32, and an eager step in float64.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}


@pytest.fixture
def run_job(workspace, device):
    """Run a job with a separate store, unless `cache_dir` is given."""

    def run(mode, *overrides):
        defaults = DEFAULTS | {"trainer.accelerator": device, "cache_dir": f"store{workspace.commands}"}
        settings = defaults | dict(override.split("=") for override in overrides)
        return workspace.run(f"trainer.cuda_graph={mode}", *(f"{k}={v}" for k, v in settings.items()))

    return run


def get_network_directory(job):
    return Path(read_result(job)["config"]["cache_dir"], "networks", read_result(job)["network"]["key"])


def load_checkpoint(job):
    return torch.load(get_network_directory(job) / "last.ckpt")


def read_outcome(job):
    """The last epoch's weights and optimizer state, every epoch's validation, and the extracted scores."""
    checkpoint = load_checkpoint(job)
    history = json.loads((get_network_directory(job) / "history.json").read_text())
    return {
        "weights": checkpoint["state_dict"],
        "optimizer": checkpoint["optimizer_states"][0]["state"],
        "step_count": checkpoint["global_step"],
        "history": [(row["train/loss"], row["val/confidence"]) for row in history],
        "scores": torch.tensor(read_scores(job)["test_score"]),
    }


def assert_same_outcome(job, expected_job, **tolerance):
    torch.testing.assert_close(read_outcome(job), read_outcome(expected_job), **TOLERANCE | tolerance)


@pytest.mark.parametrize("approach", TRAINED_APPROACHES)
def test_replay_equals_eager_under_a_cosine_schedule(run_job, replay_counts, approach):
    eager = run_job("false", f"approach={approach}")
    assert replay_counts == []
    replayed = run_job("true", f"approach={approach}")
    assert replay_counts[0] == 3 * 6 - cuda_graph.WARMUP_CALL_COUNT
    assert_same_outcome(replayed, eager)


def test_replay_equals_eager_with_adamw_warmup_and_early_stopping(run_job, replay_counts):
    overrides = "optimizer=adamw", "optimizer.warmup_epochs=1.5", *EARLY_STOPPING
    replayed = run_job("true", *overrides)
    assert replay_counts[0] == 3 * 6 - cuda_graph.WARMUP_CALL_COUNT
    assert_same_outcome(replayed, run_job("false", *overrides))


def test_validation_and_extraction_replay_and_handle_a_short_last_batch(run_job, replay_counts):
    overrides = "data.batch_size=25", "optimizer=sgd"
    replayed = run_job("true", *overrides)
    counts = [sum(read_result(replayed)["counts"][split].values()) for split in ("val", "test")]
    assert all(count % 25 for count in counts)
    val_replays, test_replays = (count // 25 - cuda_graph.WARMUP_CALL_COUNT for count in counts)
    assert replay_counts[1:] == [val_replays] * 4 + [test_replays]
    assert_same_outcome(replayed, run_job("false", *overrides))


def test_short_training_batch_runs_eagerly_between_replays(device, replay_counts):
    def fit(use_graph):
        torch.manual_seed(0)
        batches = [
            Batch(torch.randn(size, 3, 8, 8), torch.randint(4, (size,)), torch.arange(size), 1.0)
            for size in [16] * 5 + [7]
        ]
        recipe = TrainingRecipe("sgd", 0.1, {"momentum": 0.9, "weight_decay": 0.01}, "cosine")
        module = Softmax(Network(build_backbone(), 16, 4), recipe, 0)
        settings = {"accelerator": device.type, "devices": 1, "precision": "32-true", "max_epochs": 3}
        loader = torch.utils.data.DataLoader(batches, batch_size=None)
        create_trainer(settings, SINGLE_PROCESS, [Acceleration(use_graph, compile=False)]).fit(module, loader)
        return module.state_dict()

    torch.testing.assert_close(fit(True), fit(False), **TOLERANCE)
    assert replay_counts == [3 * 5 - cuda_graph.WARMUP_CALL_COUNT]


def test_proser_momentum_reset_equals_a_new_optimizer(run_job, replay_counts, monkeypatch):
    def clear_optimizer_state(module):
        OpenSetModule.on_train_epoch_start(module)
        module.trainer.optimizers[0].state.clear()

    replayed = run_job("true", "approach=proser")
    monkeypatch.setattr("osr_bench.training.PROSER.on_train_epoch_start", clear_optimizer_state)
    assert_same_outcome(replayed, run_job("false", "approach=proser"))


@pytest.fixture
def interrupt_job(run_job, monkeypatch):
    """Leave a checkpoint of the first epoch in the store `interrupted`."""

    def start_epoch(module, original=OpenSetModule.on_train_epoch_start):
        if module.current_epoch == 1:
            raise KeyboardInterrupt
        original(module)

    def interrupt(mode, *overrides):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(OpenSetModule, "on_train_epoch_start", start_epoch)
            run_job(mode, "cache_dir=interrupted", *overrides)

    return interrupt


@pytest.mark.parametrize("optimizer", ["optimizer=adam", "optimizer=sgd"])
@pytest.mark.parametrize(("first", "second"), [("true", "true"), ("true", "false"), ("false", "true")])
def test_checkpoint_resumes_on_either_path(
    run_job, interrupt_job, replay_counts, capsys, optimizer, first, second
):
    expected = run_job("false", optimizer)
    interrupt_job(first, optimizer)
    capsys.readouterr()
    resumed = run_job(second, "cache_dir=interrupted", optimizer)
    assert capsys.readouterr().err.count(", epoch ") == 2
    assert_same_outcome(resumed, expected)
    groups = [load_checkpoint(job)["optimizer_states"][0]["param_groups"] for job in (resumed, expected)]
    assert json.dumps(groups[0]) == json.dumps(groups[1])


def test_resumed_replay_schedules_the_backbone_rate(run_job, interrupt_job, replay_counts):
    schedule = "optimizer.schedule=cosine_restarts", "optimizer.restart_period=2"
    overrides = *schedule, "optimizer.backbone_lr=0.01", "trainer.label_smoothing=0.1"
    interrupt_job("true", *overrides)
    resumed = run_job("true", "cache_dir=interrupted", *overrides)
    assert 2 * 6 - cuda_graph.WARMUP_CALL_COUNT in replay_counts
    assert_same_outcome(resumed, run_job("false", *overrides))


def test_graph_checkpoint_resumes_on_a_cpu(run_job, interrupt_job, replay_counts):
    # Without dropout, whose random numbers depend on the device.
    backbone, cpu = "model.backbone=format1.plugins:build_backbone", "trainer.accelerator=cpu"
    interrupt_job("true", backbone, "optimizer=sgd")
    resumed = run_job("false", backbone, "optimizer=sgd", cpu, "cache_dir=interrupted")
    assert_same_outcome(resumed, run_job("false", backbone, "optimizer=sgd", cpu), rtol=2e-2, atol=2e-3)


def test_setting_changes_no_store_key(run_job, replay_counts):
    first = run_job("true", "cache_dir=shared", "compile=false")
    entries = sorted(Path("shared").glob("*/*/manifest.json"))
    second = run_job("false", "cache_dir=shared", "compile=true")
    assert sorted(Path("shared").glob("*/*/manifest.json")) == entries
    assert read_result(second)["settings"] == read_result(first)["settings"]


def test_mixed_precision_replay_casts_the_current_weights(run_job, replay_counts):
    overrides = "trainer.precision=bf16-mixed", "optimizer=sgd", "optimizer.lr=0.0625"
    assert_same_outcome(run_job("true", *overrides), run_job("false", *overrides), rtol=5e-2, atol=2e-2)


@pytest.mark.parametrize(
    "override",
    [
        "approach.module=training.plugins.StepScheduledLoss",
        "model=tiny_pretrained",
    ],
)
def test_declared_and_frozen_components_replay_correctly(run_job, replay_counts, override):
    overrides = [override, "optimizer.schedule=constant"]
    overrides += ["model.backbone=harness:pretrained_backbone"] * ("pretrained" in override)
    assert_same_outcome(run_job("true", *overrides), run_job("false", *overrides))
    assert 3 * 6 - cuda_graph.WARMUP_CALL_COUNT in replay_counts


@pytest.mark.parametrize("mode", ["true", "false"])
def test_validation_never_reuses_a_cache_of_earlier_weights(run_job, replay_counts, monkeypatch, mode):
    backbone = "model.backbone=training.plugins:build_caching_backbone"
    cached = run_job(mode, backbone)
    monkeypatch.setattr("training.plugins.CachingGain.use_cache", False)
    assert_same_outcome(cached, run_job("false", backbone))


def test_training_graph_is_freed_for_validation_if_memory_is_low(run_job, replay_counts, monkeypatch):
    monkeypatch.setattr(cuda_graph.CudaRecorder, "is_memory_low", lambda _: True)
    assert_same_outcome(run_job("true"), run_job("false"))
    assert replay_counts[:6:2] == [6 - cuda_graph.WARMUP_CALL_COUNT] * 3


@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
@pytest.mark.parametrize("loss", ["HostReadingLoss", "EventWaitingLoss"])
def test_failed_capture_continues_from_an_intact_state(
    run_job, device, replay_counts, capsys, loss, precision
):
    if (loss, device.type) == ("EventWaitingLoss", "cpu"):
        pytest.skip("needs a GPU")
    overrides = f"approach.module=training.plugins.{loss}", f"trainer.precision={precision}"
    with pytest.raises(SystemExit, match=r"Cannot capture the training step .*trainer.cuda_graph=auto"):
        run_job("true", *overrides)
    continued = run_job("auto", *overrides)
    assert capsys.readouterr().err.count("Continuing eagerly") == 1
    assert replay_counts  # The forward pass is still captured.
    assert_same_outcome(continued, run_job("false", *overrides))


def test_logging_in_a_declared_loss_is_never_frozen(run_job, replay_counts):
    job = run_job("auto", "approach.module=training.plugins.LoggingLoss")
    assert [row["train/epoch_squared"] for row in read_history(job)] == [0, 1, 4]


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("trainer.gradient_clip_val=1", "trainer.gradient_clip_val is set"),
        ("trainer.accumulate_grad_batches=2", "trainer.accumulate_grad_batches is above 1"),
        ("trainer.detect_anomaly=true", "trainer.detect_anomaly is set"),
        ("approach.module=training.plugins.EpochDependentLoss", "EpochDependentLoss does not declare"),
        ("approach.module=training.plugins.InheritedDeclaration", "InheritedDeclaration does not declare"),
        ("approach.module=training.plugins.CustomOptimizerLoss", "CustomOptimizer does not declare"),
        ("approach.module=training.plugins.UnfusedOptimizerLoss", "SGD has neither fused"),
        ("approach.module=training.plugins.GradientHookLoss", "overrides on_after_backward"),
        ("model.backbone=training.plugins:build_random_gain_backbone", "RandomGain does not declare"),
        ("+callbacks.a._target_=training.plugins.UndeclaredCallback", "UndeclaredCallback does not declare"),
        ("+callbacks.a._target_=training.plugins.GradientHookCallback", "overrides on_after_backward"),
    ],
)
def test_obstacle_is_logged_under_auto_and_is_an_error_under_true(
    run_job, replay_counts, capsys, override, reason
):
    with pytest.raises(SystemExit, match=f"trainer.cuda_graph=true is not possible, because .*{reason}"):
        run_job("true", override)
    run_job("auto", override, "trainer.max_epochs=1", "data.batch_size=512")
    [line] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Steps run")]
    assert "eagerly" in line
    assert reason in line
    assert replay_counts == []
