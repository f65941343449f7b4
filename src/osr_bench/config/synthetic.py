"""The schemas of synthetic unknowns and negatives."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from osr_bench.config.hyperparameters import Count, StrictModel
from osr_bench.errors import InputError

# The order is part of each generator's random stream, so new ones go last.
GeneratorName = Literal["noise", "fooling", "adversarial"]
GENERATOR_NAMES: tuple[GeneratorName, ...] = get_args(GeneratorName)
Role = Literal["unknowns", "negatives"]
MAX_PIXEL_VALUE = 255


def _wrap_in_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


def _check_epsilon(value: Any) -> Any:
    if isinstance(value, bool) or value not in range(1, MAX_PIXEL_VALUE + 1):
        raise InputError(
            f"Expected the epsilon of synthetic images to be an integer from 1 to {MAX_PIXEL_VALUE}, in "
            f"pixel values (8 means 8/255), got {value}."
        )
    return value


# In one spelling, so that neither order nor repetition changes `settings`.
GeneratorNames = Annotated[
    list[GeneratorName],
    BeforeValidator(_wrap_in_list),
    AfterValidator(lambda names: [name for name in GENERATOR_NAMES if name in names]),
]


class GeneratorSettings(StrictModel):
    """The settings of all generators in one role."""

    count: Count | None = None  # Of each generator. None chooses by the data.
    epsilon: Annotated[int, BeforeValidator(_check_epsilon)] = 8
    steps: Count = 20

    def get_key_fields(self, names: Sequence[GeneratorName]) -> dict[str, Any]:
        """Return the settings that the generators with these `names` read."""
        fields = self.model_dump(exclude={"epsilon", "steps"}, exclude_defaults=True)
        fields |= {"epsilon": self.epsilon} if "adversarial" in names else {}
        return fields | ({"steps": self.steps} if set(names) - {"noise"} else {})


class NegativeSettings(GeneratorSettings):
    """`mode` applies if the train split has real negatives. `fallback` then uses only those."""

    mode: Literal["add", "replace", "fallback"] = "add"


class SyntheticConfig(StrictModel):
    """The roles have separate settings, so that another test attack trains no network again."""

    unknowns: GeneratorSettings = Field(default_factory=GeneratorSettings)
    negatives: NegativeSettings = Field(default_factory=NegativeSettings)
