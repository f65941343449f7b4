"""The schemas of the config sections that say what is evaluated: protocol, data, model and approach."""

from math import isfinite
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from osr_bench.config.hyperparameters import (
    DEFAULT_MAGNITUDE,
    MAX_MAGNITUDE,
    Count,
    Interpolation,
    NonNegative,
    StrictModel,
)
from osr_bench.config.registry import Kind, resolve_component
from osr_bench.config.synthetic import GeneratorNames
from osr_bench.errors import InputError

Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]


Head = Literal["linear", "distance", "reciprocal"]
DEFAULT_FEATURE_DIM = 512
_FILE_KEYS = ("checkpoint", "checkpoint_prefix", "class_map")
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The backbones whose `mean` and `std` are optional, and default to ImageNet's.
NORMALIZED_BACKBONES = ("resnet", "wide_resnet", "vgg32", "small_resnet")
RandAugmentVariant = Literal["torchvision", "vaze", "vaze_digits"]


def _canonicalize_component(kind: Kind) -> AfterValidator:
    """A built-in component's import path and its name give the same settings and store keys."""
    return AfterValidator(lambda name: resolve_component(kind, name).name)


class OpenSection(StrictModel):
    """A section whose further keys are the arguments of the function or class that it stands for."""

    model_config = ConfigDict(extra="allow")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ProtocolConfig(OpenSection):
    name: Text
    loader: Annotated[str, _canonicalize_component("loader")]  # Returns a Protocol.
    inputs: Literal["images", "text", "features"] = "images"
    # They are neither arguments of the loader nor part of the data's identity.
    synthetic_unknowns: GeneratorNames = Field(default_factory=list, exclude=True)
    synthetic_negatives: GeneratorNames = Field(default_factory=list, exclude=True)

    def get_key_fields(self) -> dict[str, Any]:
        """The data's location makes no difference: the fingerprint covers what it holds."""
        ignored = ["root", "variant", "allow_missing", "download"]
        ignored += [] if self.arguments.get("ignore_splits") else ["ignore_splits"]
        ignored += [] if self._reserves_negatives() else ["calibration_share"]
        return {
            key: value
            for key, value in self.arguments.items()
            if key not in ignored and value not in (None, [])
        }

    def _reserves_negatives(self) -> bool:
        """Where no class is reserved, `calibration_share` has no effect."""
        arguments = self.arguments
        negative = arguments.get("negative") or 0
        named_count = (
            negative if isinstance(negative, int) else len(negative) if isinstance(negative, list) else 1
        )
        has_others = arguments.get("background") or arguments.get("out_of_scope")
        return bool(arguments.get("calibration_share")) and named_count >= (1 if has_others else 2)


class Approach(StrictModel):
    """How a network is trained, and how its outputs are scored. `settings` go to the module, if any."""

    name: str
    module: Annotated[str, _canonicalize_component("module")] | None = None
    starts_from_base: bool = False
    head: Head = "linear"  # The kind of last layer that its module trains.
    scorer: Annotated[str, _canonicalize_component("scorer")]
    applies_to: list[Head] | None = None  # The heads on which its scorer has a meaning, if not all.
    threshold: float | None = None  # The lowest accepted score, if the method defines it.
    scorer_settings: dict[str, Any] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)

    @property
    def uses_base(self) -> bool:
        return self.module is None or self.starts_from_base

    @property
    def is_plain_softmax(self) -> bool:
        return self.module == "softmax" and not self.settings and not self.starts_from_base


