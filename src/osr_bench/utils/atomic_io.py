"""Files and directories that appear complete or not at all, even after a power failure."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

TEMPORARY_PREFIX = "."


@contextmanager
def create_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds. Otherwise, delete it."""
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{path.name}.{os.getpid()}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def open_atomic_file(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Open a file for writing. It replaces `path` when the block ends, after it is on the disk."""
    with create_atomically(path) as temporary_path, temporary_path.open(mode, **options) as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
