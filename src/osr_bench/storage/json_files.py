"""JSON files with a format number: migrated and then validated on reading, and written atomically."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from osr_bench.errors import InputError, format_list
from osr_bench.storage.migrations import get_format, migrate_content
from osr_bench.utils.atomic_io import open_atomic_file

Model = TypeVar("Model", bound=BaseModel)


class LaterFormatError(InputError):
    """A file that a later release wrote. It is not corrupt, so it must not be replaced."""


def write_json(path: Path, content: Mapping[str, Any] | BaseModel) -> None:
    """Write `content` with its file name's current format number. A model's unset fields are omitted."""
    values = (
        content.model_dump(by_alias=True, exclude_unset=True) if isinstance(content, BaseModel) else content
    )
    text = json.dumps({"format": get_format(path.name), **values}, indent=1, allow_nan=False)
    with open_atomic_file(path) as stream:
        stream.write(text.encode())


def read_json(path: Path) -> dict[str, Any]:
    """Return the content in the current format, without its format number.

    Raises:
        LaterFormatError: If a later release wrote the file.
        InputError: If the file is corrupt.
    """
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    found, current = content.get("format") if isinstance(content, dict) else None, get_format(path.name)
    if type(found) is not int or found < 1:
        raise InputError(f"{path} is corrupt: it has format {found!r}, expected a positive integer.")
    if found > current:
        raise LaterFormatError(
            f"{path} has format {found}, and this release of osr_bench reads up to format {current}. "
            "Upgrade osr_bench."
        )
    try:
        content = migrate_content(path.name, content)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is corrupt: {type(error).__name__} {error}.") from error
    return {key: value for key, value in content.items() if key != "format"}


def read_model(path: Path, schema: type[Model]) -> Model:
    """Return the validated content. Raises `InputError` that names each missing or invalid key."""
    try:
        return schema.model_validate(read_json(path))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, problem['loc']))} ({problem['msg']})" for problem in error.errors())
        raise InputError(f"{path} is corrupt: {format_list(problems, 5)}.") from None
