"""A train split with further negatives after its own samples."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from osr_bench.data.datamodule import OpenSetData
from osr_bench.data.loading import Batches
from osr_bench.data.sampling import Rows
from osr_bench.data.sources import Source
from osr_bench.labels import NEGATIVE


@dataclass(frozen=True)
class PaddedImages:
    """Pads images by reflection, so that the preprocessor's center crop is the original image.

    Args:
        images: Returns shape (N, H, H, 3).
        size: The side length of the result, at least H.
    """

    images: Source
    size: int

    def __getitem__(self, index: NDArray[np.int64]) -> np.ndarray:
        pixels = self.images[index]
        margin = self.size - pixels.shape[1]
        widths = round(margin / 2), margin - round(margin / 2)
        return np.pad(pixels, [(0, 0), widths, widths, (0, 0)], mode="reflect") if margin else pixels


@dataclass(frozen=True)
class ConcatenatedSources:
    """The given rows of several sources, in order.

    Args:
        parts: Each source, and its rows that are included.

    Examples:
        >>> parts = [(np.array([1, 2, 3]), np.array([0, 2])), (np.array([7]), np.array([0]))]
        >>> ConcatenatedSources(parts)[np.array([2, 1, 0])].tolist()
        [7, 3, 1]
    """

    parts: list[tuple[Source, Rows]]

    def __getitem__(self, index: NDArray[np.int64]) -> np.ndarray:
        blocks, positions, start = [], [], 0
        for source, rows in self.parts:
            if len(selected := np.flatnonzero((index >= start) & (index < start + len(rows)))):
                blocks.append(source[rows[index[selected] - start]])
                positions.append(selected)
            start += len(rows)
        return np.concatenate(blocks)[np.concatenate(positions).argsort()]


class DataWithAddedNegatives(OpenSetData):
    """`data` with a longer train split. The other splits are unchanged.

    Args:
        data: The original DataModule.
        added: Each source of negatives, and its number of samples.
        keeps_own_negatives: Whether the train split's own negatives remain.
    """

    def __init__(self, data: OpenSetData, added: list[tuple[Source, int]], keeps_own_negatives: bool) -> None:
        train = data.splits["train"]
        rows = np.flatnonzero((train.labels >= 0) | keeps_own_negatives)
        parts = [(train.source, rows), *((source, np.arange(count)) for source, count in added)]
        labels = np.concatenate([train.labels[rows], *(np.full(count, NEGATIVE) for _, count in added)])
        super().__init__(
            {**data.splits, "train": Batches(ConcatenatedSources(parts), labels)},
            batch_size=data.batch_size,
            seed=data.seed,
            preprocessor=data.preprocessor,
            workers=data.workers,
            negatives=data.negatives,
            calibrate=data.calibrate,
        )

    def _count_workers(self, batches: Batches, device: torch.device) -> int:
        if isinstance(batches.source, ConcatenatedSources):  # The split's own source may decode files.
            batches = replace(batches, source=batches.source.parts[0][0])
        return super()._count_workers(batches, device)
