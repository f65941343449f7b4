"""LogitNorm (Wei et al., "Mitigating Neural Network Overconfidence with Logit Normalization", ICML 2022).

L = mean of -log softmax(z / (temperature (||z|| + 1e-7)))_y over the knowns, for the logits z.
"""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from osr_bench.data.datamodule import Batch
from osr_bench.training.module import OpenSetModule

NORM_OFFSET = 1e-7


class LogitNorm(OpenSetModule):
    """Cross-entropy of logits with a constant length. The scorer sees the unnormalized logits.

    Args:
        *args: The arguments of `OpenSetModule`.
        temperature: The inverse of the normalized logits' length.
    """

    applies_label_smoothing = True

    def __init__(self, *args: Any, temperature: float) -> None:
        super().__init__(*args)
        self.temperature = temperature

    def loss(self, batch: Batch) -> Tensor:
        logits = self(batch.inputs)[1]
        normalized = logits / (self.temperature * (logits.norm(dim=1, keepdim=True) + NORM_OFFSET))
        return F.cross_entropy(normalized, batch.labels, label_smoothing=self.label_smoothing)
