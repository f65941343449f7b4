"""Comparing, ordering and formatting methods and flat settings."""

import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from osr_bench.config.registry import get_approach_labels
from osr_bench.report.config import get_config

Settings = Mapping[str, Any]
Element = TypeVar("Element")
Key = TypeVar("Key", bound=Hashable)

BASELINE = "softmax"
APPROACH_LABELS = get_approach_labels()
APPROACH_INDICES = {approach: index for index, approach in enumerate(APPROACH_LABELS)}
# The first columns of a table, in the order of the thesis.
FIRST_KEYS = ("model", "optimizer", "lr", "tail_size", "distance_multiplier", "num_dummies")
MAX_SLUG_LENGTH = 60


class Method(NamedTuple):
    """An approach, the approach that trained its base network, and its pytorch-ood detector, if any."""

    approach: str
    base: str = BASELINE
    detector: str = ""
    has_synthetic_negatives: bool = False  # Whether its network trained on any.

    @property
    def scorer(self) -> "Method":
        """This method on a plain Softmax network."""
        return Method(self.approach, detector=self.detector)

    @property
    def base_network(self) -> "Method":
        return Method(self.base, has_synthetic_negatives=self.has_synthetic_negatives)

    @property
    def name(self) -> str:
        """The name in a report's configuration: `evm`, `evm on eos`, `eos+synthetic` or `ood:ViM`."""
        scorer = self.approach + f":{self.detector}" * bool(self.detector)
        return (
            scorer
            + f" on {self.base}" * (self.base != BASELINE)
            + "+synthetic" * self.has_synthetic_negatives
        )

    @property
    def label(self) -> str:
        if label := get_config().labels.get(self.name):
            return label
        if self.base != BASELINE:
            return f"{self.scorer.label} on {self.base_network.label}"
        if self.has_synthetic_negatives:
            return f"{self.scorer.label} (synthetic)"
        # Some detectors have the names of built-in scorers.
        return (
            f"{self.detector} (ood)" if self.detector else APPROACH_LABELS.get(self.approach, self.approach)
        )

    @property
    def is_selected(self) -> bool:
        """Whether the report's configuration includes this method."""
        names = get_config().methods
        return names is None or self.name in names

    @property
    def slug(self) -> str:
        return create_slug(self.name)

    @property
    def sort_key(self) -> list[tuple[int, str]]:
        """The order of the report's configuration, and then that of the registry."""
        names, parts = get_config().methods or [], (self.base, self.approach, self.detector)
        indices = [(APPROACH_INDICES.get(part, len(APPROACH_INDICES)), part) for part in parts]
        return [
            (names.index(self.name) if self.name in names else len(names), ""),
            *indices,
            (self.has_synthetic_negatives, ""),
        ]

    def shorten_key(self, key: str) -> str:
        """Remove the approach's prefix: `evm.tail_size` is `tail_size` for EVM."""
        return key.removeprefix(f"{self.approach}.")


def create_slug(text: str) -> str:
    """Return a file name component that is valid in LaTeX and on every file system."""
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "x"
    # Without the checksum, truncated names would be numbered in an order that changes with further jobs.
    suffix = f"-{zlib.crc32(slug.encode()):08x}" * (len(slug) > MAX_SLUG_LENGTH)
    return slug[: MAX_SLUG_LENGTH - len(suffix)].rstrip("-") + suffix


def group_by(items: Iterable[Element], key: Callable[[Element], Key]) -> dict[Key, list[Element]]:
    """Group objects in order of first occurrence. Unlike in pandas, a key may be None or a `Method`."""
    groups: dict[Key, list[Element]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def get_sort_key(value: Any) -> tuple[int, Any]:
    """Return a hashable key that orders setting values of any types. 1 equals 1.0."""
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))


def freeze_settings(settings: Settings, exclude: Sequence[str] = ()) -> frozenset:
    """Return a hashable form of `settings`, without the keys in `exclude`."""
    return frozenset((key, get_sort_key(value)) for key, value in settings.items() if key not in exclude)


def find_varying_keys(rows: Iterable[Settings]) -> list[str]:
    """Return the keys that have more than one value in `rows`, in column order."""
    rows = list(rows)
    keys = {key for row in rows for key in row}
    varying = [key for key in keys if len({get_sort_key(row.get(key)) for row in rows}) > 1]
    indices = {name: index for index, name in enumerate(FIRST_KEYS)}
    return sorted(varying, key=lambda key: (indices.get(key.rpartition(".")[2], len(indices)), key))


def format_value(value: Any) -> str:
    """Return a setting's value in command-line syntax."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def format_overrides(settings: Settings, keys: Iterable[str]) -> str:
    """Return `key=value` for each distinct key whose value is not None."""
    unique_keys = (key for key in dict.fromkeys(keys) if settings.get(key) is not None)
    return " ".join(f"{key}={format_value(settings[key])}" for key in unique_keys)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
