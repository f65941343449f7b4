"""The Objectosphere loss (Dhamija, Günther and Boult, "Reducing Network Agnostophobia", 2018).

L = L_EOS + weight * mean of max(radius - |f|, 0)^2 for a known, and |f|^2 for a negative.
"""

from typing import Any

import torch
from torch import Tensor

from osr_bench.config.job import ComponentSpec
from osr_bench.data.datamodule import Batch
from osr_bench.training.methods.eos import compute_entropic_loss
from osr_bench.training.module import OpenSetModule


def compute_magnitude_loss(features: Tensor, labels: Tensor, radius: float) -> Tensor:
    norms = torch.linalg.vector_norm(features, dim=1)
    return torch.where(labels >= 0, (radius - norms).relu(), norms).square().mean()


class Objectosphere(OpenSetModule):
    """EOS with a term on the feature norm, which is 0 for negatives at the origin.

    Args:
        *args: The arguments of `OpenSetModule`.
        radius: The lower bound on a known's feature norm.
        weight: Scales the norm term.
    """

    monitor = "val/confidence"
    negatives = "paired"
    applies_label_smoothing = True

    def __init__(self, *args: Any, radius: float, weight: float) -> None:
        super().__init__(*args)
        self.radius, self.weight = radius, weight
        # Without a bias, features at the origin give a uniform softmax.
        self.head_spec = ComponentSpec(name="linear", arguments={"bias": False})

    def loss(self, batch: Batch) -> Tensor:
        features, logits = self(batch.inputs)
        magnitude = compute_magnitude_loss(features, batch.labels, self.radius)
        entropic = compute_entropic_loss(logits, batch.labels, label_smoothing=self.label_smoothing)
        return entropic + self.weight * magnitude
