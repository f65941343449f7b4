"""A published benchmark's protocol, from its classes and from the samples that a copy of its data has."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.protocols.protocol import ImageArray, ImageFiles, Inputs, OpenSetClass, Protocol, Split
from osr_bench.protocols.samples import SampleTable, group_indices, shuffle_names
from osr_bench.utils.paths import expand_path

log = logging.getLogger(__name__)

ValShare = Annotated[float, Field(ge=0, lt=0.5)]
Rows = NDArray[np.intp]

# The part of each class's training samples that is also the val split if `val_share` is 0.
MONITORED_SHARE, MAX_MONITORED_COUNT = 0.1, 50
ALLOW_MISSING_HINT = (
    "Set data.allow_missing=true to run on the data present; the result is then marked partial."
)


@dataclass(frozen=True)
class BenchmarkData:
    """A copy of a benchmark's data.

    Attributes:
        samples: With the splits that the data gives. For image files, the keys are the paths.
        content: The directory to which the paths are relative, or one image for each sample.
        differences: How the copy differs from the published data.
    """

    samples: SampleTable
    content: Path | NDArray[np.uint8]
    differences: Sequence[str] = field(default_factory=list)

    def get_inputs(self, rows: Rows) -> Inputs:
        if isinstance(self.content, Path):
            return ImageFiles(self.content, self.samples.keys[rows].tolist())
        return ImageArray(self.content[rows])


@contextmanager
def append_data_hint(hint: str) -> Iterator[None]:
    """Add `hint`, which says where to get the data and its layout, to each `InputError` of the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {hint}") from error


def find_data_directory(root: str | None, subdirectory: str) -> Path:
    """Return `root`, or its `subdirectory` if the archive was extracted there."""
    if not root:
        raise InputError("This protocol needs data.root=DIR.")
    directory = expand_path(root).resolve()
    if not os.path.isdir(directory):  # noqa: PTH112 (Path.is_dir raises if a parent is unreadable)
        raise InputError(f"data.root={root} is not a directory.")
    return directory / subdirectory if (directory / subdirectory).is_dir() else directory


def compare_split_sizes(name: str, samples: SampleTable, published: Mapping[str, int]) -> list[str]:
    """Return a description of each split of the data set `name` whose size is not the `published` one."""
    sizes = Counter(samples.splits.tolist())
    return [
        f"{name} has {sizes[split]:,} {split} images, not {size:,}"
        for split, size in published.items()
        if sizes[split] != size
    ]


def build_benchmark(
    classes: Sequence[OpenSetClass], data: BenchmarkData, val_share: float, allow_missing: bool
) -> Protocol:
    """Return the protocol. Unknown classes contribute their test samples only.

    Args:
        classes: The published classes: the knowns in label order, then the negatives, then the unknowns.
        data: The samples, of these and other classes.
        val_share: The share of each known class's training samples that is held out, unless the data has
            a val split. With 0, all of them train, and some also form the val split.
        allow_missing: Whether to continue without absent classes and files.

    Raises:
        InputError: If classes or files are absent without `allow_missing`, or too few classes remain.
    """
    samples, differences = data.samples, list(data.differences)
    labels = {entry.id: entry.label for entry in classes}
    is_used = np.array(
        [
            class_id in labels and (labels[class_id] != UNKNOWN or split == "test")
            for class_id, split in zip(samples.class_ids.tolist(), samples.splits.tolist(), strict=True)
        ],
        dtype=bool,
    )
    if isinstance(data.content, Path) and len(absent := _find_absent_files(data.content, samples, is_used)):
        finding = f"{data.content} lacks {len(absent):,} image(s): {format_list(samples.keys[absent], 3)}"
        if not allow_missing:
            raise InputError(f"{finding}. {ALLOW_MISSING_HINT}")
        is_used[absent] = False
        differences.append(finding)

    present, missing = _select_present_classes(classes, samples.select(is_used), allow_missing)
    indices = {entry.id: index for index, entry in enumerate(present)}
    class_indices = np.array([indices.get(class_id, -1) for class_id in samples.class_ids.tolist()], np.int64)
    is_used &= class_indices >= 0
    rows = {split: np.flatnonzero(is_used & (samples.splits == split)) for split in ("train", "val", "test")}
    known_count = sum(entry.label >= 0 for entry in present)
    has_own_val = bool((class_indices[rows["val"]] < known_count).any())
    if not has_own_val:
        val_rows = _draw_val_rows(samples, rows["train"], val_share)
        rows["val"] = np.union1d(rows["val"], val_rows)
        rows["train"] = np.setdiff1d(rows["train"], val_rows) if val_share else rows["train"]
    if differences:
        log.warning(
            f"The data is not the published one, so results are marked partial: {'; '.join(differences)}."
        )
    return Protocol(
        present,
        {split: Split(data.get_inputs(own), class_indices[own]) for split, own in rows.items()},
        tuple(entry.id for entry in missing),
        partial=bool(missing or differences),
        published=True,
        validates_on_train=not (has_own_val or val_share),
    )


def _find_absent_files(root: Path, samples: SampleTable, is_used: NDArray[np.bool_]) -> Rows:
    """One listing of each directory is faster than a million `stat` calls."""

    @cache
    def list_names(directory: str) -> set[str]:
        try:
            return set(os.listdir(root / directory))  # noqa: PTH208
        except OSError:
            return set()

    rows = np.flatnonzero(is_used)
    parts = (path.rpartition("/") for path in samples.keys[rows].tolist())
    return rows[np.array([name not in list_names(directory) for directory, _, name in parts], dtype=bool)]


def _select_present_classes(
    classes: Sequence[OpenSetClass], samples: SampleTable, allow_missing: bool
) -> tuple[tuple[OpenSetClass, ...], list[OpenSetClass]]:
    """Return the classes that have the samples of their role, with the knowns renumbered, and the others."""
    counts = Counter(zip(samples.class_ids.tolist(), samples.splits.tolist(), strict=True))

    def has_samples(entry: OpenSetClass) -> bool:
        if entry.label == NEGATIVE:
            return counts[entry.id, "val"] > 0
        return counts[entry.id, "test"] > 0 and (entry.label == UNKNOWN or counts[entry.id, "train"] >= 2)

    present, missing = ([e for e in classes if has_samples(e) == is_present] for is_present in (True, False))
    is_usable = sum(e.label >= 0 for e in present) >= 2 and any(e.label == UNKNOWN for e in present)
    if missing and not (allow_missing and is_usable):
        hint = "Even data.allow_missing=true needs two known classes and an unknown one."
        raise InputError(
            f"The data lacks {len(missing):,} of the {len(classes):,} classes: "
            f"{format_list(entry.name for entry in missing)}. A class needs a test image and, if it is "
            f"known, two training images. {ALLOW_MISSING_HINT if is_usable else hint}"
        )
    return tuple(replace(e, label=i) if e.label >= 0 else e for i, e in enumerate(present)), missing


def _draw_val_rows(samples: SampleTable, train_rows: Rows, val_share: float) -> Rows:
    """The draw follows the file names, so it is the same in every layout and class split."""
    drawn = []
    for members in group_indices(samples.class_ids[train_rows].tolist()).values():
        rows = train_rows[members]
        row_by_name = {key.rpartition("/")[2]: row for key, row in zip(samples.keys[rows], rows, strict=True)}
        count = max(round(len(rows) * (val_share or MONITORED_SHARE)), 1)
        names = shuffle_names(row_by_name)[: count if val_share else min(count, MAX_MONITORED_COUNT)]
        drawn += [row_by_name[name] for name in names]
    return np.array(drawn, np.intp)
