"""The baseline: a softmax classifier, scored by its top probability (Hendrycks and Gimpel, 2017).

L = mean of -log p_y over the knowns.
"""

from torch import Tensor
from torch.nn import functional as F

from osr_bench.data.datamodule import Batch
from osr_bench.training.module import OpenSetModule


class Softmax(OpenSetModule):
    """Cross-entropy on the known classes."""

    applies_label_smoothing = True

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self(batch.inputs)[1], batch.labels, label_smoothing=self.label_smoothing)
