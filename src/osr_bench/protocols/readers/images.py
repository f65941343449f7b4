"""Labeled image files: in a directory tree, or in lists of paths."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.delimited import read_table
from osr_bench.protocols.readers.directories import is_image, walk_directory
from osr_bench.protocols.readers.formats import check_supported_suffix
from osr_bench.protocols.readers.image_paths import (
    Parts,
    get_directories,
    normalize_paths,
    resolve_split_directories,
    split_directory,
)
from osr_bench.protocols.readers.lists import TABLE_SUFFIXES, normalize_labels, read_list, read_lists
from osr_bench.protocols.samples import UNUSED, SampleTable, normalize_unicode
from osr_bench.protocols.split_names import SplitResolver, find_sibling_splits, find_split_word

log = logging.getLogger(__name__)

METADATA = "metadata.csv"  # Hugging Face's imagefolder.
ANNOTATIONS = "val_annotations.txt"  # Tiny ImageNet.
BOXES_SUFFIX = "_boxes.txt"  # Tiny ImageNet's bounding boxes.


@dataclass(frozen=True)
class ImageListing:
    """The samples' keys are paths from `root`. An image without a label has the class id ""."""

    root: Path
    samples: SampleTable
    empty_classes: set[str] = field(default_factory=set)


def read_image_list(
    file: Path, root: Path | None, reader: ColumnReader, resolver: SplitResolver
) -> ImageListing:
    """Read `file` and its sibling splits. Paths start at `root` or, without one, at each list's directory."""
    tables = read_lists(file, reader, resolver)
    base = root or Path(os.path.commonpath([path.absolute().parent for path in tables]))
    samples = SampleTable.concatenate(
        [
            _rebase_paths(table, base if root else path.absolute().parent, base)
            for path, table in tables.items()
        ]
    )
    if not samples.splits.any():
        samples = _assign_directory_splits(samples, resolver, base)[0]
    return ImageListing(base, samples)


def read_image_tree(root: Path, reader: ColumnReader, resolver: SplitResolver) -> ImageListing:
    """List the images below `root`, with the classes of their directories or of label files.

    Raises:
        InputError: If there are no images, if a label file is malformed, or if the splits are ambiguous.
    """
    paths = sorted(walk_directory(root))
    images = list(filter(is_image, paths))
    others = [path for path in paths if not (path.endswith("/") or is_image(path))]
    if not images:
        for path in others:
            check_supported_suffix(root / path)
        raise InputError(f"{root} contains no images (JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or PPM).")
    label_files = [path for path in others if Path(path).name.lower() in (METADATA, ANNOTATIONS)]
    others = [path for path in others if Path(path).name.lower() not in (METADATA, ANNOTATIONS)]

    listed = _read_label_files(root, label_files, images, reader, resolver)
    labels = {path: label for path, label in zip(listed.keys, listed.class_ids, strict=True) if label}
    column_splits = dict(zip(listed.keys, listed.splits, strict=True))
    images = sorted({*images, *column_splits})  # A listed image that is absent is reported later.
    samples = SampleTable.create(images, [""] * len(images), [column_splits.get(path, "") for path in images])
    depth = None
    if not (labels and samples.splits.all()):
        samples, depth = _assign_directory_splits(samples, resolver, root)
    if resolver.is_configurable and resolver.is_enabled and not samples.splits.any():
        _check_no_other_splits(root, images, others)

    classes = _find_directory_classes(samples, depth, [path for path in paths if path.endswith("/")])
    class_ids = [classes[directory] for directory in get_directories(images)]
    _report_skipped_files(root, others, has_labels=bool(labels) or any(class_ids))
    if _is_relabeling({(c, labels[p]) for p, c in zip(images, class_ids, strict=True) if p in labels}):
        if labels:
            log.info(f"The labels in {format_list(label_files)} match the directories, whose names are used.")
        _log_merged_directories(samples, classes, depth)
        return ImageListing(root, samples.with_classes(class_ids), set(classes.values()) - {"", *class_ids})
    log.info(f"The labels in {format_list(label_files)} are the classes of the images beside them.")
    prefixes = tuple(path.removesuffix(Path(path).name) for path in label_files)
    class_ids = [
        labels.get(p, "") if p.startswith(prefixes) else c for p, c in zip(images, class_ids, strict=True)
    ]
    return ImageListing(root, samples.with_classes(class_ids))


