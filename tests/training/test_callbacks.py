"""The config's `callbacks` section."""

import pytest
from harness import read_history, read_result

from osr_bench.training.callbacks import BestEpoch

# No accuracy improves by `min_delta`, so the run stops after its third epoch.
EARLY_STOPPING = (
    "+callbacks.stop._target_=pytorch_lightning.callbacks.EarlyStopping",
    "+callbacks.stop.monitor=val/accuracy",
    "+callbacks.stop.mode=max",
    "+callbacks.stop.min_delta=1",
    "+callbacks.stop.patience=2",
)
LIMITS = "trainer.max_epochs=5", "trainer.limit_train_batches=2", "trainer.accelerator=cpu"


def test_early_stopping_ends_training_and_changes_settings_and_store_key(workspace):
    complete, stopped = workspace.run(*LIMITS), workspace.run(*LIMITS, *EARLY_STOPPING)
    assert len(read_history(complete)) == 5
    assert read_history(stopped) == read_history(complete)[:3]
    assert read_result(stopped)["network"]["key"] != read_result(complete)["network"]["key"]
    assert read_result(stopped)["settings"]["callbacks.stop.patience"] == 2
    assert not any("callbacks" in name for name in read_result(complete)["settings"])


@pytest.mark.parametrize("interrupted_epoch", [2, 3])
def test_resumed_run_stops_at_the_same_epoch(workspace, monkeypatch, capsys, interrupted_epoch):
    def save_and_interrupt(callback, trainer, module, save=BestEpoch.on_train_epoch_end):
        save(callback, trainer, module)
        if len(callback.history) == interrupted_epoch:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(BestEpoch, "on_train_epoch_end", save_and_interrupt)
        workspace.run(*LIMITS, *EARLY_STOPPING)
    assert len(read_history(workspace.run(*LIMITS, *EARLY_STOPPING))) == 3
    assert "resuming from" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+callbacks.a._target_=torch.nn.ReLU"], r"callbacks\.a\._target_ to be a Callback, got torch"),
        ([*EARLY_STOPPING, "+callbacks.stop.typo=1"], "EarlyStopping.*typo"),
    ],
)
def test_invalid_callback_is_reported(workspace, overrides, message):
    with pytest.raises(SystemExit, match=message):
        workspace.run(*overrides)
