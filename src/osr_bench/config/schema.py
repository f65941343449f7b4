"""The schema of a job's resolved config, and the checks across its sections."""

import difflib
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from osr_bench.config.hyperparameters import (
    Switch,
)
from osr_bench.config.registry import COMPONENTS
from osr_bench.config.sections import (
    Approach,
    Data,
    Logger,
    Model,
    OpenSection,
    ProtocolConfig,
    Text,
    ThresholdConfig,
)
from osr_bench.config.synthetic import SyntheticConfig
from osr_bench.config.training_sections import (
    TRAINER_KEYS,
    CallbackConfig,
    Optimizer,
    TrainerConfig,
)
from osr_bench.errors import InputError


class PipelineConfig(OpenSection):
    """The sections that the stages need, which are the same for every approach."""

    protocol: ProtocolConfig
    data: Data
    model: Model
    optimizer: Optimizer
    trainer: TrainerConfig
    callbacks: dict[str, CallbackConfig] = Field(default_factory=dict)
    synthetic: SyntheticConfig = Field(default_factory=SyntheticConfig)
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    compile: Switch
    cache_dir: Text

    @property
    def has_stored_features(self) -> bool:
        return self.protocol.inputs == "features"

    @property
    def has_fixed_embeddings(self) -> bool:
        """Whether networks read one fixed vector for each sample, so that no backbone is trained."""
        return self.has_stored_features or self.model.weights in ("frozen", "pretrained")

    @property
    def has_pretrained_head(self) -> bool:
        return not self.has_stored_features and self.model.weights == "pretrained"

    def get_decoding_key_fields(self) -> dict[str, Any]:
        """Return those of `get_data_key_fields` that determine a sample without augmentation."""
        keys = "image_size", "crop_fraction", "keep_aspect", "interpolation"
        return {key: value for key, value in self.get_data_key_fields().items() if key in keys}

    def get_data_key_fields(self) -> dict[str, Any]:
        if self.protocol.inputs != "images":
            return self.data.model_dump(include={"batch_size"})
        machine_keys = {"root", "allow_missing", "allow_duplicates", "workers", "cache"}
        return self.data.model_dump(exclude=machine_keys, exclude_defaults=True)


class Config(PipelineConfig):
    """Each further section holds the settings of the built-in approach of its name."""

    approach: Approach
    base: Approach
    threshold: ThresholdConfig = Field(default_factory=ThresholdConfig)
    logger: Logger

    @field_validator("trainer", mode="before")
    @classmethod
    def _check_trainer_keys(cls, trainer: dict[str, Any]) -> dict[str, Any]:
        for key in trainer.keys() - TRAINER_KEYS:
            raise ValueError(
                describe_unknown_key(f"trainer.{key}", [f"trainer.{known}" for known in TRAINER_KEYS])
            )
        return trainer

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if self.data.root is not None and "root" not in self.protocol.arguments:
            raise InputError(
                f"protocol={self.protocol.name} has its own data, and would ignore data.root. "
                "Say what the data is, such as protocol=folder, protocol=features or protocol=2."
            )
        if self.has_stored_features and (self.model.checkpoint or self.model.weights == "pretrained"):
            raise InputError(
                f"protocol={self.protocol.name} runs no model, and would ignore its weights. Store its last "
                "layer in the file, as head_weight and head_bias."
            )
        for key in ("synthetic_unknowns", "synthetic_negatives"):
            if (names := getattr(self.protocol, key)) and self.protocol.inputs != "images":
                raise InputError(
                    f"protocol.{key}=[{','.join(names)}] generates images, and "
                    f"protocol={self.protocol.name} has {self.protocol.inputs}."
                )
        if self.protocol.inputs not in ("features", self.model.inputs):
            raise InputError(
                f"model={self.model.name} reads {self.model.inputs}, "
                f"and protocol={self.protocol.name} has {self.protocol.inputs}."
            )
        return self

    @model_validator(mode="after")
    def _check_backbone_settings(self) -> Self:
        cause = f"protocol={self.protocol.name} has {self.protocol.inputs}"
        if self.has_fixed_embeddings and not self.has_stored_features:
            cause = f"model.weights={self.model.weights} fixes the embeddings"
        if self.optimizer.backbone_lr and self.has_fixed_embeddings:
            raise InputError(
                f"optimizer.backbone_lr={self.optimizer.backbone_lr} needs a backbone that trains, and "
                f"{cause}."
            )
        augmentations = self.data.model_dump(
            include={"padding", "randaugment", "color_jitter"}, exclude_defaults=True
        )
        if augmentations and (self.has_fixed_embeddings or self.protocol.inputs != "images"):
            raise InputError(
                f"data.{next(iter(augmentations))} needs a backbone that trains on images, and {cause}."
            )
        return self

    @model_validator(mode="after")
    def _check_approaches(self) -> Self:
        if self.approach.uses_base and self.base.module is None:
            raise InputError(f"base={self.base.name} trains no network. Choose one that does, such as eos.")
        trained = self.approach if self.approach.module else self.base
        if self.has_pretrained_head and not trained.is_plain_softmax:
            raise InputError(
                f"{trained.name} trains a network, and model.weights=pretrained trains nothing. Use "
                "model.weights=frozen or finetune, or a post-hoc approach such as maxlogit."
            )
        if self.approach.starts_from_base and self.base.starts_from_base:
            raise InputError(
                f"{self.approach.name} cannot start from {self.base.name}, itself a fine-tuning."
            )
        schemas = {each.name: each.settings_schema for each in COMPONENTS if each.settings_schema}
        for name, values in self.arguments.items():
            if name not in schemas:
                raise InputError(f"There is no setting {name}.")
            # The validated values, so that 2 and 2.0 are one setting.
            settings = schemas[name].check(values, name).model_dump(exclude_defaults=True)
            for approach in (self.approach, self.base):
                approach.settings = settings if approach.name == name else approach.settings
        return self


def describe_unknown_key(key: str, known: list[str]) -> str:
    close = difflib.get_close_matches(key, known, n=1)
    return f"There is no setting {key}. " + (f"Did you mean {close[0]}?" if close else "--help lists them.")
