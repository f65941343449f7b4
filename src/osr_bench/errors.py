"""Errors, and how they are shown: one paragraph if the user can correct them, and a traceback otherwise."""

import contextlib
import os
import traceback
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """Data, settings or an environment that the user can correct. The message names the cause."""


class JobError(Exception):
    """An error of another process or rank. Only its message is kept, since not every exception pickles."""


def format_list(values: Iterable[object], limit: int = 10) -> str:
    """Join the first `limit` values, and count the rest.

    Examples:
        >>> format_list("abcde", limit=3)
        'a, b, c and 2 more'
    """
    texts = [str(value) for value in values]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def describe_error(error: BaseException) -> str:
    """Return a message whose first line names the cause."""
    is_correctable = isinstance(error, InputError | OSError) and not os.environ.get("OSR_BENCH_TRACEBACK")
    if is_correctable or isinstance(error, JobError):
        return str(error)
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_exception(error))}".rstrip()


def record_first_error(file: Path, description: str) -> str:
    """Write `description` unless another rank has written one. Return the first: it caused the others."""
    with contextlib.suppress(OSError):  # The error may be a full disk.
        try:
            with file.open("x", encoding="utf-8") as stream:
                stream.write(description + "\n")
        except FileExistsError:
            return file.read_text(encoding="utf-8").rstrip() or description
    return description
