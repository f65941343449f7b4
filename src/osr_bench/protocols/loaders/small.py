"""Protocols on small images such as CIFAR-10: a main data set, a background, and sets of unknowns."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN, get_role
from osr_bench.protocols.arguments import Name, Names, Roles, Share
from osr_bench.protocols.protocol import ImageArray, OpenSetClass, Protocol
from osr_bench.protocols.readers.image_sets import ImageSet, ImageSetReader
from osr_bench.protocols.roles import assign_roles, find_class_ids
from osr_bench.protocols.samples import SampleTable
from osr_bench.protocols.splits import assign_splits, build_protocol
from osr_bench.utils.paths import expand_path

log = logging.getLogger(__name__)

Part = tuple[ImageSet, list[OpenSetClass]]


class Settings(Roles):
    root: Name | None
    dataset: Name
    background: Name | None
    background_classes: Names | None
    unknown_sets: Names
    val_share: Share
    download: bool


def load_protocol(**arguments: Any) -> Protocol:
    """Load a data set of small images, with its optional background and sets of unknowns.

    An .npz file as `root` replaces the main data set.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/cifar10.yaml`.

    Returns:
        A protocol of `ImageArray` inputs, all with the main data set's size and channels.

    Raises:
        InputError: If an argument is invalid, or if a data set is absent or malformed.
    """
    settings = Settings.parse_section(arguments)
    root, dataset = expand_path(settings.root) if settings.root else None, settings.dataset
    if root and root.suffix.lower() == ".npz":
        root, dataset = root.parent, str(root)
    reader = ImageSetReader(root, settings.download)
    main = reader.read_image_set(dataset)
    classes, problems = assign_roles(main.class_names, settings, main.samples)
    if settings.unknown_sets:
        classes = [replace(c, source=main.name) if c.label == UNKNOWN else c for c in classes]
    parts = [(main, classes)]

    if settings.background:
        background = reader.read_image_set(settings.background, reference=main.pixels[0])
        requested = settings.background_classes or background.class_names
        ids, absent = find_class_ids(background.class_names, requested, "protocol.background_classes")
        problems += absent
        parts += [_select_secondary_classes(background, ids, NEGATIVE, parts)] if ids else []
    elif settings.background_classes:
        raise InputError("protocol.background_classes needs a protocol.background to take them from.")
    for name in settings.unknown_sets:
        other = reader.read_image_set(name, reference=main.pixels[0], test_only=True)
        if any(entry.source == other.name for _, earlier in parts for entry in earlier):
            raise InputError(f"Two data sets of unknowns are called {other.name}. Remove or rename one.")
        parts.append(_select_secondary_classes(other, other.class_names, UNKNOWN, parts))

    # Only a directory can lack a test split. Its test share then equals `val_share`.
    share = settings.val_share
    samples = SampleTable.concatenate(
        [assign_splits(d.samples, own, share, share, d.name) for d, own in parts]
    )
    pixels = np.concatenate([data.pixels for data, _ in parts])
    classes = [entry for _, own in parts for entry in own]
    protocol = build_protocol(classes, samples, lambda rows: ImageArray(pixels[rows]), problems)
    return replace(protocol, published=all(data.published for data, _ in parts))


def _select_secondary_classes(
    data: ImageSet, ids: Collection[str], label: int, earlier: Sequence[Part]
) -> Part:
    """Return the classes `ids` of a secondary data set, except those whose name has another role."""
    reserved_names = {
        _normalize_name(entry.name) for _, classes in earlier for entry in classes if entry.label != label
    }
    present = set(data.samples.class_ids.tolist()).intersection(ids)
    if label == NEGATIVE:  # -2 marks samples that must not be trained on.
        present.discard(str(UNKNOWN))
    names = {id_: name for id_, name in data.class_names.items() if id_ in present}
    shared = [name for name in names.values() if _normalize_name(name) in reserved_names]
    if len(shared) == len(names):
        raise InputError(
            f"{data.name} cannot give {get_role(label)} classes, because all of them already have another "
            f"role: {format_list(shared)}. Choose another data set, or limit the background with "
            "protocol.background_classes."
        )
    if shared:
        log.warning(
            f"These classes of {data.name} have another role, so are not {get_role(label)}: "
            f"{format_list(shared)}."
        )
    source = data.name if label == UNKNOWN else ""
    prefix = f"{get_role(label)}/{data.name}/"
    classes = [OpenSetClass(prefix + id_, n, label, source) for id_, n in names.items() if n not in shared]
    return replace(data, samples=data.samples.with_classes(prefix + data.samples.class_ids)), classes


def _normalize_name(name: str) -> str:
    return name.casefold().replace("_", " ")
