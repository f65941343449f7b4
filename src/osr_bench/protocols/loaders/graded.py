"""A series of ImageNet protocols that differ only in the WordNet distance of their negatives.

Every level has the same known and unknown samples, and the same numbers of negative classes and samples.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from osr_bench.config.hyperparameters import Count, StrictModel
from osr_bench.config.sections import Text
from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, get_role
from osr_bench.protocols import catalog, derivation, wordnet
from osr_bench.protocols.difficulty import find_nearest_classes
from osr_bench.protocols.grading import grade_classes
from osr_bench.protocols.imagenet_splits import compute_thesis_split
from osr_bench.protocols.loaders import imagenet
from osr_bench.protocols.loaders.wordnet import read_classes
from osr_bench.protocols.protocol import ImageFiles, OpenSetClass, Protocol, Split
from osr_bench.protocols.readers.imagenet_layout import Layout, find_layout

NAME = "graded"
DEFAULT_BASE = "2"
MIN_IMAGE_COUNT = 2  # One for the train split and one for the val split.

Counts = Mapping[str, tuple[int, int]]  # ILSVRC2012's training and validation images, by wnid.
Roles = Mapping[str, Sequence[str]]  # The `known` and the `unknown` wnids.


class Series(StrictModel):
    """The settings of `load_protocol` that select the classes."""

    based_on: Text | None
    file: Text | None
    level: Annotated[int, Field(ge=0)]
    level_count: Annotated[int, Field(ge=2)]
    negative_classes: Count
    negative_images: Annotated[int, Field(ge=MIN_IMAGE_COUNT)] | None

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.level >= self.level_count:
            raise ValueError(
                f"Expected protocol.level to be below protocol.level_count={self.level_count}, "
                f"got {self.level}."
            )
        if self.file and self.based_on:
            raise ValueError(
                f"Expected protocol.file or protocol.based_on, got both: {self.file} and {self.based_on}."
            )
        return self

    def read_roles(self) -> Roles:
        classes = (
            read_classes(self.file) if self.file else catalog.read_classes(self.based_on or DEFAULT_BASE)
        )
        return {role: [c.id for c in classes if get_role(c.label) == role] for role in ("known", "unknown")}

    def list_levels(self, tree: wordnet.Tree, roles: Roles, counts: Counts) -> list[list[str]]:
        """Return the negative classes of each level, from the classes in `counts`."""
        candidates = [
            wnid
            for wnid in counts.keys() - set(chain(*roles.values()))
            if counts[wnid][0] >= (self.negative_images or MIN_IMAGE_COUNT)
        ]
        distances = _compute_distances(tree, candidates, [wnid for wnid in roles["known"] if wnid in counts])
        return grade_classes(distances, self.level_count, self.negative_classes)

    def get_split_sizes(self, levels: Sequence[Sequence[str]], counts: Counts) -> dict[str, int]:
        """Return the samples of each negative class by split, which the series's smallest class limits."""
        train_count, test_count = map(min, zip(*(counts[wnid] for wnid in chain(*levels)), strict=True))
        train, val = compute_thesis_split({NAME: self.negative_images or train_count})
        return {"train": len(train), "val": len(val), "test": test_count}


