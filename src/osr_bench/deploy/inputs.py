"""Read the images, texts and features that a caller passes to a classifier."""

import logging
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from osr_bench.data.decoding import UnreadableImageError
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.deploy.image_arrays import convert_to_images
from osr_bench.errors import InputError, format_list
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.directories import is_image, walk_directory
from osr_bench.protocols.readers.formats import check_supported_suffix
from osr_bench.protocols.readers.lists import LIST_SUFFIXES
from osr_bench.protocols.readers.npz import read_npz
from osr_bench.utils.blocks import list_slices
from osr_bench.utils.paths import expand_path
from osr_bench.utils.processes import FILES_PER_TASK, FilePool, get_core_count
from osr_bench.utils.tensors import Array

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"\S+\.(txt|csv|tsv)", re.IGNORECASE)


def find_images(inputs: Iterable[str | Path | Image.Image | Array]) -> Iterator[str | Image.Image]:
    """Yield the inputs, with each array and each directory (recursively, by name) expanded to its images."""
    for source in inputs:
        if isinstance(source, Image.Image):
            yield source
        elif isinstance(source, Array):
            yield from convert_to_images(source)
        elif not isinstance(source, str | Path):
            raise InputError(
                f"This classifier reads paths, PIL images, arrays and tensors, not {type(source).__name__}."
            )
        elif (path := expand_path(str(source))).is_dir():
            yield from _list_images(path)
        else:
            yield str(path)


def _list_images(directory: Path) -> Iterator[str]:
    files = sorted(name for name in walk_directory(directory) if not name.endswith("/"))
    others = [name for name in files if not is_image(name)]
    if len(others) == len(files):
        raise InputError(f"{directory} contains no file with the extension of a readable image format.")
    if others:
        log.warning(f"Skipping {len(others):,} other file(s) in {directory}: {format_list(others, 3)}.")
    return (str(directory / name) for name in files if is_image(name))


def stream_pixels(
    images: Sequence[str | Image.Image], preprocessor: ImagePreprocessor
) -> Generator[np.ndarray | UnreadableImageError, None, None]:
    """Yield each image's pixels or error in order, while all cores decode the following ones."""
    tasks = [images[rows] for rows in list_slices(len(images), FILES_PER_TASK)]
    only_paths = all(isinstance(image, str) for image in images)  # PIL images stay in this process.
    with closing(FilePool(len(images) if only_paths else 0)) as pool:
        decoded = pool.map(preprocessor.encode_samples, tasks, max_pending=3 * get_core_count())
        for task, results in zip(tasks, decoded, strict=True):
            # A worker process lacks the Pillow plugins that the caller has registered in this one.
            failed = only_paths and any(isinstance(result, UnreadableImageError) for result in results)
            yield from preprocessor.encode_samples(task) if failed else results


def parse_text_argument(argument: str) -> str | Path:
    """Return a path if `argument` exists or looks like a file name, so that a typo is not classified."""
    path = expand_path(argument)
    exists = bool(argument) and os.path.exists(path)  # noqa: PTH110 (long texts raise)
    return path if exists or _FILE_NAME.fullmatch(argument) else argument


def find_texts(inputs: Iterable[str | Path]) -> Iterator[str]:
    """A path is a file: CSV with a column of texts, or else a text on each line."""
    for given in inputs:
        if isinstance(given, str):
            yield given
        elif not isinstance(given, Path):
            raise InputError(f"This classifier reads texts and paths of files, not {type(given).__name__}.")
        elif given.suffix.lower() in LIST_SUFFIXES:
            yield from ColumnReader("text", reads_labels=False).read_columns(given).contents
        elif given.is_dir():
            raise InputError(
                f"{given} is a directory, and this classifier reads texts and files of texts. Name the "
                "files. To classify this word itself, write it into a file."
            )
        else:
            check_supported_suffix(given)
            yield from _read_lines(given)


def _read_lines(file: Path) -> list[str]:
    try:
        lines = [line.strip() for line in file.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"This classifier reads texts, and {file} is not UTF-8 text.") from error
    if not lines:
        raise InputError(f"{file} is empty.")
    return lines


def read_features(file: str | Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the file's `features` and `logits`, or else its `test_features` and `test_logits`."""

    def select_names(names: list[str]) -> list[str]:
        prefix = "" if "features" in names else "test_"
        if f"{prefix}features" not in names:
            raise InputError(f"Expected an array named features, got {format_list(names) or 'none'}.")
        return [name for name in (f"{prefix}features", f"{prefix}logits") if name in names]

    arrays = read_npz(expand_path(str(file)), select_names)
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise InputError(f"{file}: {' and '.join(arrays)} must contain real numbers.")
    features, *logits = arrays.values()
    return features, logits[0] if logits else None
