"""The result of every loader: classes with their roles, and three splits of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from osr_bench.labels import ROLES, get_role

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class OpenSetClass:
    """A class and its role.

    Attributes:
        id: An identifier that is unique within the protocol, such as a wnid.
        name: The display name.
        label: 0..C-1 for a known class, -1 for a negative class and -2 for an unknown class.
        source: The data set of an unknown class, if the unknowns come from several data sets.
    """

    id: str
    name: str
    label: int
    source: str = ""


@dataclass(frozen=True)
class ImageFiles:
    """Images that are stored as files.

    Attributes:
        root: The directory to which `paths` are relative.
        paths: One path per sample, with forward slashes.
        photos: Whether decoding normalizes EXIF orientation, transparency and bit depth. False for ImageNet.
    """

    root: Path
    paths: list[str]
    photos: bool = False


@dataclass(frozen=True)
class ImageArray:
    """Images that are stored in memory.

    Attributes:
        pixels: Shape (N, H, W) for grayscale or (N, H, W, 3) for RGB.
    """

    pixels: NDArray[np.uint8]


@dataclass(frozen=True)
class Texts:
    """Tokenized texts.

    Attributes:
        tokens: Shape (N, L). Each row has at least one token, followed by `PADDING`.
        vocabulary: The word of each token. The first two entries are for `PADDING` and `UNSEEN`.
        texts: The N texts, for duplicate detection. Different texts may have equal tokens.
        originals: The N texts as written, for a model's own tokenizer, if `texts` are normalized.
    """

    tokens: NDArray[np.int32]
    vocabulary: tuple[str, ...]
    texts: Sequence[str] = ()
    originals: Sequence[str] = ()


@dataclass(frozen=True)
class Features:
    """The precomputed outputs of an external network.

    Attributes:
        features: Shape (N, D).
        logits: Shape (N, C), where column c belongs to label c, or None.
        head: The `weight`, shape (C, D), and the `bias`, shape (C,), that map features to logits, if known.
    """

    features: NDArray[np.floating]
    logits: NDArray[np.floating] | None
    head: dict[str, NDArray[np.floating]] = field(default_factory=dict)


Inputs = ImageFiles | ImageArray | Texts | Features


@dataclass(frozen=True)
class Split:
    """The samples of the train, val or test split.

    Attributes:
        inputs: The content of the N samples.
        classes: Shape (N,). The index of each sample's class in `Protocol.classes`.
    """

    inputs: Inputs
    classes: NDArray[np.int64]


@dataclass(frozen=True)
class Protocol:
    """Classes with their roles, and the samples of each split.

    Attributes:
        classes: Known classes come first, in label order.
        splits: The `train`, `val` and `test` splits. Only `test` contains unknown classes.
        missing_classes: The ids of the published protocol's classes that the data lacks.
        partial: Whether classes or images of the published protocol are absent.
        problems: Validation errors that stop a job before training. `splits` contains the valid samples.
        published: Whether the data is a published benchmark. Duplicates across its splits are counted;
            in other data they are an error.
        source_groups: Named groups of the unknown classes' sources, such as `near` and `far`. A result has
            each group's mean over its sources.
        validates_on_train: Whether the `val` samples are also in `train`, as in a benchmark that trains on
            all of them. Nothing may then be selected or calibrated on `val`.
        wordnet_distances: In a graded series, the negative classes' mean WordNet distance to the nearest
            `known` class and to the nearest `unknown` class.

    Examples:
        >>> classes = (OpenSetClass("c", "cat", 0), OpenSetClass("d", "dog", 1), OpenSetClass("f", "fox", -2))
        >>> train = Split(Features(np.eye(2), None), np.array([0, 1]))
        >>> test = Split(Features(np.ones((3, 2)), None), np.array([0, 1, 2]))
        >>> protocol = Protocol(classes, {"train": train, "val": train, "test": test})
        >>> protocol.get_labels("test").tolist()
        [0, 1, -2]
        >>> protocol.count_samples("test")
        {'known': 2, 'negative': 0, 'unknown': 1}
    """

    classes: tuple[OpenSetClass, ...]
    splits: dict[str, Split]
    missing_classes: tuple[str, ...] = ()
    partial: bool = False
    problems: tuple[str, ...] = ()
    published: bool = False
    source_groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    validates_on_train: bool = False
    wordnet_distances: Mapping[str, float] = field(default_factory=dict)

    @property
    def num_known(self) -> int:
        """The number of known classes, C."""
        return sum(entry.label >= 0 for entry in self.classes)

    def get_labels(self, split: str) -> NDArray[np.int64]:
        """Return the label of each sample.

        Args:
            split: `train`, `val` or `test`.

        Returns:
            Shape (N,), with 0..C-1 for knowns, -1 for negatives and -2 for unknowns.
        """
        return np.array([entry.label for entry in self.classes], dtype=np.int64)[self.splits[split].classes]

    def count_samples(self, split: str) -> dict[str, int]:
        """Count the samples of each role.

        Args:
            split: `train`, `val` or `test`.

        Returns:
            The counts under the keys `known`, `negative` and `unknown`.
        """
        roles = np.array([get_role(entry.label) for entry in self.classes])[self.splits[split].classes]
        return {role: int((roles == role).sum()) for role in ROLES}