def load_protocol(root: str | None, allow_missing: bool, **settings: Any) -> Protocol:
    """Load one level of a graded series. Train and val are split as in the thesis.

    Args:
        root: The directory that contains ILSVRC2012's train and val directories.
        allow_missing: Whether to select the series from the classes present, and mark it as partial.
        **settings: `based_on` (an ImageNet protocol) or `file` (a YAML file of superclasses) gives the known
            and unknown classes. `level` selects one of `level_count` levels, each with `negative_classes`
            classes of `negative_images` images for train and val. None takes the smallest class's count.

    Returns:
        A protocol of `ImageFiles`, with `wordnet_distances`.

    Raises:
        InputError: If a setting is invalid, if WordNet or ImageNet is not found, if there are too few
            candidate classes, or if classes are missing without `allow_missing`.
    """
    series, tree, layout = Series.check(settings, "protocol"), wordnet.load_tree(), find_layout(root)
    roles, complete_counts = series.read_roles(), _read_complete_counts()
    levels = series.list_levels(tree, roles, complete_counts)
    counts = _count_images(layout, [*roles["known"], *chain(*levels)])
    min_count = series.negative_images or MIN_IMAGE_COUNT
    missing = [wnid for wnid in chain(*levels) if counts.get(wnid, (0, 0))[0] < min_count]
    if missing and not allow_missing:
        names = format_list(f"{wnid} ({tree.names[wnid]})" for wnid in missing)
        raise InputError(
            f"{layout.root} lacks {len(missing)} negative classes of the graded series, or {min_count} "
            f"training images of each: {names}. Set data.allow_missing=true to select from the classes "
            "present; the result is then marked partial."
        )
    present_known = counts.keys() & set(roles["known"])
    # Without two known classes, `load_classes` raises the error that names them.
    if (missing or len(present_known) < len(roles["known"])) and len(present_known) >= 2:
        counts = _count_images(layout, complete_counts)
        levels = series.list_levels(tree, roles, counts)

    classes = derivation.build_classes(tree, negative=levels[series.level], **roles)
    protocol = imagenet.load_classes(NAME, classes, root, allow_missing)
    sizes = series.get_split_sizes(levels, counts)
    return replace(
        protocol,
        splits={name: _limit_negatives(protocol, name, size) for name, size in sizes.items()},
        # Another level's classes decide this level's selection and sample counts too.
        partial=protocol.partial or bool(missing) or sizes != series.get_split_sizes(levels, complete_counts),
        wordnet_distances=_compute_mean_distances(tree, protocol.classes),
    )


def summarize_protocol(root: str | None, allow_missing: bool, **settings: Any) -> imagenet.ProtocolSummary:
    """Return the classes and sample counts on the complete ILSVRC2012, without reading the data."""
    series, tree, counts = Series.check(settings, "protocol"), wordnet.load_tree(), _read_complete_counts()
    roles = series.read_roles()
    levels = series.list_levels(tree, roles, counts)
    classes, sizes = imagenet.summarize_classes(
        NAME, derivation.build_classes(tree, negative=levels[series.level], **roles)
    )
    for name, size in series.get_split_sizes(levels, counts).items():
        sizes[name][[entry.label == NEGATIVE for entry in classes]] = size
    return classes, sizes


def _read_complete_counts() -> Counts:
    return {wnid: (n, catalog.VAL_IMAGES_PER_CLASS) for wnid, n in catalog.read_train_counts().items()}


def _count_images(layout: Layout, wnids: Collection[str]) -> Counts:
    """Return the counts of those of `wnids` that have images for all three splits."""
    train, val = (layout.list_images(directory, list(wnids)) for directory in (layout.train, layout.val))
    return {w: (len(train[w]), len(val[w])) for w in wnids if len(train[w]) >= MIN_IMAGE_COUNT and val[w]}


def _compute_distances(tree: wordnet.Tree, wnids: Sequence[str], targets: Sequence[str]) -> dict[str, int]:
    return {wnid: steps for wnid, (steps, _) in find_nearest_classes(tree, wnids, targets).items()}


def _compute_mean_distances(tree: wordnet.Tree, classes: Sequence[OpenSetClass]) -> dict[str, float]:
    negatives = [entry.id for entry in classes if entry.label == NEGATIVE]
    return {
        role: fmean(_compute_distances(tree, negatives, targets).values())
        for role in ("known", "unknown")
        if (targets := [entry.id for entry in classes if get_role(entry.label) == role])
    }


def _limit_negatives(protocol: Protocol, name: str, size: int) -> Split:
    """Return the split with only the first `size` samples of each negative class."""
    split = protocol.splits[name]
    assert isinstance(split.inputs, ImageFiles)
    # The samples are sorted by class.
    ranks = np.arange(len(split.classes)) - np.searchsorted(split.classes, split.classes)
    rows = np.flatnonzero((protocol.get_labels(name) != NEGATIVE) | (ranks < size))
    return Split(replace(split.inputs, paths=[split.inputs.paths[row] for row in rows]), split.classes[rows])
