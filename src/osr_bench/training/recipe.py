"""The optimizer and the learning rate schedule."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor, optim

from osr_bench.config.hyperparameters import DEFAULT_GAMMA, Schedule
from osr_bench.config.registry import Component
from osr_bench.config.training_sections import SCHEDULE_SETTINGS, RestartVariant
from osr_bench.errors import InputError, format_list
from osr_bench.training.bert_adamw import BertAdamW

BACKBONE_GROUP = "backbone"  # The `name` of the parameter group that `backbone_lr` applies to.
FUSED_OPTIMIZERS = (optim.Adam, optim.AdamW, optim.SGD, BertAdamW)


@dataclass(frozen=True)
class TrainingRecipe:
    """An optimizer with its arguments, and a schedule that has no state to restore.

    Args:
        optimizer: A class of `torch.optim` in any letter case, or an import path.
        lr: The peak learning rate.
        arguments: The optimizer's other keyword arguments.
        schedule: After the warm-up, `constant`, `cosine`, `cosine_restarts`, `linear` or `step`.
        warmup_epochs: The length of the linear warm-up.
        milestones: `step` multiplies the rate by `gamma` after these numbers of epochs, warm-up included.
        gamma: The factor of each milestone.
        restart_period: The number of epochs of the first cycle of `cosine_restarts`.
        restart_multiplier: Each cycle's length over the previous one's.
        min_lr: The rate that a cosine decays to, in every parameter group.
        backbone_lr: The backbone's peak learning rate. None keeps all parameters in one group.
        label_smoothing: The module's `label_smoothing`.
        restart_variant: `vaze` sets the rate once per epoch, and warms up within the first cycle.
    """

    optimizer: str
    lr: float
    arguments: dict[str, Any] = field(default_factory=dict)
    schedule: Schedule = "constant"
    warmup_epochs: float = 0
    milestones: Sequence[int] = ()
    gamma: float = DEFAULT_GAMMA
    restart_period: int = 1
    restart_multiplier: int = 1
    min_lr: float = 0
    backbone_lr: float | None = None
    label_smoothing: float = 0
    restart_variant: RestartVariant = "torch"

    @classmethod
    def from_config(cls, section: Mapping[str, Any]) -> Self:
        """Return the recipe of the config's `optimizer` section."""
        arguments = dict(section)
        if "beta1" in arguments:
            if "betas" in arguments:
                raise InputError("Expected either optimizer.betas or optimizer.beta1 and beta2, got both.")
            arguments["betas"] = arguments.pop("beta1"), arguments.pop("beta2")
        keys = "schedule", "warmup_epochs", "backbone_lr", *SCHEDULE_SETTINGS
        schedule = {key: arguments.pop(key) for key in keys if key in arguments}
        return cls(arguments.pop("name"), arguments.pop("lr"), arguments, **schedule)

    @property
    def is_constant(self) -> bool:
        return self.schedule == "constant" and not self.warmup_epochs

    def compute_learning_rate(
        self, epoch: int, step: int, steps_per_epoch: float, epoch_count: int, group_name: str | None = None
    ) -> float:
        """Return a parameter group's learning rate at a `step` within an `epoch`, both counted from 0.

        Examples:
            >>> recipe = TrainingRecipe("sgd", 0.1, schedule="cosine", warmup_epochs=1)
            >>> [recipe.compute_learning_rate(epoch, 0, 4, 3) for epoch in range(3)]
            [0.025, 0.1, 0.05]
        """
        peak = self.backbone_lr if self.backbone_lr and group_name == BACKBONE_GROUP else self.lr
        if self.restart_variant == "vaze":
            return self._compute_vaze_rate(epoch, peak)
        elapsed = epoch + step / steps_per_epoch
        if elapsed < self.warmup_epochs:
            return peak * min(1, (elapsed + 1 / steps_per_epoch) / self.warmup_epochs)
        if self.schedule == "constant":
            return peak
        if self.schedule == "step":
            return peak * self.gamma ** sum(epoch >= milestone for milestone in self.milestones)
        position, period = elapsed - self.warmup_epochs, epoch_count - self.warmup_epochs
        if self.schedule == "linear":
            return peak * (1 - position / period)
        if self.schedule == "cosine_restarts":
            # Rounded, because the subtraction's error could delay a restart by one step.
            position, period = self._find_cycle(round(position, 12))
        return self._compute_cosine_rate(position, period, peak)

    def _compute_vaze_rate(self, epoch: int, peak: float) -> float:
        """The authors give their scheduler the index of the finished epoch, so the cosine lags by one."""
        if epoch > self.warmup_epochs:
            return self._compute_cosine_rate(*self._find_cycle(epoch - 1), peak)
        target = self._compute_cosine_rate(self.warmup_epochs, self.restart_period, peak)
        progress = epoch / self.warmup_epochs if self.warmup_epochs else 1
        return self.min_lr + (target - self.min_lr) * progress

    def _find_cycle(self, position: float) -> tuple[float, float]:
        """Return the position within its cycle, and that cycle's length, in epochs."""
        period = self.restart_period
        while position >= period:
            position, period = position - period, period * self.restart_multiplier
        return position, period

    def _compute_cosine_rate(self, position: float, period: float, peak: float) -> float:
        return self.min_lr + (peak - self.min_lr) * ((1 + math.cos(math.pi * position / period)) / 2)

    def create_optimizer(
        self, parameters: Iterable[Tensor], fused: bool = False, backbone_parameters: Iterable[Tensor] = ()
    ) -> optim.Optimizer:
        """Return the optimizer of `parameters`.

        Args:
            parameters: All parameters.
            fused: Selects the fused kernel of Adam, AdamW and SGD.
            backbone_parameters: Those of `parameters` that `backbone_lr` applies to.

        Raises:
            InputError: If the class does not exist or rejects the arguments.
        """
        component = Component("optimizer", _find_import_path(self.optimizer))
        # Other classes have no fused kernel, or none for CUDA in every supported torch version.
        defaults = {"fused": fused} if component.load() in FUSED_OPTIMIZERS else {}
        groups: list[Any] = list(parameters)
        if self.backbone_lr:
            backbone = set(backbone_parameters)
            groups = [
                {"params": [p for p in groups if p not in backbone]},
                {
                    "params": [p for p in groups if p in backbone],
                    "lr": self.backbone_lr,
                    "name": BACKBONE_GROUP,
                },
            ]
        try:
            return component.instantiate(defaults | self.arguments | {"lr": self.lr}, groups)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Invalid optimizer.* settings: {error}") from None


def _find_import_path(name: str) -> str:
    classes = {
        key.lower(): key
        for key, value in vars(optim).items()
        if inspect.isclass(value) and value is not optim.Optimizer
    }
    if name.lower() == "bert_adamw":
        return f"{BertAdamW.__module__}.{BertAdamW.__name__}"
    if name.lower() in classes:
        return f"torch.optim.{classes[name.lower()]}"
    if "." not in name.replace(":", "."):
        raise InputError(
            f"Expected optimizer.name to be an import path or one of {format_list(classes, 50)}, got {name}."
        )
    return name