def _is_relabeling(pairs: set[tuple[str, str]]) -> bool:
    """Whether the (directory class, label) `pairs` are one-to-one, without role labels or swapped names."""
    class_ids, labels = {class_id for class_id, _ in pairs}, {label for _, label in pairs}
    reserved = class_ids | {str(NEGATIVE), str(UNKNOWN)}
    return len(class_ids - {""}) == len(labels) == len(pairs) and not any(
        label != class_id and label in reserved for class_id, label in pairs
    )


def _log_merged_directories(samples: SampleTable, classes: dict[str, str], depth: int | None) -> None:
    """In a tree such as MVTec's, the subdirectories of a class directory may be the intended classes."""
    subdirectories = defaultdict(set)
    for directory in set(get_directories(samples.keys[samples.splits != UNUSED].tolist())):
        parts = [normalize_unicode(p) for index, p in enumerate(split_directory(directory)) if index != depth]
        if class_id := classes[directory]:
            subdirectories[class_id].add("/".join(parts[parts.index(class_id) + 1 :]) or ".")
    if merged := sorted(
        f"{c} ({format_list(sorted(d), 3)})" for c, d in subdirectories.items() if len(d) > 1
    ):
        log.info(f"Each of these classes combines several subdirectories: {format_list(merged, 5)}.")


def _rebase_paths(samples: SampleTable, directory: Path, root: Path) -> SampleTable:
    paths = normalize_paths(samples.keys.tolist())
    if directory != root:
        prefix = directory.relative_to(root).as_posix()
        paths = [path if Path(path).is_absolute() else f"{prefix}/{path}" for path in paths]
    return replace(samples, keys=np.array(paths, dtype=object))


def _assign_directory_splits(
    samples: SampleTable, resolver: SplitResolver, root: Path
) -> tuple[SampleTable, int | None]:
    """Fill in missing splits from the directories. Also return the depth of the split directories."""
    directories = get_directories(samples.keys.tolist())
    depth, splits = resolve_split_directories(set(directories), resolver, root)
    if depth is None:
        return samples, None
    by_directory = {directory: splits[split_directory(directory)[depth]] for directory in set(directories)}
    return samples.fill_splits(np.array([by_directory[d] for d in directories], dtype=object)), depth


def _find_directory_classes(samples: SampleTable, depth: int | None, others: Sequence[str]) -> dict[str, str]:
    """Return the class of each image's directory, and of the `others` that lie in a split."""
    splits = dict(zip(get_directories(samples.keys.tolist()), samples.splits.tolist(), strict=True))
    if depth is None:
        return {d: normalize_unicode(d.partition("/")[0]) for d in (*splits, *others)}
    groups: dict[str, dict[str, Parts]] = defaultdict(dict)  # For each split directory.
    for directory in sorted(splits, key=lambda directory: splits[directory] != "train"):
        parts = split_directory(directory)
        groups[parts[depth]][directory] = parts[:depth] + parts[depth + 1 :]
    classes: dict[str, str] = {}
    for name, group in groups.items():
        # Archives often wrap the class directories in one more, as in `seg_train/seg_train/<class>`.
        shared = [
            level[0]
            for level in takewhile(lambda level: len(set(level)) == 1, zip(*group.values(), strict=False))
        ]
        earlier = set(classes.values())
        offset = next((i for i, part in enumerate(shared) if part in earlier), len(shared))
        offset = offset if len(set(group.values())) > 1 or offset < len(shared) else 0
        if splits[next(iter(group))] != UNUSED:
            in_split = {d: p for d in others if (p := split_directory(d))[depth : depth + 1] == (name,)}
            group |= {directory: parts[:depth] + parts[depth + 1 :] for directory, parts in in_split.items()}
        classes |= {d: normalize_unicode("".join(parts[offset : offset + 1])) for d, parts in group.items()}
    return classes


