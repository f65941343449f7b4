"""Schemas of a loader's arguments, which are the keys of the config's `protocol` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from osr_bench.config.hyperparameters import StrictModel

Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
Names = Annotated[
    list[Name], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
]
Share = Annotated[float, Field(gt=0, lt=0.5)]
CalibrationShare = Annotated[float, Field(ge=0, lt=1)] | None


class Arguments(StrictModel):
    """The defaults are in conf/protocol."""

    @classmethod
    def parse_section(cls, values: Mapping[str, Any]) -> Self:
        """Check the values within their section, so that a message names the whole key."""
        return cls.check(values, "protocol")


def _validate_members(value: Any, info: ValidationInfo) -> list[str] | int | None:
    if value is None or (type(value) is int and value >= 0):
        return value
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list) and all(type(name) in (str, int) for name in names):
        return [str(name) for name in names]
    raise ValueError(
        f"protocol.{info.field_name}={value} is neither a number of classes to draw nor a list of names such "
        "as [cat,dog]. Put quotes around names like 1.5, true or null."
    )


Members = Annotated[list[str] | int | None, PlainValidator(_validate_members)]


class Roles(Arguments):
    """Each role is a list of classes, a number of classes to draw, or None."""

    known: Members
    negative: Members
    unknown: Members
    split: Annotated[int, Field(ge=0, lt=1000)]  # Which draw.


class SplitSettings(Arguments):
    """The column values, files or directories of each split, and the shares of the splits that are cut."""

    train_split: Names | None = None
    val_split: Names | None = None
    test_split: Names | None = None
    unused_split: Names | None = None
    ignore_splits: bool = False
    label_column: Name | None
    split_column: Name | None
    val_share: Share
    test_share: Share
    calibration_share: CalibrationShare = None
