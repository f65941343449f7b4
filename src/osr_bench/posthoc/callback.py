"""Lightning callbacks that gather a network's outputs, and fit scorers on them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from osr_bench.posthoc.samples import Head
from osr_bench.posthoc.scorer import Grid, Prediction, Scorer
from osr_bench.utils.distributed import DistributedContext

# A copy to the host synchronizes with the device, so many batches are copied at once.
BATCHES_PER_COPY = 256


class Outputs(NamedTuple):
    """The result of `predict_step`.

    Attributes:
        features: Shape (N, D).
        logits: Shape (N, C), or (N, 0) without logits.
        labels: Shape (N,).
        rows: Shape (N,). Each sample's index in its split.
    """

    features: Tensor
    logits: Tensor
    labels: Tensor
    rows: Tensor


class OutputCollector(Callback):
    """Gathers the outputs of `trainer.predict(module, {"train": ..., "val": ...})`.

    Attributes:
        outputs (dict[str, Outputs]): Each split on every rank, sorted and without the sampler's padding.
    """

    def on_predict_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Discard the batches of the previous run."""
        self._batches: dict[int, list[Outputs]] = defaultdict(list)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Outputs,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Store the batch's outputs."""
        batches = self._batches[dataloader_idx]
        batches.append(outputs)
        if len(batches) % BATCHES_PER_COPY == 0:
            batches[-BATCHES_PER_COPY:] = _copy_to_host(batches[-BATCHES_PER_COPY:])

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Gather the batches of all ranks into `outputs`."""
        self.outputs: dict[str, Outputs] = {}
        for index, name in enumerate(trainer.predict_dataloaders or ()):
            rank_batches = DistributedContext.from_trainer(trainer).gather(
                _copy_to_host(self._batches.pop(index, []))
            )
            self.outputs[name] = _merge_batches([batch for batches in rank_batches for batch in batches])


class PosthocCallback(OutputCollector):
    """Fits scorers on the split named "train", if there is one, and scores the other splits.

    Args:
        scorers: The scorers.
        distributed: The ranks that share the computation, if each runs its own trainer over all samples.
            Defaults to the trainer's ranks.
        head: The network's last linear layer, if a scorer needs it.

    Attributes:
        predictions (dict[str, list[Prediction]]): For each split, one prediction for each scorer.
    """

    def __init__(
        self,
        scorers: Sequence[Scorer],
        distributed: DistributedContext | None = None,
        head: Head | None = None,
    ) -> None:
        self.scorers, self.distributed, self.head = scorers, distributed, head

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Gather the outputs, fit the scorers and set `predictions`."""
        super().on_predict_epoch_end(trainer, pl_module)
        grid = Grid(self.scorers, self.distributed or DistributedContext.from_trainer(trainer))
        self.predictions: dict[str, list[Prediction]] = {}
        for name, split in sorted(self.outputs.items(), key=lambda item: item[0] != "train"):
            features, logits = split.features.to(pl_module.device), split.logits
            if name == "train":
                grid.fit(features, split.labels, logits if logits.shape[1] else None, self.head)
            else:
                self.predictions[name] = grid.predict(features, logits if logits.shape[1] else None)


def _copy_to_host(batches: list[Outputs]) -> list[Outputs]:
    return [Outputs(*(part.cpu() for part in batch)) for batch in batches]


def _merge_batches(batches: list[Outputs]) -> Outputs:
    merged = batches[0] if len(batches) == 1 else Outputs(*map(torch.cat, zip(*batches, strict=True)))
    if (merged.rows.diff() > 0).all():
        return merged
    rows, order = merged.rows.sort(stable=True)
    first = order[rows.diff(prepend=rows[:1] - 1) > 0]
    return Outputs(*(part[first] for part in merged))