def _read_label_files(
    root: Path, files: list[str], images: list[str], reader: ColumnReader, resolver: SplitResolver
) -> SampleTable:
    """Return the rows of the files that have labels or splits. Metadata with only captions gives none."""
    tables = {}
    for name in files:
        file = root / name
        if file.name.lower() == ANNOTATIONS:
            tables[file] = _read_annotations(file, name.removesuffix(file.name), images)
            continue
        table = read_list(file, reader, resolver, requires_labels=False)
        if table.class_ids.any() or table.splits.any():
            tables[file] = _rebase_paths(table, file.parent, root)
    samples = SampleTable.concatenate(list(normalize_labels(tables).values()))
    columns = {"label": samples.class_ids} | ({"split": samples.splits} if resolver.is_enabled else {})
    for kind, column in columns.items():
        if (heading := reader.headings.get(kind)) and not column.any():
            raise InputError(
                f"protocol.{kind}_column={heading}, but no {METADATA} in {root} has this column. "
                "To read another list, set protocol.file."
            )
    if repeated := samples.find_repeated_keys():
        raise InputError(
            f"{format_list(files)} in {root} list(s) more than once: {format_list(repeated, 5)}."
        )
    return samples


def _read_annotations(file: Path, prefix: str, images: list[str]) -> SampleTable:
    """Rows give only a file name, since users often move the images into class directories."""
    columns = read_table(file, lambda cells: False, lambda cells: is_image(cells[0]), "\t").columns
    if len(columns) < 2:
        raise InputError(f"Expected {file} to have a file name, a tab and a class in each line.")
    paths = defaultdict(list)
    for path in images:
        if path.startswith(prefix):
            paths[path.rpartition("/")[2]].append(path)
    rows = [
        (path, label)
        for name, label in zip(*columns[:2], strict=True)
        for path in paths.get(name, [f"{prefix}images/{name}"])
    ]
    return SampleTable.create(*zip(*rows, strict=True))


def _check_no_other_splits(root: Path, images: list[str], other_files: list[str]) -> None:
    """Raise `InputError` if a tree without split directories is itself a split, or has split lists."""
    remedy = "To cut new splits instead, set protocol.ignore_splits=true."
    if names := find_sibling_splits(root):
        raise InputError(
            f"{root} is one of the splits {format_list(names)}. Set data.root to their parent "
            f"directory. {remedy}"
        )
    lists = [path for path in other_files if path.lower().endswith((".txt", *TABLE_SUFFIXES))]
    # A text file such as `train/train_01.txt` annotates one image.
    class_directories = {path.partition("/")[0] for path in images}
    lists = [path for path in lists if path.partition("/")[0] not in class_directories]
    if split_lists := [path for path in lists if find_split_word(Path(path).stem)]:
        raise InputError(
            f"These files in {root} suggest splits: {format_list(split_lists)}. Set protocol.file to the "
            f"list of training images, with rows of path and label. {remedy}"
        )


def _report_skipped_files(root: Path, files: list[str], has_labels: bool) -> None:
    for path in [] if has_labels else files:
        if Path(path).stem.lower() == "metadata":
            check_supported_suffix(root / path)
    if lists := [path for path in files if "/" not in path and path.lower().endswith(TABLE_SUFFIXES)]:
        log.warning(
            f"Not reading {format_list(lists)} in {root}. To read a list of images, set protocol.file."
        )
    if skipped := [path for path in files if "/" in path and not path.endswith(BOXES_SUFFIX)]:
        log.warning(
            f"Skipping {len(skipped):,} file(s) in {root} without the suffix of a supported image format: "
            f"{format_list(skipped, 3)}."
        )
