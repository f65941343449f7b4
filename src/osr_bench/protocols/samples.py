"""The table of labeled samples that readers produce and loaders turn into a protocol."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray

Strings = NDArray[np.object_]  # NumPy's own string types reject the surrogates of undecodable file names.
UNUSED = "unused"  # The split of the samples that the user excludes.


@dataclass(frozen=True)
class SampleTable:
    """One entry of each array for each sample.

    Attributes:
        keys: Decide the split that is cut. A class's samples with equal keys stay together.
        class_ids: "" for a sample without a label.
        splits: "" for a sample without a split.
    """

    keys: Strings
    class_ids: Strings
    splits: Strings

    @classmethod
    def create(cls, keys: Sequence[str], class_ids: Sequence[str], splits: Sequence[str] = ()) -> Self:
        return cls(
            *(np.array(column, dtype=object) for column in (keys, class_ids, splits or [""] * len(keys)))
        )

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        columns = zip(*(vars(table).values() for table in tables or [cls.create([], [])]), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, rows: NDArray) -> Self:
        """Return the samples of an array of indices or of a mask."""
        return type(self)(*(column[rows] for column in vars(self).values()))

    def with_classes(self, class_ids: Sequence[str] | Strings) -> Self:
        return replace(self, class_ids=np.array(class_ids, dtype=object))

    def rename_classes(self, names: Mapping[str, str]) -> Self:
        return self.with_classes([names[class_id] for class_id in self.class_ids.tolist()])

    def fill_splits(self, splits: str | Strings) -> Self:
        """Return the samples with `splits` where they have none."""
        return replace(self, splits=np.where(self.splits == "", np.array(splits, dtype=object), self.splits))

    def has_val_and_test(self) -> bool:
        return set(self.splits.tolist()) >= {"val", "test"}

    def find_repeated_keys(self) -> list[str]:
        return [key for key, count in Counter(self.keys.tolist()).items() if count > 1]


def group_indices(values: Iterable[str]) -> dict[str, NDArray[np.intp]]:
    """Return the indices at which each value occurs."""
    groups = defaultdict(list)
    for index, value in enumerate(values):
        groups[value].append(index)
    return {value: np.array(indices) for value, indices in groups.items()}


def normalize_unicode(text: str) -> str:
    """Return the NFC form. macOS stores file names in NFD, while typed text is NFC."""
    return unicodedata.normalize("NFC", text)


def shuffle_names(names: Iterable[str], seed: int = 0) -> list[str]:
    """Return a random order that is the same on every machine and stable when names are added."""

    def compute_rank(name: str) -> int:
        return xxhash.xxh3_64_intdigest(f"{seed} {normalize_unicode(name)}".encode(errors="surrogateescape"))

    return sorted(sorted(names), key=compute_rank)
