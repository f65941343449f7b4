"""Listing directories, without hidden files and without following a link in a cycle."""

import os
from collections.abc import Iterator
from pathlib import Path

from osr_bench.errors import InputError

_IMAGE_SUFFIXES = tuple(
    f".{name}"
    for name in "avif bmp gif jfif jpe jpeg jpg pgm png ppm tif tiff webp".split()  # noqa: SIM905
)
_FILE_MANAGER_NAMES = {"Thumbs.db", "desktop.ini", "__MACOSX", "@eaDir"}


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries that are neither hidden, such as .DS_Store, nor written by a file manager."""
    try:
        with os.scandir(directory) as entries:
            return [e for e in entries if e.name[0] != "." and e.name not in _FILE_MANAGER_NAMES]
    except OSError as error:
        raise InputError(f"The directory {directory} cannot be listed: {error.strerror}.") from error


def walk_directory(directory: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the relative paths of files, and of directories with a trailing slash."""
    ancestors = (*ancestors, directory.resolve())
    for entry in list_entries(directory):
        if entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (a cycle must not raise)
            # A broken link is later reported as a missing image or an empty class.
            yield prefix + entry.name + ("" if is_image(entry.name) else "/")
        elif not entry.is_dir():
            yield prefix + entry.name
        elif not any(ancestor.is_relative_to(Path(entry.path).resolve()) for ancestor in ancestors):
            yield f"{prefix}{entry.name}/"
            yield from walk_directory(Path(entry.path), f"{prefix}{entry.name}/", ancestors)
