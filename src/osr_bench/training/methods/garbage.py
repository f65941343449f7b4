"""A background class, as in Palechor, Bhoumik and Günther's ImageNet protocols (2023).

L = cross-entropy over C + 1 classes, each weighted by the inverse of its size.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from osr_bench.config.job import ComponentSpec
from osr_bench.data.datamodule import Batch
from osr_bench.training.module import OpenSetModule


class Garbage(OpenSetModule):
    """Negatives form one more class, the last."""

    monitor = "val/confidence"
    negatives = "mixed"
    applies_label_smoothing = True
    head_spec = ComponentSpec(name="linear", arguments={"extra_outputs": 1})

    def on_train_start(self) -> None:
        labels = vars(self.trainer)["datamodule"].splits["train"].labels
        sizes = np.bincount(labels % (self.num_known + 1), minlength=self.num_known + 1).clip(min=1)
        self.class_weights = torch.tensor(sizes.mean() / sizes, dtype=torch.float32, device=self.device)

    def loss(self, batch: Batch) -> Tensor:
        targets = batch.labels.masked_fill(batch.labels < 0, self.num_known)
        logits, weights = self(batch.inputs)[1], self.class_weights
        if not self.label_smoothing:
            return F.cross_entropy(logits, targets, weights)
        # As in the other losses, the negatives' target is not smoothed.
        known, negative = (
            F.cross_entropy(logits, targets, weights, reduction="none", label_smoothing=smoothing)
            for smoothing in (self.label_smoothing, 0)
        )
        return torch.where(batch.labels >= 0, known, negative).sum() / weights[targets].sum()
