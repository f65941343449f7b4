"""PROSER (Zhou, Ye and Zhan, "Learning Placeholders for Open-Set Recognition", 2021), as the thesis ran it.

With the dummy as class C: L = mixup_weight * CE(mixtures of two classes, C) + class_weight * CE(z, y)
+ dummy_weight * CE(z without y, C).
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn import functional as F

from osr_bench.config.job import ComponentSpec
from osr_bench.data.datamodule import Batch
from osr_bench.metrics.confidence import AverageConfidence
from osr_bench.metrics.oscr import OSCR
from osr_bench.training.losses import compute_masked_mean
from osr_bench.training.module import OpenSetModule
from osr_bench.training.recipe import TrainingRecipe
from osr_bench.utils.distributed import DistributedContext

SELECTION_TEMPERATURE = 1024


def compute_mixup_loss(logits: Tensor, is_mixed: Tensor) -> Tensor:
    """Mixtures of two different classes belong to the dummy, the last output. 0 if there are none."""
    return -compute_masked_mean(logits.log_softmax(dim=1)[:, -1], is_mixed)


def compute_dummy_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """With its true class removed, a known belongs to the dummy."""
    return -logits.scatter(1, labels[:, None], -1e9).log_softmax(dim=1)[:, -1].mean()


def compute_dummy_bias(margins: Tensor, quantile: float) -> Tensor:
    """Return the bias at which the dummy is the top logit for a `quantile` of samples, not interpolated."""
    return margins.kthvalue(int(quantile * len(margins)) + 1).values


class PROSER(OpenSetModule):
    """Fine-tunes a network with a `PlaceholderHead`, by SGD at a constant learning rate.

    Args:
        *args: The arguments of `OpenSetModule`.
        num_dummies: The number of dummy classifiers.
        lr: SGD's learning rate.
        momentum: SGD's momentum, whose buffers are reset in each epoch.
        weight_decay: SGD's weight decay.
        mixup_alpha: Both parameters of the Beta distribution of the mixing ratio.
        mixup_weight: Scales the mixtures' term.
        class_weight: Scales the cross-entropy of the true class.
        dummy_weight: Scales the cross-entropy of the dummy.
        bias: Whether each validation calibrates the dummy's bias.
        bias_quantile: The fraction of training knowns that the calibrated dummy rejects.
    """

    monitor = "val/dummy_auroc"
    applies_label_smoothing = True

    mixup_alpha: Tensor

    def __init__(
        self,
        *args: Any,
        num_dummies: int,
        lr: float,
        momentum: float,
        weight_decay: float,
        mixup_alpha: float,
        mixup_weight: float,
        class_weight: float,
        dummy_weight: float,
        bias: bool,
        bias_quantile: float,
    ) -> None:
        super().__init__(*args)
        self.recipe = TrainingRecipe("sgd", lr, {"momentum": momentum, "weight_decay": weight_decay})
        self.register_buffer("mixup_alpha", torch.tensor(float(mixup_alpha)), persistent=False)
        self.mixup_weight, self.class_weight, self.dummy_weight = mixup_weight, class_weight, dummy_weight
        self.calibrates, self.bias_quantile = bias, bias_quantile
        self.dummy_oscr, self.dummy_confidence = OSCR(), AverageConfidence()
        self.head_spec = ComponentSpec(name="placeholder", arguments={"num_dummies": num_dummies})

    def loss(self, batch: Batch) -> Tensor:
        half = len(batch.labels) // 2
        permutation = torch.randperm(half, device=self.device)
        # Validating the arguments would read them on the host.
        ratio = Beta(self.mixup_alpha, self.mixup_alpha, validate_args=False).sample()
        hidden = self.network.early(batch.inputs[:half])
        _, mixed = self.network.forward_late(hidden * ratio + hidden[permutation] * (1 - ratio))
        logits, labels = self.network(batch.inputs[half:])[1], batch.labels[half:]
        return (
            self.mixup_weight * compute_mixup_loss(mixed, batch.labels[:half] != batch.labels[permutation])
            + self.class_weight * F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
            + self.dummy_weight * compute_dummy_loss(logits, labels)
        )

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        # The thesis builds a new optimizer for each epoch. A captured graph needs the same buffers.
        for state in self.trainer.optimizers[0].state.values():
            if (momentum := state.get("momentum_buffer")) is not None:
                momentum.zero_()

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self.network.head.dummy_bias.zero_()  # Both loaders run without it, and the metrics add the new one.

    def compute_validation_metrics(self, features: Tensor, logits: Tensor, labels: Tensor) -> dict[str, Any]:
        bias = self.network.head.dummy_bias
        if self.calibrates:
            _, train_logits, _ = self.pop_validation_outputs(1)
            margins = DistributedContext.from_trainer(self.trainer).gather(
                (train_logits[:, :-1].amax(dim=1) - train_logits[:, -1]).cpu()
            )
            bias.copy_(compute_dummy_bias(torch.cat(margins), self.bias_quantile))
            logits[:, -1] = logits[:, -1].float() + bias
        softened = (logits / SELECTION_TEMPERATURE).softmax(dim=1)
        self.dummy_oscr.update(labels, softened[:, :-1].amax(dim=1) - softened[:, -1], labels)
        auroc = self.dummy_oscr.compute()["auroc"]
        probabilities = logits.softmax(dim=1)
        self.dummy_confidence.update(probabilities, probabilities[:, -1], labels)
        dummy_metrics = {
            "dummy_auroc": max(auroc, 1 - auroc),
            "dummy_confidence": self.dummy_confidence.compute(),
        }
        return {
            "val": super().compute_validation_metrics(features, logits, labels)["val"] | dummy_metrics,
            "bias": bias,
        }
