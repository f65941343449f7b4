"""Adversarial reciprocal points (Chen, Peng, Wang and Tian, 2021), without the generator.

With d_c the mean squared difference between f and a trainable point q_c, and z_c = d_c - f . q_c,
L = cross-entropy over z / temperature + weight * mean of max(d_y - R + 1, 0), with a trainable radius R.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from osr_bench.config.job import ComponentSpec
from osr_bench.data.datamodule import Batch
from osr_bench.training.module import OpenSetModule


class ARPL(OpenSetModule):
    """Trains a `ReciprocalHead`.

    Args:
        *args: The arguments of `OpenSetModule`.
        weight: Scales the margin term.
        temperature: Divides the logits in the cross-entropy.
    """

    applies_label_smoothing = True

    def __init__(self, *args: Any, weight: float, temperature: float) -> None:
        super().__init__(*args)
        self.weight, self.temperature = weight, temperature
        self.radius = nn.Parameter(torch.zeros(()))
        self.head_spec = ComponentSpec(name="reciprocal", arguments={})

    def loss(self, batch: Batch) -> Tensor:
        features, logits = self(batch.inputs)
        target_points = self.network.head.points[batch.labels]
        excess = ((features - target_points).square().mean(dim=1) - self.radius + 1).relu()
        cross_entropy = F.cross_entropy(
            logits / self.temperature, batch.labels, label_smoothing=self.label_smoothing
        )
        return cross_entropy + self.weight * excess.mean()