class ThresholdConfig(StrictModel):
    """Replaces the approach's own threshold, or else the one with the best validation accuracy."""

    tpr: Annotated[float, Field(gt=0, le=1)] | None = None
    probability: Annotated[float, Field(gt=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _check_one_rule(self) -> Self:
        if self.tpr and self.probability:
            raise InputError(f"Expected threshold.tpr or threshold.probability, got both: {self}.")
        return self


class RandAugmentConfig(StrictModel):
    num_ops: Annotated[int, Field(ge=0)] = 0
    magnitude: Annotated[int, Field(ge=0, le=MAX_MAGNITUDE)] | None = None
    variant: RandAugmentVariant = "torchvision"

    @model_validator(mode="after")
    def _check_magnitude(self) -> Self:
        if self.magnitude is not None and not self.num_ops:
            raise InputError(
                f"data.randaugment.magnitude={self.magnitude} needs data.randaugment.num_ops above 0."
            )
        if self.variant != "torchvision" and not self.num_ops:
            raise InputError(
                f"data.randaugment.variant={self.variant} needs data.randaugment.num_ops above 0."
            )
        self.magnitude = None if self.magnitude == DEFAULT_MAGNITUDE else self.magnitude
        return self


class ColorJitterConfig(StrictModel):
    brightness: NonNegative = 0
    contrast: NonNegative = 0
    saturation: NonNegative = 0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0


class Data(StrictModel):
    root: Text | None
    allow_missing: bool
    allow_duplicates: bool = False
    image_size: Annotated[int, Field(ge=8, le=1024)]
    crop_fraction: Annotated[float, Field(ge=0.25, le=1)]
    keep_aspect: bool | Literal["shorter_side"]
    interpolation: Interpolation = "bilinear"
    min_area: Annotated[float, Field(gt=0, le=1)]
    flip: bool
    rotation: Annotated[float, Field(ge=0, le=180)]
    padding: Annotated[int, Field(ge=0)] = 0
    randaugment: RandAugmentConfig = Field(default_factory=RandAugmentConfig)
    color_jitter: ColorJitterConfig = Field(default_factory=ColorJitterConfig)
    batch_size: Annotated[int, Field(ge=4)]
    workers: Annotated[int, Field(ge=0)] | None
    cache: bool | None

    @model_validator(mode="after")
    def _check_padding(self) -> Self:
        if self.padding >= self.image_size:
            raise InputError(
                f"Expected data.padding to be below data.image_size={self.image_size}, got {self.padding}."
            )
        return self


class Model(OpenSection):
    name: str
    backbone: Annotated[str, _canonicalize_component("backbone")]  # Returns a Backbone.
    inputs: Literal["images", "text", "features"] = "images"
    feature_dim: Count | Literal["auto"] | None  # After validation, `auto` means a logistic probe.
    weights: Literal["scratch", "finetune", "frozen", "pretrained"] = "scratch"
    checkpoint: Text | None = None
    checkpoint_prefix: Text | None = None
    class_map: Text | None = None

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.weights == "scratch" and (self.checkpoint or self.backbone == "transformers"):
            subject = "model.checkpoint" if self.checkpoint else f"model={self.name}"
            raise InputError(f"{subject} needs model.weights=pretrained, frozen or finetune, got scratch.")
        if self.weights == "scratch" and self.class_map:
            raise InputError("model.class_map needs pretrained weights, got model.weights=scratch.")
        if self.checkpoint_prefix and not self.checkpoint:
            raise InputError("model.checkpoint_prefix needs model.checkpoint.")
        if self.weights == "pretrained":
            if isinstance(self.feature_dim, int):
                raise InputError(
                    "model.weights=pretrained adds no layer, so it would ignore "
                    f"model.feature_dim={self.feature_dim}."
                )
            self.feature_dim = None
        elif self.feature_dim == "auto" and self.weights != "frozen":
            self.feature_dim = DEFAULT_FEATURE_DIM
        return self

    @model_validator(mode="after")
    def _remove_default_arguments(self) -> Self:
        """A recipe sets `mean` and `std` for any model. At their defaults, they enter no store key."""
        arguments = self.model_extra or {}
        for key, default in {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}.items():
            if self.backbone in NORMALIZED_BACKBONES and arguments.get(key) is not None:
                values = _parse_channel_values(key, arguments[key])
                arguments[key] = None if tuple(values) == default else values
        if self.checkpoint or self.weights == "scratch":
            arguments.pop("torchvision_weights", None)
        for key in ("mean", "std", "torchvision_weights"):
            if key in arguments and arguments[key] is None and self.backbone != "torch":
                del arguments[key]
        return self

    @model_validator(mode="after")
    def _check_frozen_layers(self) -> Self:
        if self.has_frozen_layers and (self.weights, self.inputs) != ("finetune", "text"):
            raise InputError(
                f"model.last_layer needs model.weights=finetune on text, got {self.weights} on {self.inputs}."
            )
        return self

    @property
    def has_frozen_layers(self) -> bool:
        """Whether the backbone's late half trains on the outputs of a frozen early half."""
        return self.backbone == "transformers" and bool(self.arguments.get("last_layer"))

    @property
    def has_own_tokenizer(self) -> bool:
        return (self.backbone, self.inputs) == ("transformers", "text")

    def get_key_fields(self) -> dict[str, Any]:
        """Return the fields of `settings`."""
        unset = {name for name in _FILE_KEYS if getattr(self, name) is None}
        return self.model_dump(exclude={"name", "backbone", "inputs", "image_size", "modality", *unset})

    def get_network_key_fields(self) -> dict[str, Any]:
        """Return the fields of a network's store key, which covers files by their content."""
        return self.model_dump(exclude={*_FILE_KEYS})


def _parse_channel_values(key: str, values: Any) -> list[float]:
    is_list = isinstance(values, list | tuple) and len(values) == 3
    if not (is_list and all(isinstance(value, int | float) and isfinite(value) for value in values)):
        raise InputError(f"Expected model.{key} to be a list of 3 numbers, got {values}.")
    if key == "std" and min(values) <= 0:
        raise InputError(f"Expected model.std to be positive, got {values}.")
    return [float(value) for value in values]


class Logger(StrictModel):
    name: Literal["wandb", "csv"]
    project: Text | None = None
    entity: Text | None = None
    group: Text | None = None
    tags: list[Text] = Field(default_factory=list)
    mode: Literal["online", "offline", "disabled"] | None = None
