"""Packages that only an extra installs."""

from importlib import import_module
from typing import Any

from osr_bench.errors import InputError


def import_extra(package: str, extra: str) -> Any:
    """Import `package`. Raises `InputError` that names `extra` if it is not installed."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed. Install osr-bench with its [{extra}] extra: "
            f"pip install '.[{extra}]' in its checkout."
        ) from None
