"""The schemas of the built-in approaches' settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from osr_bench.errors import InputError

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Distance = Literal["cosine", "euclidean"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Schedule = Literal["constant", "cosine", "cosine_restarts", "linear", "step"]
Switch = Literal["auto", True, False]
ASHVariant = Literal["s", "b", "p"]
# Above 1, so that a fraction such as 0.9 is an error. Up to 99, so that exp(s1 / s2) is finite.
PruningPercentile = Annotated[float, Field(gt=1, le=99)]
Shrinkage = Annotated[float, Field(ge=0, le=1)] | Literal["ledoit_wolf"] | None

# The defaults of torch's MultiStepLR and torchvision's RandAugment.
DEFAULT_GAMMA = 0.1
DEFAULT_MAGNITUDE, MAX_MAGNITUDE = 9, 30


class StrictModel(BaseModel):
    """A pydantic model without extra keys, NaN or infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def check(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Return the validated `values`. Raises `InputError` that names each key within its `section`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(" ".join(_format_problem(each, section) for each in error.errors())) from None


def _format_problem(problem: Mapping[str, Any], section: str) -> str:
    key = ".".join(map(str, [section, *problem["loc"]])).strip(".")
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {key}."
    if problem["type"] == "missing":
        return f"The setting {key} is missing."
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    return f"Invalid {key}={problem['input']!r}: {problem['msg'].replace('Input should be', 'expected', 1)}."


class TailSettings(StrictModel):
    tail_size: Annotated[int, Field(ge=2)]  # One value determines no Weibull.
    distance_multiplier: Positive
    distance: Distance


class EVMSettings(TailSettings):
    cover_threshold: Annotated[float, Field(gt=0, le=1)]
    use_negatives: bool
    negative_class: bool = False

    @model_validator(mode="after")
    def _check_negative_class(self) -> Self:
        if self.negative_class and not self.use_negatives:
            raise ValueError("EVM's negative_class=true needs use_negatives=true, got use_negatives=false.")
        return self


class OpenMaxSettings(TailSettings):
    alpha: Count


class KNNSettings(StrictModel):
    k: Count | None = None


class NNGuideSettings(StrictModel):
    k: Count
    bank_fraction: Annotated[float, Field(gt=0, le=1)] | None = None


class MahalanobisSettings(StrictModel):
    shrinkage: Shrinkage = None


class ViMSettings(StrictModel):
    dimension: Count | None = None


class ReActSettings(StrictModel):
    percentile: Annotated[float, Field(gt=1, le=100)]


class ASHSettings(StrictModel):
    percentile: PruningPercentile | None = None
    variant: ASHVariant


class SCALESettings(StrictModel):
    percentile: PruningPercentile


class GENSettings(StrictModel):
    gamma: Positive
    top_classes: Count


class FDBDSettings(StrictModel):
    distance_as_normalizer: bool


class NCISettings(StrictModel):
    alpha: NonNegative


class LogitNormSettings(StrictModel):
    temperature: Positive


class KernelRidgeSettings(StrictModel):
    gamma: Positive
    penalty: Annotated[float, Field(ge=1e-3)]  # Below it, rounding errors may exceed the penalty.
    landmark_count: Annotated[int, Field(ge=2, le=8192)]  # At the limit, the system takes 4.8 GB.


class EOSSettings(StrictModel):
    negative_weight: NonNegative


class OODSettings(StrictModel):
    detector: str
    arguments: dict[str, Any]


class WeightSettings(StrictModel):
    weight: NonNegative


class ObjectosphereSettings(WeightSettings):
    radius: Positive


class EnergySettings(WeightSettings):
    known_margin: float
    negative_margin: float


class DistanceSettings(StrictModel):
    scale: Positive
    mean_rms: Positive | None = None


class BCRSettings(DistanceSettings, WeightSettings):
    pass


class ARPLSettings(WeightSettings):
    temperature: Positive


class ADBSettings(StrictModel):
    epochs: Count
    lr: Positive


class ProserSettings(StrictModel):
    num_dummies: Count
    epochs: Count
    batch_size: Annotated[int, Field(ge=4)]  # Each half must hold a pair.
    lr: Positive
    momentum: Fraction
    weight_decay: NonNegative
    mixup_alpha: Positive
    mixup_weight: NonNegative
    class_weight: NonNegative
    dummy_weight: NonNegative
    bias: bool
    bias_quantile: Fraction
