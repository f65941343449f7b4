"""The schemas of the `optimizer`, `callbacks` and `trainer` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from osr_bench.config.hyperparameters import (
    DEFAULT_GAMMA,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Schedule,
    Switch,
)
from osr_bench.config.sections import OpenSection
from osr_bench.errors import InputError

# Lightning's Trainer arguments, less those that the pipeline sets itself.
RESULT_TRAINER_KEYS = {
    "accumulate_grad_batches",
    "check_val_every_n_epoch",
    "deterministic",
    "fast_dev_run",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "limit_train_batches",
    "max_epochs",
    "precision",
    "sync_batchnorm",
}
MACHINE_TRAINER_KEYS = {"accelerator", "benchmark", "detect_anomaly", "devices", "num_nodes", "profiler"}
# These go to the module, not to Lightning.
MODULE_TRAINER_KEYS = {"early_stop_epochs", "label_smoothing", "monitor"}
TRAINER_KEYS = RESULT_TRAINER_KEYS | MACHINE_TRAINER_KEYS | MODULE_TRAINER_KEYS | {"cuda_graph"}
RestartVariant = Literal["torch", "vaze"]
# For each `optimizer` key that only some schedules read: those schedules, and its default. None is required.
SCHEDULE_SETTINGS: dict[str, tuple[tuple[Schedule, ...], float | str | None]] = {
    "milestones": (("step",), None),
    "gamma": (("step",), DEFAULT_GAMMA),
    "restart_period": (("cosine_restarts",), None),
    "restart_multiplier": (("cosine_restarts",), 1),
    "restart_variant": (("cosine_restarts",), "torch"),
    "min_lr": (("cosine", "cosine_restarts"), 0),
}


class Optimizer(OpenSection):
    """`name` is a class of `torch.optim` in any letter case, or an import path."""

    name: str
    lr: Positive
    weight_decay: NonNegative | None = None
    backbone_lr: Positive | None = None
    schedule: Schedule
    warmup_epochs: NonNegative | None = None
    milestones: Annotated[list[Count], Field(min_length=1)] | None = None
    gamma: Annotated[float, Field(gt=0, lt=1)] | None = None
    restart_period: Count | None = None
    restart_multiplier: Count | None = None
    restart_variant: RestartVariant | None = None
    min_lr: NonNegative | None = None
    beta1: Fraction | None = None
    beta2: Fraction | None = None
    momentum: Fraction | None = None

    @model_validator(mode="after")
    def _check_betas(self) -> Self:
        if (self.beta1 is None) != (self.beta2 is None):
            raise InputError("Expected both optimizer.beta1 and optimizer.beta2, or neither.")
        self.warmup_epochs = self.warmup_epochs or None
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        for key, (schedules, default) in SCHEDULE_SETTINGS.items():
            value = getattr(self, key)
            if value is not None and self.schedule not in schedules:
                raise InputError(
                    f"optimizer.{key}={value} needs optimizer.schedule={' or '.join(schedules)}, "
                    f"got {self.schedule}."
                )
            if value is None and default is None and self.schedule in schedules:
                raise InputError(f"optimizer.schedule={self.schedule} needs optimizer.{key}.")
            if value == default:  # So that it gives the same store keys as no value.
                setattr(self, key, None)
        if self.milestones:
            self.milestones = sorted(self.milestones)
            if self.milestones[0] < (self.warmup_epochs or 0):
                raise InputError(
                    f"optimizer.milestones={self.milestones} count from the start of training, so none may "
                    f"be below optimizer.warmup_epochs={self.warmup_epochs}."
                )
        if self.restart_variant == "vaze" and (self.warmup_epochs or 0) >= (self.restart_period or 0):
            raise InputError(
                "optimizer.restart_variant=vaze warms up within the first cycle, so expected "
                f"optimizer.warmup_epochs={self.warmup_epochs} to be below "
                f"optimizer.restart_period={self.restart_period}."
            )
        for key, peak in {"lr": self.lr, "backbone_lr": self.backbone_lr}.items():
            if peak and self.min_lr and self.min_lr >= peak:
                raise InputError(
                    f"Expected optimizer.min_lr to be below optimizer.{key}={peak}, got {self.min_lr}."
                )
        return self

    def get_key_fields(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class CallbackConfig(OpenSection):
    target: str = Field(alias="_target_")  # The import path of a Lightning callback.


class TrainerConfig(OpenSection):
    max_epochs: Count
    precision: Annotated[
        Literal["auto", "32-true", "bf16-mixed", "16-mixed"],
        BeforeValidator(lambda v: {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(v), v)),
    ]
    accelerator: Literal["auto", "cpu", "cuda", "gpu"]
    devices: int | str | list[int]
    num_nodes: Count
    cuda_graph: Switch = "auto"
    early_stop_epochs: Count | None = None
    label_smoothing: Fraction = 0
    monitor: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("devices")
    @classmethod
    def _check_devices(cls, devices: int | str | list[int]) -> int | str | list[int]:
        if devices in ("auto", -1):
            return "auto"
        distinct = isinstance(devices, list) and len(set(devices)) == len(devices) > 0 and min(devices) >= 0
        if not distinct and not (isinstance(devices, int) and devices > 0):
            raise InputError(f"trainer.devices={devices} must be a count, a list of GPU numbers, or auto.")
        return devices

    def get_key_fields(self) -> dict[str, Any]:
        return self.model_dump(include=RESULT_TRAINER_KEYS) | self.get_module_settings()

    def get_module_settings(self) -> dict[str, Any]:
        """Return those of `MODULE_TRAINER_KEYS` that differ from their defaults."""
        return self.model_dump(include=MODULE_TRAINER_KEYS, exclude_defaults=True)
