"""The thesis's and the published (WACV 2023) protocols on ILSVRC2012.

Train and val are cut from the training images of the known and negative classes.
Test is the validation images of all classes.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from osr_bench.errors import InputError, format_list
from osr_bench.labels import UNKNOWN
from osr_bench.protocols import catalog
from osr_bench.protocols.imagenet_splits import Indices, compute_thesis_split, compute_wacv_split
from osr_bench.protocols.protocol import ImageFiles, OpenSetClass, Protocol, Split
from osr_bench.protocols.readers.imagenet_layout import Layout, find_layout, format_archive_hint

log = logging.getLogger(__name__)

Files = Mapping[str, list[str]]  # Paths by wnid.
# The classes, and their sample counts by split.
ProtocolSummary = tuple[Sequence[OpenSetClass], dict[str, NDArray[np.int64]]]


def load_protocol(variant: str, root: str | None, allow_missing: bool) -> Protocol:
    """Load one of the six ImageNet protocols.

    Args:
        variant: `1`, `2`, `3`, `wacv1`, `wacv2` or `wacv3`.
        root: The directory that contains ILSVRC2012's train and val directories.
        allow_missing: Whether to continue with the classes present, and mark the protocol as partial.

    Returns:
        A protocol of `ImageFiles`.

    Raises:
        InputError: If `variant` is invalid, if ImageNet is not found, or if classes are missing without
            `allow_missing`.
    """
    return load_classes(variant, catalog.read_classes(variant), root, allow_missing)


def summarize_protocol(variant: str, **_: object) -> ProtocolSummary:
    """Return the classes and sample counts on the complete ILSVRC2012, without reading the data."""
    return summarize_classes(variant, catalog.read_classes(variant))


def load_classes(
    name: str, published: Sequence[OpenSetClass], root: str | None, allow_missing: bool
) -> Protocol:
    """List a protocol's images. With `allow_missing`, keep the classes present and renumber the knowns."""
    layout = find_layout(root)
    train_files = layout.list_images(layout.train, _list_trained_wnids(published))
    val_files = layout.list_images(layout.val, [entry.id for entry in published])

    # One training image cannot serve both the train and the val split.
    absent = {wnid for wnid, paths in train_files.items() if len(paths) < 2}
    absent |= {wnid for wnid, paths in val_files.items() if not paths}
    missing = [entry for entry in published if entry.id in absent]
    classes = _renumber_classes([entry for entry in published if entry.id not in absent])
    _check_missing_classes(name, layout, classes, missing, allow_missing)

    train_files = {wnid: train_files[wnid] for wnid in _list_trained_wnids(classes)}
    val_files = {entry.id: val_files[entry.id] for entry in classes}
    train, val = _compute_split_indices(name, _count_files(train_files))
    splits = {
        "train": _build_split(layout, train_files, train),
        "val": _build_split(layout, train_files, val),
        "test": _build_split(layout, val_files, np.arange(sum(_count_files(val_files).values()))),
    }
    differences = _describe_count_differences(train_files, val_files)
    if differences:
        log.warning(
            f"The image counts of {len(differences)} of {len(classes)} classes in {layout.root} differ from "
            f"ILSVRC2012's, so results are marked partial: {format_list(differences, 3)}."
        )
    return Protocol(
        classes, splits, tuple(entry.id for entry in missing), bool(missing or differences), published=True
    )


def summarize_classes(name: str, classes: Sequence[OpenSetClass]) -> ProtocolSummary:
    counts = catalog.read_train_counts()
    sizes = {wnid: counts[wnid] for wnid in _list_trained_wnids(classes)}
    class_indices = _compute_class_indices(sizes)
    train, val = (
        np.bincount(class_indices[rows], minlength=len(classes))
        for rows in _compute_split_indices(name, sizes)
    )
    return classes, {"train": train, "val": val, "test": np.full(len(classes), catalog.VAL_IMAGES_PER_CLASS)}


def _list_trained_wnids(classes: Sequence[OpenSetClass]) -> list[str]:
    return [entry.id for entry in classes if entry.label != UNKNOWN]


def _renumber_classes(classes: Sequence[OpenSetClass]) -> tuple[OpenSetClass, ...]:
    """Knowns come first, so a known's index is its label."""
    return tuple(
        replace(entry, label=index) if entry.label >= 0 else entry for index, entry in enumerate(classes)
    )


def _check_missing_classes(
    name: str,
    layout: Layout,
    present: Sequence[OpenSetClass],
    missing: Sequence[OpenSetClass],
    allow_missing: bool,
) -> None:
    known = sum(entry.label >= 0 for entry in present)
    if known >= 2 and (allow_missing or not missing):
        return
    hint = (
        "Set data.allow_missing=true to run on the classes present; the result is then marked partial."
        if known >= 2
        else f"Even data.allow_missing=true needs two known classes, and this directory has {known}."
    )
    raise InputError(
        f"{layout.root} lacks {len(missing)} of the {len(missing) + len(present)} classes of protocol "
        f"{name}: {format_list(f'{entry.id} ({entry.name})' for entry in missing)}. A class needs an image "
        f"in {layout.val}/ and, unless it is an unknown class, at least two in {layout.train}/."
        f"{format_archive_hint(layout.root / layout.train)} {hint}"
    )


def _describe_count_differences(train_files: Files, val_files: Files) -> list[str]:
    """Return a description of each class whose image count differs from ILSVRC2012's."""
    counts = catalog.read_train_counts()
    differences = []
    for wnid, paths in val_files.items():
        if wnid in train_files and len(train_files[wnid]) != counts[wnid]:
            differences.append(f"{wnid} ({len(train_files[wnid])} training images, not {counts[wnid]})")
        elif len(paths) != catalog.VAL_IMAGES_PER_CLASS:
            differences.append(f"{wnid} ({len(paths)} validation images, not {catalog.VAL_IMAGES_PER_CLASS})")
    return differences


def _compute_split_indices(name: str, sizes: Mapping[str, int]) -> tuple[Indices, Indices]:
    return compute_wacv_split(sizes) if name in catalog.WACV_NAMES else compute_thesis_split(sizes)


def _count_files(files: Files) -> dict[str, int]:
    return {wnid: len(paths) for wnid, paths in files.items()}


def _compute_class_indices(sizes: Mapping[str, int]) -> NDArray[np.int64]:
    """Return each image's index in the class list, whose first classes `sizes` describes in order."""
    return np.repeat(np.arange(len(sizes), dtype=np.int64), list(sizes.values()))


def _build_split(layout: Layout, files: Files, indices: Indices) -> Split:
    paths = [path for class_paths in files.values() for path in class_paths]
    selected = [paths[index] for index in indices.tolist()]
    return Split(ImageFiles(layout.root, selected), _compute_class_indices(_count_files(files))[indices])
