"""Sources map sample indices, shape (N,), to encoded samples, such as uint8 pixels (N, H, H, 3)."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from osr_bench.data.decoding import Crop, decode
from osr_bench.errors import InputError


class Source(Protocol):
    """Returns the encoded samples at an array of indices. A NumPy array is one."""

    def __getitem__(self, index: NDArray[np.int64], /) -> np.ndarray: ...


@dataclass(frozen=True)
class TrimmedTokens:
    """Returns shape (N, L), where L is the length of the batch's longest text.

    Args:
        tokens: Each text's tokens, followed by zeros.
    """

    tokens: NDArray[np.int32]

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.count_nonzero(self.tokens, axis=1)

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[np.int32]:
        return self.tokens[index, : self.lengths[index].max()]


@dataclass(frozen=True)
class StreamedImages:
    """Decodes the files on every read.

    Args:
        root: The directory that `paths` are relative to.
        paths: Shape (N,). An array, because reference counting would make each worker copy a list.
        checksums: Shape (N,): the expected checksum of each file.
        crop: The resizing and cropping.

    Raises:
        UnreadableImageError: On reading a file that is corrupt or has changed.
    """

    root: Path
    paths: NDArray[np.bytes_]
    checksums: NDArray[np.uint64]
    crop: Crop

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[np.uint8]:
        files = [self.root / os.fsdecode(path) for path in self.paths[index]]
        checksums = self.checksums[index].tolist()
        return np.stack([decode(file, self.crop, c) for file, c in zip(files, checksums, strict=True)])


@dataclass(frozen=True)
class CachedImages:
    """Reads rows of raw pixel files. Unlike memory maps, this holds no file open and detects truncation.

    Args:
        files: The pixel files.
        file: Shape (N,): each sample's index in `files`.
        row: Shape (N,): each sample's row in its file.
        crop: Gives the shape of a row.

    Raises:
        InputError: On reading a truncated file.
    """

    files: list[Path]
    file: NDArray[np.int64]
    row: NDArray[np.int64]
    crop: Crop

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[np.uint8]:
        batch, size = np.empty((len(index), *self.crop.shape), np.uint8), math.prod(self.crop.shape)
        for image, file, row in zip(batch, self.file[index].tolist(), self.row[index].tolist(), strict=True):
            with self.files[file].open("rb", buffering=0) as stream:
                stream.seek(row * size)
                if stream.readinto(image) != size:
                    raise InputError(f"{self.files[file]} is truncated. Rerun the command to rebuild it.")
        return batch


@dataclass(frozen=True)
class ResizedImages:
    """Resizes small images on every read, where all of them at the network's size would not fit in memory.

    Args:
        pixels: Shape (N, H, W) or (N, H, W, 3).
        crop: The resizing and cropping.
    """

    pixels: NDArray[np.uint8]
    crop: Crop

    def __getitem__(self, index: NDArray[np.int64]) -> NDArray[np.uint8]:
        return np.stack([self.crop(Image.fromarray(image)) for image in self.pixels[index]])
