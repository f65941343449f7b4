"""The four benchmarks of OpenOOD v1.5, from its own image lists.

Zhang et al. (2023), arXiv:2306.09301. Each out-of-distribution data set is one unknown class and one source.
The one for validation is a negative class that only the val split contains.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN, get_role
from osr_bench.protocols.arguments import Arguments, Name
from osr_bench.protocols.benchmark_tables import ImageList, read_benchmark_classes, read_openood_lists
from osr_bench.protocols.benchmarks import (
    ALLOW_MISSING_HINT,
    BenchmarkData,
    append_data_hint,
    build_benchmark,
    find_data_directory,
)
from osr_bench.protocols.protocol import SPLITS, OpenSetClass, Protocol
from osr_bench.protocols.readers.annotations import create_samples, read_fields

GROUPS = ("near", "far")
_CIFAR_CLASS_COUNTS = {"cifar10": 10, "cifar100": 100}
_HINT = (
    "Run scripts/download/download.sh of https://github.com/Jingkang50/OpenOOD, and set data.root to its "
    "data directory, which has benchmark_imglist/, images_classic/ and images_largescale/. ILSVRC2012's "
    "training images, from https://image-net.org, belong in images_largescale/imagenet_1k/train/<wnid>/."
)

Lines = list[tuple[str, int]]  # The path of each image, relative to the data directory, and its label.


class Settings(Arguments):
    root: Name | None
    dataset: Literal["cifar10", "cifar100", "imagenet200", "imagenet1k"]
    allow_missing: bool


def load_protocol(**arguments: Any) -> Protocol:
    """Load OpenOOD's benchmark on CIFAR-10, CIFAR-100, ImageNet-200 or ImageNet-1k.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/openood.yaml`.

    Returns:
        A protocol of `ImageFiles`, with the source groups `near` and `far`.

    Raises:
        InputError: If an argument is invalid, or if data is absent or malformed.
    """
    settings = Settings.parse_section(arguments)
    image_lists = read_openood_lists(settings.dataset)
    with append_data_hint(_HINT):
        root = find_data_directory(settings.root, "data")
        contents = {each: _read_list(root, each, settings.allow_missing) for each in image_lists}
        known = _list_known_classes(settings.dataset, contents[image_lists[0]], image_lists[0])
        classes, rows = list(known), []
        for image_list, lines in contents.items():
            if image_list.role in SPLITS:
                _check_labels(image_list, lines, len(known))
                rows += [(path, known[label].id, image_list.role) for path, label in lines]
            else:  # OpenOOD ignores the labels of these lists too.
                classes.append(entry := _create_ood_class(image_list))
                rows += [(path, entry.id, "val" if entry.label == NEGATIVE else "test") for path, _ in lines]
        differences = [
            f"{each.path} lists {len(lines):,} images, not {each.image_count:,}"
            for each, lines in contents.items()
            if len(lines) != each.image_count
        ]
        data = BenchmarkData(create_samples(rows), root, differences)
        protocol = build_benchmark(classes, data, 0, settings.allow_missing)
        if protocol.validates_on_train:
            raise InputError(f"{root} has no image of {image_lists[1].path}.")
    present = {entry.source for entry in protocol.classes}
    groups = {
        group: tuple(each.source for each in image_lists if each.role == group and each.source in present)
        for group in GROUPS
    }
    return replace(protocol, source_groups={group: sources for group, sources in groups.items() if sources})


def _read_list(root: Path, image_list: ImageList, allow_missing: bool) -> Lines:
    file = root / image_list.path
    if image_list.role not in SPLITS and not file.exists():
        if allow_missing:
            return []
        raise InputError(f"The list of {image_list.source}, {file}, does not exist. {ALLOW_MISSING_HINT}")
    fields = read_fields(file, r"([^/].*?)\s+(-?\d+)", "a relative path and a label")
    return [(f"{image_list.image_directory}/{path}", int(label)) for path, label in fields]


def _create_ood_class(image_list: ImageList) -> OpenSetClass:
    label, name = NEGATIVE if image_list.role == "ood_val" else UNKNOWN, image_list.source
    return OpenSetClass(f"{get_role(label)}/{name}", name, label, name if label == UNKNOWN else "")


def _list_known_classes(dataset: str, lines: Lines, image_list: ImageList) -> list[OpenSetClass]:
    """A class's id is the directory of its training images. The labels must be their sorted order."""
    pairs = sorted({(label, path.split("/")[-2]) for path, label in lines})
    if dataset in _CIFAR_CLASS_COUNTS:
        ids = dict(pairs)
        names = [ids.get(label, str(label)) for label in range(_CIFAR_CLASS_COUNTS[dataset])]
        known = [OpenSetClass(name, name, label) for label, name in enumerate(names)]
        is_ordered = list(ids.values()) == sorted(set(ids.values()))
    else:
        table = ("openood", dataset) if dataset == "imagenet200" else ("ssb", "imagenet")
        known, is_ordered = [entry for entry in read_benchmark_classes(*table) if entry.label >= 0], True
    _check_labels(image_list, lines, len(known))
    if mismatches := [pair for pair in pairs if known[pair[0]].id != pair[1] or not is_ordered]:
        raise InputError(
            f"Expected the labels of {image_list.path} to number the class directories of {dataset} in "
            f"sorted order, got {format_list((f'{label} for {name}' for label, name in mismatches), 3)}."
        )
    return known


def _check_labels(image_list: ImageList, lines: Sequence[tuple[str, int]], class_count: int) -> None:
    for path, label in lines:
        if not 0 <= label < class_count:
            raise InputError(
                f"Expected the labels of {image_list.path} to be from 0 to {class_count - 1}, "
                f"got {label} for {path}."
            )
