"""Adaptive decision boundaries (Zhang, Xu and Lin, "Deep Open Intent Classification with ADB", AAAI 2021).

L = mean of | |f - m_y| - R_y |, with fixed class centroids m_c. Only the radii R_c train.
"""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from osr_bench.config.job import ComponentSpec
from osr_bench.data.datamodule import Batch
from osr_bench.metrics.operating_point import figures_at_threshold
from osr_bench.training.module import OpenSetModule
from osr_bench.training.monitoring import MonitoredMetric
from osr_bench.training.recipe import TrainingRecipe
from osr_bench.utils.distributed import DistributedContext


class ADB(OpenSetModule):
    """Fits the radii of a `BoundaryHead` on a trained network, by Adam at a constant learning rate.

    The loss is lowest at each class's median distance. As in the authors' code, dropout and augmentation stay
    active, so that the radii hold more than half of the knowns once they are off.

    Args:
        *args: The arguments of `OpenSetModule`.
        lr: Adam's learning rate.
    """

    monitor = "val/macro_f1"
    applies_label_smoothing = True  # It belongs to the base network. This loss has no cross-entropy.
    monitorable_metrics: ClassVar = {monitor: MonitoredMetric(needs_negatives=False)}

    def __init__(self, *args: Any, lr: float) -> None:
        super().__init__(*args)
        self.recipe = TrainingRecipe("adam", lr)
        self.network.requires_grad_(False)
        self.head_spec = ComponentSpec(name="boundary", arguments={})

    def loss(self, batch: Batch) -> Tensor:
        head, features = self.network.head, self(batch.inputs)[0]
        distances = torch.linalg.vector_norm(features - head.centroids[batch.labels], dim=1)
        return (distances - head.radii[batch.labels]).abs().mean()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.modules.batchnorm._NormBase):  # Its statistics would move the features.
                layer.eval()
        return self

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Set the centroids to the class means of the unaugmented training samples."""
        trainer: Any = self.trainer
        centroids = self.network.head.centroids
        sums = centroids.new_zeros(len(centroids), centroids.shape[1] + 1, dtype=torch.float64)
        self.eval()
        for host_batch in trainer.datamodule.create_unaugmented_train_loader():
            batch = self._apply_batch_transfer_handler(host_batch)
            with trainer.precision_plugin.forward_context():
                features = self(batch.inputs)[0].double()
            memberships = nn.functional.one_hot(batch.labels, len(centroids)).double() * batch.weight
            sums += memberships.T @ nn.functional.pad(features, (0, 1), value=1)  # The last column counts.
        self.train()
        sums = torch.stack(DistributedContext.from_trainer(trainer).gather(sums.cpu())).sum(dim=0)
        centroids.copy_(sums[:, :-1] / sums[:, -1:])

    def compute_validation_metrics(self, features: Tensor, logits: Tensor, labels: Tensor) -> dict[str, Any]:
        score, label = logits.max(dim=1)
        parts = DistributedContext.from_trainer(self.trainer).gather((label.cpu(), score.cpu(), labels.cpu()))
        label, score, target = map(torch.cat, zip(*parts, strict=True))
        metrics = super().compute_validation_metrics(features, logits, labels)
        return {
            "val": metrics["val"] | {"macro_f1": figures_at_threshold(label, score, target, 0)["macro_f1"]}
        }
