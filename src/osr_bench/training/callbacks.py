"""Callbacks for epoch selection, checkpoints and progress bars."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from osr_bench.training.checkpoints import AsyncCheckpoints
from osr_bench.training.module import OpenSetModule
from osr_bench.utils.progress import create_progress_bar

log = logging.getLogger(__name__)

EpochMetrics = dict[str, float | None]


class BestEpoch(Callback):
    """Records each epoch's metrics, and keeps the weights of the first epoch with the best `monitor`.

    Both are saved in the run's checkpoint, so no interruption can make them inconsistent with it.

    Args:
        checkpoint: The file that each epoch replaces.
        on_epoch: Called with the history once an epoch's checkpoint is on the disk.
        early_stop_epochs: Training stops after this many epochs without a better `monitor`.

    Attributes:
        history: One row of metrics per epoch. None replaces a value that is not finite.
        weights: The selected epoch's state dict, on the host.
        epoch: The selected epoch, counted from 1.
        value: Its value of the module's `monitor`, negated if lower is better.
    """

    state_key = "BestEpoch"  # Checkpoints hold the state under this name, whatever the class is called.
    STATE = ("history", "weights", "epoch", "value", "precisions")

    def __init__(
        self,
        checkpoint: Path,
        on_epoch: Callable[[list[EpochMetrics]], None],
        early_stop_epochs: int | None = None,
    ) -> None:
        self.checkpoint, self.on_epoch, self.early_stop_epochs = checkpoint, on_epoch, early_stop_epochs
        self.history: list[EpochMetrics] = []
        self.weights: dict[str, Tensor] = {}
        self.epoch, self.value = 0, -math.inf
        self.precisions: list[str] = []  # Several, if `auto` resolved differently after a resumption.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.precision not in self.precisions:
            if self.precisions:
                log.warning(f"This run began in {self.precisions[0]}, and continues in {trainer.precision}.")
            self.precisions.append(str(trainer.precision))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, OpenSetModule)
        row = {
            "epoch": len(self.history) + 1,
            "train/loss": pl_module.compute_mean_training_loss(),
            **pl_module.epoch_metrics,
        }
        # Values from `self.log`. Lightning would repeat the built-in metrics of an earlier validation.
        row |= {
            name: float(value)
            for name, value in trainer.callback_metrics.items()
            if name not in row and name not in pl_module.built_in_metric_names
        }
        self.history.append({name: value if math.isfinite(value) else None for name, value in row.items()})
        metric = pl_module.get_monitorable_metrics().get(pl_module.monitor)
        sign = -1 if metric and metric.lower_is_better else 1
        if (value := sign * row.get(pl_module.monitor, math.nan)) > self.value:
            self.epoch, self.value = len(self.history), value
            self.weights = {name: t.to("cpu", copy=True) for name, t in pl_module.state_dict().items()}
        if self.early_stop_epochs and self.epoch and len(self.history) - self.epoch >= self.early_stop_epochs:
            trainer.should_stop = True
        # An epoch is reported once it is durable, so that no resumed run repeats a reported epoch.
        on_saved = partial(self.on_epoch, list(self.history))
        trainer.save_checkpoint(self.checkpoint, storage_options={"on_saved": on_saved})

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Raise the error of a failed checkpoint write."""
        assert isinstance(trainer.strategy.checkpoint_io, AsyncCheckpoints)
        trainer.strategy.checkpoint_io.wait_for_write()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        checkpoint["should_stop"] = trainer.should_stop  # Lightning would resume a run that stopped early.

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        trainer.should_stop = checkpoint.get("should_stop", False)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.STATE}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state_dict.items() if name in self.STATE})


class Progress(Callback):
    """One progress bar for all epochs of a fit, or for a prediction.

    Args:
        description: The bar's label.
    """

    def __init__(self, description: str) -> None:
        self.description = description

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps_per_epoch = trainer.num_training_batches
        total, initial = steps_per_epoch * (trainer.max_epochs or 0), steps_per_epoch * trainer.current_epoch
        self.bar = create_progress_bar(None, self.description, total=total, initial=initial, unit="batch")

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = create_progress_bar(
            None, self.description, total=sum(trainer.num_predict_batches), unit="batch"
        )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    on_predict_batch_end = on_train_batch_end
    on_predict_end = on_train_end
