"""The LightningModule that every trained approach builds on."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from osr_bench.config.job import ComponentSpec
from osr_bench.data.datamodule import Batch
from osr_bench.data.sampling import Negatives
from osr_bench.errors import InputError
from osr_bench.metrics.confidence import AverageConfidence
from osr_bench.metrics.oscr import OSCR
from osr_bench.models.network import Network
from osr_bench.posthoc import MaxSoftmax, Scorer
from osr_bench.posthoc.samples import Samples
from osr_bench.storage.migrations import migrate_weights
from osr_bench.training.inference_module import InferenceModule
from osr_bench.training.monitoring import BUILT_IN_METRICS, MonitoredMetric
from osr_bench.training.recipe import TrainingRecipe
from osr_bench.utils.distributed import DistributedContext
from osr_bench.utils.mappings import flatten_mapping

# Reading the loss makes the host wait for the device, so it is not done at every step.
STEPS_BETWEEN_CHECKS = 50


class OpenSetModule(InferenceModule):
    """Trains a network. A subclass defines `loss`, and takes its settings as keyword arguments after `*args`.

    A subclass that sets `capturable = True` may run as a CUDA graph; docs/extending.md has the conditions.

    Args:
        network: Maps inputs to features and logits.
        recipe: The optimizer and its schedule.
        seed: Seeds each epoch's random numbers.

    Attributes:
        monitor: The metric whose first best value selects the epoch. `trainer.monitor` replaces it.
        monitorable_metrics: The further metrics that the module logs and `trainer.monitor` may name.
        label_smoothing: The value of `trainer.label_smoothing`, for the knowns' cross-entropy.
        applies_label_smoothing: Whether `loss` reads `label_smoothing`. A subclass that overrides `loss` or
            `training_step` does not inherit it.
        negatives: None, `"mixed"` (shuffled with the knowns), or `"paired"` (one for each known).
        head_spec: The head that the loss needs, which `build_module` gives the network. None keeps its head.
        epoch_metrics: After each epoch, its validation metrics, which are the same on every rank.

    Examples:
        >>> class HingeLoss(OpenSetModule):
        ...     def loss(self, batch):
        ...         features, logits = self(batch.inputs)
        ...         return nn.functional.multi_margin_loss(logits, batch.labels)
        >>> HingeLoss.monitor
        'val/accuracy'
    """

    monitor: str = "val/accuracy"
    monitorable_metrics: ClassVar[Mapping[str, MonitoredMetric]] = {}
    applies_label_smoothing: ClassVar[bool] = False
    negatives: ClassVar[Negatives] = None
    head_spec: ComponentSpec | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A declaration holds only for the loss that its class had, which a subclass or a mixin may replace.
        names = {"loss", "training_step", "applies_label_smoothing"}
        owner = next(base for base in cls.__mro__ if names & vars(base).keys())
        if "applies_label_smoothing" not in vars(owner):
            cls.applies_label_smoothing = False

    def __init__(self, network: Network, recipe: TrainingRecipe, seed: int) -> None:
        super().__init__()
        self.network, self.recipe, self.seed, self.num_known = network, recipe, seed, network.num_known
        self.label_smoothing = recipe.label_smoothing
        self.scorer: Scorer = MaxSoftmax()  # For validation. The pipeline sets the approach's scorer.
        self.calibrates = False  # Whether validation also runs over the training samples, as loader 1.
        self.built_in_metric_names: set[str] = set()
        self.oscr, self.confidence = OSCR(), AverageConfidence()

    def loss(self, batch: Batch) -> Tensor:
        """Return the scalar loss of `batch.inputs`, shape (N, ...), and `batch.labels`, shape (N,)."""
        raise NotImplementedError

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict(migrate_weights(state_dict, self.state_dict()), *args, **kwargs)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, shape (N, D), and the logits, shape (N, C) or wider."""
        return self.network(inputs)

    def get_backbone_parts(self) -> list[nn.Module]:
        return [self.network.early, self.network.late]

    def compute_validation_metrics(self, features: Tensor, logits: Tensor, labels: Tensor) -> dict[str, Any]:
        """Return the validation metrics, from this rank's float64 logits. Every rank calls it."""
        self.oscr.update(*self.scorer.score(Samples(features, logits)), labels)
        probabilities = logits.softmax(dim=1)[:, : self.num_known]
        # Without an output for "unknown", the lowest possible top probability is 1 / C.
        offset = 1 / self.num_known if logits.shape[1] == self.num_known else 0
        self.confidence.update(probabilities, 1 - probabilities.amax(dim=1) + offset, labels)
        return {"val": self.oscr.compute() | {"confidence": self.confidence.compute()}}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning cannot clip a fused optimizer's gradients under mixed precision. And if float16's scaler
        # skips the first step, fused SGD is left with uninitialized momentum.
        must_not_fuse = self.trainer.gradient_clip_val or (
            self.recipe.optimizer.lower().endswith("sgd") and self.trainer.precision == "16-mixed"
        )
        backbone_parameters = [*self.network.early.parameters(), *self.network.late.parameters()]
        return self.recipe.create_optimizer(self.parameters(), not must_not_fuse, backbone_parameters)

    @classmethod
    def get_monitorable_metrics(cls) -> dict[str, MonitoredMetric]:
        """Return the metrics that can select this module's epoch, by name."""
        return {cls.monitor: MonitoredMetric(), **BUILT_IN_METRICS, **cls.monitorable_metrics}

    @classmethod
    def has_own_optimizer(cls) -> bool:
        """Whether a subclass configures the optimizer. Its learning rates are then not scheduled."""
        return cls.configure_optimizers is not OpenSetModule.configure_optimizers

    def log(self, *args: Any, **kwargs: Any) -> None:
        if self.step_runner.is_capturing():
            raise RuntimeError("self.log is called inside the loss, and a replay would skip it")
        super().log(*args, **kwargs)

    def on_train_epoch_start(self) -> None:
        # Seeded by the epoch, so that a resumed run gets the same random numbers as an uninterrupted one.
        entropy = np.random.SeedSequence([self.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self.epoch_metrics: dict[str, float] = {}
        self._loss_totals = torch.zeros(2, dtype=torch.float64, device=self.device)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if not (self.recipe.is_constant or self.has_own_optimizer()):
            step_count, epoch_count = self.trainer.num_training_batches, self.trainer.max_epochs or 1
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] = self.recipe.compute_learning_rate(
                    self.current_epoch, batch_idx, step_count, epoch_count, group.get("name")
                )

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.step_runner.run_training(batch)
        self._loss_totals[0] += loss.detach() * len(batch.labels)
        self._loss_totals[1] += len(batch.labels)
        if batch_idx % STEPS_BETWEEN_CHECKS == 0:
            self._require_finite(self._loss_totals, "training loss")
        return loss * batch.weight

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self.step_runner.updates_weights:
            super().backward(loss, *args, **kwargs)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Callable[[], Any] | None = None
    ) -> None:
        """Optimization stays automatic on both paths, so Lightning counts steps and runs schedulers."""
        if self.step_runner.updates_weights and optimizer_closure:
            optimizer_closure()
        else:
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)

    def compute_mean_training_loss(self) -> float:
        totals = torch.stack(
            DistributedContext.from_trainer(self.trainer).gather(self._loss_totals.cpu())
        ).sum(dim=0)
        self._require_finite(totals, "training loss")
        return float(totals[0] / totals[1])

    def on_validation_model_eval(self) -> None:
        # Some layers cache values derived from their weights until `train()`, which Lightning never calls.
        self.train().eval()

    def on_validation_epoch_start(self) -> None:
        self._validation_outputs: dict[int, list[list[Tensor]]] = defaultdict(list)
        self.step_runner.start_validation()

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        unpadded = slice(None if batch.weight else 0)
        outputs = self.step_runner.run_inference(batch.inputs)
        self._validation_outputs[dataloader_idx].append([part[unpadded] for part in (*outputs, batch.labels)])

    def pop_validation_outputs(self, dataloader_idx: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return this rank's features, logits and labels from one validation loader."""
        features, logits, labels = map(
            torch.cat, zip(*self._validation_outputs.pop(dataloader_idx), strict=True)
        )
        self._require_finite(logits, "network's output")
        return features, logits.double(), labels

    def on_validation_epoch_end(self) -> None:
        self.step_runner.end_validation()
        metrics = flatten_mapping(self.compute_validation_metrics(*self.pop_validation_outputs(0)), "/")
        self.epoch_metrics = {name: float(value) for name, value in metrics.items()}
        self.built_in_metric_names = set(self.epoch_metrics)
        self.log_dict(self.epoch_metrics)
        for module in self.children():
            if isinstance(module, OSCR | AverageConfidence):
                module.reset()

    def _require_finite(self, values: Tensor, name: str) -> None:
        if not values.isfinite().all():
            raise InputError(
                f"The {name} became NaN or infinite in epoch {self.current_epoch + 1}. "
                "Lower the learning rate, or try trainer.precision=32."
            )
