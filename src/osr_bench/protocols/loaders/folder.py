"""The user's own images: in class directories, or listed in files such as the published protocols'."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE
from osr_bench.protocols.arguments import Name, Roles, SplitSettings
from osr_bench.protocols.catalog import WNID
from osr_bench.protocols.export import CLASSES_NAME
from osr_bench.protocols.protocol import ImageFiles, Protocol
from osr_bench.protocols.readers import imagenet_labels
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.image_paths import locate_files, remove_common_root
from osr_bench.protocols.readers.images import ImageListing, read_image_list, read_image_tree
from osr_bench.protocols.roles import ROLE_LABELS, assign_roles, log_roles, sort_class_names
from osr_bench.protocols.samples import SampleTable
from osr_bench.protocols.split_names import SplitResolver
from osr_bench.protocols.splits import assign_splits, build_protocol, drop_unused_samples, reserve_negatives
from osr_bench.utils.paths import expand_path

_FLAT_VAL_NAME = re.compile(r"ILSVRC2012_val_\d{8}\.\w+", re.IGNORECASE)


class Settings(Roles, SplitSettings):
    root: Name | None
    file: Name | None
    path_column: Name | None


def load_protocol(**arguments: Any) -> Protocol:
    """Load images from class directories, label files or lists of paths.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/folder.yaml`.

    Returns:
        A protocol of `ImageFiles`. Invalid samples and roles are listed in its `problems`.

    Raises:
        InputError: If an argument or a file is invalid, if the splits are ambiguous, or if fewer than two
            classes are known.
    """
    settings = Settings.parse_section(arguments)
    resolver = SplitResolver(settings)
    images, file = _read_images(settings, resolver)
    root, source = images.root, str(file or images.root)
    samples = drop_unused_samples(images.samples, resolver, source)
    restored = _restore_classes(samples, root, file) if file else None
    samples, fixed_roles, published = restored or (samples, ROLE_LABELS, False)

    names = sort_class_names({*samples.class_ids.tolist(), *images.empty_classes} - {""})
    samples, problems = _select_usable_samples(samples, root)
    if not samples:
        hint = " If a list has the labels, set protocol.file and protocol.label_column." * (not file)
        if file and names:
            hint = " If the paths start at another directory, set data.root=DIR and protocol.file=LIST."
        raise InputError(" ".join(problems) + hint)
    try:
        classes, role_problems = assign_roles(names, settings, samples, fixed_roles)
    except InputError as error:
        raise InputError(" ".join([str(error), *problems])) from None
    log_roles(classes)
    has_own_val, negatives = samples.has_val_and_test(), [c for c in classes if c.label == NEGATIVE]
    paths = samples.keys
    samples = replace(samples, keys=np.array(remove_common_root(paths.tolist()), dtype=object))
    samples = assign_splits(samples, classes, settings.val_share, settings.test_share, source)
    if not restored:
        samples = reserve_negatives(samples, negatives, negatives, settings.calibration_share, has_own_val)
    protocol = build_protocol(
        classes,
        samples,
        lambda rows: ImageFiles(root, paths[rows].tolist(), photos=not published),
        problems + role_problems,
    )
    return replace(protocol, published=published)


def _read_images(settings: Settings, resolver: SplitResolver) -> tuple[ImageListing, Path | None]:
    """Return the images, and the list that names them if there is one."""
    if not (settings.root or settings.file):
        raise InputError(
            "protocol=folder needs data.root=DIR, a directory with one directory of images for each class, "
            "or data.root=FILE.csv, a list of paths and labels."
        )
    headings = {"path": settings.path_column, "label": settings.label_column, "split": settings.split_column}
    reader = ColumnReader("path", headings)
    root = expand_path(settings.root or settings.file or "").absolute()
    if not root.exists():
        raise InputError(f"{root} does not exist.")
    if not root.is_dir():
        if settings.file and settings.root:
            raise InputError(f"With protocol.file, data.root is the images' directory, but {root} is a file.")
        return read_image_list(root, None, reader, resolver), root
    if not settings.file:
        return read_image_tree(root, reader, resolver), None
    return read_image_list(file := expand_path(settings.file), root, reader, resolver), file


def _restore_classes(
    samples: SampleTable, root: Path, file: Path
) -> tuple[SampleTable, dict[str, str], bool] | None:
    """Undo a protocol file's numbering. Return the samples, their fixed roles, and if they are ImageNet's."""
    classes_file = file.with_name(re.sub("(?i)train(?=[.][^.]*$)", CLASSES_NAME, file.name))
    paths, is_imagenet = samples.keys.tolist(), classes_file == file or not classes_file.is_file()
    if not is_imagenet:
        columns = ColumnReader("path").read_columns(classes_file)
        by_path = dict(zip(columns.contents, columns.labels, strict=True))
        class_ids = [by_path.get(path, "") for path in paths]
    elif not (
        ROLE_LABELS.keys() & set(samples.class_ids.tolist()) and (class_ids := _find_wnids(paths, root))
    ):
        return None
    pairs = set(zip(class_ids, samples.class_ids.tolist(), strict=True))
    labels, known = dict(pairs), [label for _, label in pairs if label not in ROLE_LABELS]
    if "" in labels or len(labels) < len(pairs) or len(set(known)) < len(known):
        if is_imagenet:
            return None
        raise InputError(
            f"{classes_file} does not match the paths and labels of {file}. Update or remove it."
        )
    roles = {id_: ROLE_LABELS[label] for id_, label in labels.items() if label in ROLE_LABELS}
    return samples.with_classes(class_ids), roles, is_imagenet


def _find_wnids(paths: list[str], root: Path) -> list[str]:
    """Return each image's wnid, from its path or a flat val's label file. Return nothing if one has none."""
    wnids: dict[str, str] = {}
    flat_paths = []
    for path in paths:
        if matches := WNID.findall(path):
            wnids[path] = matches[-1]
        elif _FLAT_VAL_NAME.fullmatch(path.rpartition("/")[2]):
            flat_paths.append(path)
        else:
            return []
    if flat_paths:
        directory = (root / flat_paths[0]).parent
        by_name = imagenet_labels.read_val_wnids(
            directory, [path.rpartition("/")[2] for path in flat_paths], directory.parent
        )
        wnids |= {path: by_name[path.rpartition("/")[2]] for path in flat_paths}
    return [wnids[path] for path in paths]


def _select_usable_samples(samples: SampleTable, root: Path) -> tuple[SampleTable, list[str]]:
    """Return the samples in the order of their paths on disk, so that sorting a list changes no result."""
    located = np.array([path or "" for path in locate_files(samples.keys.tolist(), root)], dtype=object)
    findings = {
        f"in {root} lie outside the class directories, or have no label": samples.keys[
            samples.class_ids == ""
        ],
        "are listed more than once": [],
        f"do not exist in {root}": sorted(samples.keys[located == ""]),
    }
    samples = replace(samples, keys=located).select((located != "") & (samples.class_ids != ""))
    samples = samples.select(np.argsort(samples.keys, kind="stable"))
    is_first = np.ones(len(samples), bool)
    is_first[1:] = samples.keys[1:] != samples.keys[:-1]
    findings["are listed more than once"] = sorted(set(samples.keys[~is_first]))
    problems = [
        f"{len(paths):,} image(s) {text}: {format_list(paths, 5)}."
        for text, paths in findings.items()
        if len(paths)
    ]
    return samples.select(is_first), problems
