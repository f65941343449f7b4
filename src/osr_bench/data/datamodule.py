"""The DataModule: uint8 batches from the loaders, augmented and normalized on the device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from osr_bench.data.loading import Batches, BatchLoader, SplitReader, reset_memory_peak
from osr_bench.data.preprocessing import Preprocessor
from osr_bench.data.sampling import Negatives, Request, Rows, ShuffledBatches, list_ordered_batches
from osr_bench.data.sources import CachedImages, ResizedImages, StreamedImages, TrimmedTokens
from osr_bench.utils.distributed import DistributedContext
from osr_bench.utils.processes import get_core_count

MAX_DECODING_WORKERS, MAX_READING_WORKERS = 16, 4


@dataclass
class Batch:
    """The argument of `OpenSetModule.loss`.

    Attributes:
        inputs: Shape (N, ...), preprocessed and on the device.
        labels: Shape (N,): 0..C-1 for knowns, -1 for negatives.
        rows: Shape (N,): each sample's index in its split.
        weight: This rank's fraction of the global batch, times the number of ranks.
    """

    inputs: Tensor
    labels: Tensor
    rows: Tensor
    weight: float


class OpenSetData(LightningDataModule):
    """Yields a `Batch` for each step. Validation and prediction use every sample of a split.

    Args:
        splits: The samples by split name. Fitting uses `train` and `val`.
        batch_size: The batch size over all ranks in training, and of each rank otherwise.
        seed: Seeds the order and the augmentation.
        preprocessor: Transforms each batch on the device.
        workers: The number of loader processes. None chooses by the source and the core count.
        negatives: How training batches include negatives. None excludes them.
        calibrate: Whether validation has a second loader, over the training samples.
    """

    def __init__(
        self,
        splits: Mapping[str, Batches],
        *,
        batch_size: int,
        seed: int,
        preprocessor: Preprocessor,
        workers: int | None,
        negatives: Negatives = None,
        calibrate: bool = False,
    ) -> None:
        super().__init__()
        self.splits, self.batch_size, self.seed, self.workers = splits, batch_size, seed, workers
        self.preprocessor, self.negatives, self.calibrate = preprocessor, negatives, calibrate
        self._readers: dict[str, SplitReader] = {}
        self._loaders: list[BatchLoader] = []

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        device = self.trainer.strategy.root_device
        reset_memory_peak(device)
        for split, batches in self.splits.items():
            rows = np.arange(len(batches.labels))
            if (stage, split, self.negatives) == ("fit", "train", None):
                rows = self._get_training_rows()
            self._readers[split] = SplitReader(batches, rows, self._count_workers(batches, device), device)

    def teardown(self, stage: str = "") -> None:
        """Stop the workers and free the device now: reference cycles keep this object alive for longer."""
        while self._loaders:
            self._loaders.pop().stop_workers()
        for reader in self._readers.values():
            reader.resident_samples = None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> BatchLoader:
        labels = self.splits["train"].labels
        negative_indices = np.flatnonzero(labels < 0) if self.negatives == "paired" else None
        rows, distributed = self._get_training_rows(), DistributedContext.from_trainer(self.trainer)
        batches = ShuffledBatches(
            rows,
            self.batch_size,
            self.seed,
            distributed,
            0,
            negative_indices,
            self.preprocessor.random_value_count,
        )
        return self._create_loader("train", batches)

    def val_dataloader(self) -> list[BatchLoader]:
        """The validation split, then the unaugmented training samples if the module calibrates on them."""
        loaders = [self._create_ordered_loader("val")]
        if self.calibrate:
            loaders.append(self.create_unaugmented_train_loader())
        return loaders

    def create_unaugmented_train_loader(self) -> BatchLoader:
        return self._create_ordered_loader("train", self._get_training_rows())

    def predict_dataloader(self) -> dict[str, BatchLoader]:
        return {
            name: self._create_ordered_loader(name, batches.rows) for name, batches in self.splits.items()
        }

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> Batch:
        random_values = batch["random_values"]
        inputs = self.preprocessor.transform_batch(
            batch["inputs"], random_values if random_values.shape[1] else None
        )
        return Batch(inputs, batch["labels"], batch["rows"], batch["weight"])

    def _get_training_rows(self) -> Rows:
        return np.flatnonzero((self.splits["train"].labels >= 0) | (self.negatives == "mixed"))

    def _create_ordered_loader(self, split: str, rows: Rows | None = None) -> BatchLoader:
        rows = np.arange(len(self.splits[split].labels)) if rows is None else rows
        distributed = DistributedContext.from_trainer(self.trainer)
        source = self.splits[split].source
        lengths = source.lengths if isinstance(source, TrimmedTokens) else None
        return self._create_loader(split, list_ordered_batches(rows, self.batch_size, distributed, lengths))

    def _create_loader(self, split: str, sampler: ShuffledBatches | list[Request]) -> BatchLoader:
        self._loaders.append(BatchLoader(self._readers[split], sampler))
        return self._loaders[-1]

    def _count_workers(self, batches: Batches, device: torch.device) -> int:
        assert self.trainer is not None
        if self.workers is not None:
            return self.workers
        core_count = max(1, get_core_count() // self.trainer.num_devices)
        if isinstance(batches.source, StreamedImages | ResizedImages):
            return min(MAX_DECODING_WORKERS, core_count)
        # Reading cached pixels is faster without workers, unless a GPU would wait for it.
        if isinstance(batches.source, CachedImages) and device.type == "cuda":
            return min(MAX_READING_WORKERS, core_count)
        return 0
