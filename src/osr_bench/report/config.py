"""The presentation options of a report. None of them changes a metric or the choice of a setting."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Field, StrictBool, StrictInt, StrictStr, field_validator

from osr_bench.config.hyperparameters import StrictModel
from osr_bench.errors import InputError, format_list
from osr_bench.utils.text import collapse_whitespace

Text = Annotated[StrictStr, Field(pattern=r"\S"), AfterValidator(collapse_whitespace)]


class ReportConfig(StrictModel):
    """The keys of a report's YAML file, which docs/reports.md describes."""

    methods: Annotated[list[Text], Field(min_length=1)] | None = None
    labels: dict[Text, Text] = Field(default_factory=dict)
    columns: Literal[1, 2] | None = None
    titles: StrictBool | None = None  # None draws them in PNG files only.
    fpr_axis: Literal["log", "linear"] = "log"
    decimals: Annotated[StrictInt, Field(ge=0, le=8)] | None = None

    @field_validator("methods")
    @classmethod
    def _check_unique(cls, names: list[str] | None) -> list[str] | None:
        if names and (repeated := sorted({name for name in names if names.count(name) > 1})):
            raise InputError(f"methods lists {format_list(repeated)} more than once.")
        return names


def load_config(path: Path | None = None, options: Mapping[str, Any] | None = None) -> ReportConfig:
    """Return the validated YAML file at `path`, if any, with `options` replacing its keys."""
    values: Any = None
    try:
        if path is not None:
            with path.open("rb") as stream:  # PyYAML detects the encoding and the BOM of bytes.
                values = yaml.safe_load(stream)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"The report configuration {path} cannot be read: {error}") from None
    subject = "The report configuration" + f" {path}" * (path is not None)
    keys = f"The keys are {format_list(ReportConfig.model_fields)}."
    if not isinstance(values, dict | None):
        raise InputError(f"{subject} must be a mapping, got {values!r}. {keys}")
    values = {**(values or {}), **(options or {})}
    if unknown := [key for key in values if key not in ReportConfig.model_fields]:
        raise InputError(f"{subject} has the unknown key {format_list(unknown)}. {keys}")
    try:
        return ReportConfig.check(values)
    except InputError as error:
        raise InputError(f"{subject} is invalid. {error}") from None


# Like Matplotlib's rcParams: every label, table and figure reads it, so it is not passed as an argument.
_active_config: ContextVar[ReportConfig | None] = ContextVar("report_config", default=None)
_DEFAULT_CONFIG = ReportConfig()


def get_config() -> ReportConfig:
    """Return the configuration of the enclosing `use_config`, or the default."""
    return _active_config.get() or _DEFAULT_CONFIG


@contextmanager
def use_config(config: ReportConfig) -> Iterator[None]:
    token = _active_config.set(config)
    try:
        yield
    finally:
        _active_config.reset(token)
