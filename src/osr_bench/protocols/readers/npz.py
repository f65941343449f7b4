"""The reader of NumPy's .npz files."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from osr_bench.errors import InputError
from osr_bench.protocols.readers.formats import check_supported_suffix


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Add `path` to each `InputError` of the block that does not start with it."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


def read_npz(path: Path, select_names: Callable[[list[str]], Iterable[str]]) -> dict[str, NDArray]:
    """Return the arrays that `select_names` selects from the names in the file. Nothing is unpickled."""
    with prefix_errors(path):
        try:
            with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
                if any(name.endswith("/data.pkl") for name in archive.files):  # torch.save writes a ZIP too.
                    check_supported_suffix(path, ".pt")
                return {name: _read_array(archive, name) for name in select_names(archive.files)}
        except OSError as error:
            raise InputError(f"The .npz file cannot be read: {error.strerror or error}.") from error
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            check_supported_suffix(path)
            raise InputError(
                f"This is not an .npz file, or it is truncated or corrupt ({error}). "
                "Write it with numpy.savez."
            ) from error


def _read_array(archive: NpzFile, name: str) -> NDArray:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        raise InputError(
            f"{name} is corrupt, or contains Python objects instead of numbers ({error})."
        ) from error
