"""The Semantic Shift Benchmark: unknown classes that are easy or hard by their similarity to the knowns.

Vaze, Han, Vedaldi and Zisserman (2022), arXiv:2110.06207.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from osr_bench.errors import InputError, format_list
from osr_bench.protocols import catalog
from osr_bench.protocols.arguments import Arguments, Name
from osr_bench.protocols.benchmark_tables import read_benchmark_classes, read_class_names
from osr_bench.protocols.benchmarks import (
    BenchmarkData,
    ValShare,
    append_data_hint,
    build_benchmark,
    compare_split_sizes,
    find_data_directory,
)
from osr_bench.protocols.protocol import OpenSetClass, Protocol
from osr_bench.protocols.readers.annotations import create_samples, read_aircraft, read_cars, read_cub
from osr_bench.protocols.readers.imagenet_layout import find_layout
from osr_bench.utils.paths import expand_path

PUBLISHED_SIZES = {
    "cub": {"train": 5_994, "test": 5_794},
    "cars": {"train": 8_144, "test": 8_041},
    "aircraft": {"train": 6_667, "test": 3_333},
}
FILE_LIST = "imagenet_21k_val_files.json"
_ARCHIVE_DIRECTORIES = {"cub": "CUB_200_2011", "cars": "stanford_cars", "aircraft": "fgvc-aircraft-2013b"}
_HINTS = {
    "cub": (
        "Extract CUB_200_2011.tgz from https://data.caltech.edu/records/65de6-vp158, and set data.root to "
        "the directory with images/, images.txt, image_class_labels.txt and train_test_split.txt."
    ),
    "cars": (
        "Set data.root to the directory with cars_train/, cars_test/, devkit/cars_train_annos.mat and "
        "devkit/cars_test_annos_withlabels.mat, or to the one with car_data/car_data/ from "
        "https://www.kaggle.com/datasets/jutrera/stanford-car-dataset-by-classes-folder."
    ),
    "aircraft": (
        "Extract fgvc-aircraft-2013b.tar.gz from https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft, and "
        "set data.root to the directory with data/images/, data/variants.txt and data/images_variant_*.txt."
    ),
    "imagenet": (
        "Expected ILSVRC2012's train/ and val/ in data.root, from https://image-net.org, and "
        f"imagenet21k_val/<wnid>/ and {FILE_LIST} in protocol.unknown_root, which defaults to data.root. "
        "https://github.com/sgvaze/SSB downloads these images, and has that file in SSB/splits/."
    ),
}


class Settings(Arguments):
    root: Name | None
    unknown_root: Name | None
    dataset: Literal["cub", "cars", "aircraft", "imagenet"]
    val_share: ValShare
    allow_missing: bool


def load_protocol(**arguments: Any) -> Protocol:
    """Load the benchmark on CUB-200-2011, Stanford Cars, FGVC-Aircraft or ImageNet.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/ssb.yaml`.

    Returns:
        A protocol of `ImageFiles`, whose unknown classes have the source `easy` or `hard`.

    Raises:
        InputError: If an argument is invalid, or if data is absent or malformed.
    """
    settings = Settings.parse_section(arguments)
    dataset = settings.dataset
    if settings.unknown_root and dataset != "imagenet":
        raise InputError(
            f"protocol.dataset={dataset} has its own unknowns, and would ignore protocol.unknown_root."
        )
    classes = read_benchmark_classes("ssb", dataset)
    with append_data_hint(_HINTS[dataset]):
        data = _read_imagenet(settings, classes) if dataset == "imagenet" else _read_fine_grained(settings)
        return build_benchmark(classes, data, settings.val_share, settings.allow_missing)


def summarize_protocol(**arguments: Any) -> tuple[list[OpenSetClass], dict[str, NDArray[np.int64]]]:
    """Return the classes and no sample counts, without reading the data."""
    return read_benchmark_classes("ssb", Settings.parse_section(arguments).dataset), {}


def _read_fine_grained(settings: Settings) -> BenchmarkData:
    dataset = settings.dataset
    directory = find_data_directory(settings.root, _ARCHIVE_DIRECTORIES[dataset])
    if dataset == "cars":
        samples = read_cars(directory, read_class_names(dataset))
    else:
        samples = read_cub(directory) if dataset == "cub" else read_aircraft(directory)
    return BenchmarkData(samples, directory, compare_split_sizes(dataset, samples, PUBLISHED_SIZES[dataset]))


def _read_imagenet(settings: Settings, classes: Sequence[OpenSetClass]) -> BenchmarkData:
    layout = find_layout(settings.root)
    unknown_root = expand_path(str(settings.unknown_root or settings.root)).resolve()
    names_by_wnid = _read_file_list(unknown_root / FILE_LIST)
    # SSB's download moves the listed images there. ImageNet-21k's own class directories have them too.
    is_downloaded = (unknown_root / "imagenet21k_val").is_dir()
    unknown_directory = unknown_root / "imagenet21k_val" if is_downloaded else unknown_root
    root = Path(os.path.commonpath([layout.root, unknown_directory]))
    known_prefix, unknown_prefix = (
        "".join(f"{part}/" for part in path.relative_to(root).parts)
        for path in (layout.root, unknown_directory)
    )
    known_wnids = [entry.id for entry in classes if entry.label >= 0]
    rows = [
        (known_prefix + path, wnid, split)
        for part, split in ((layout.train, "train"), (layout.val, "test"))
        for wnid, paths in layout.list_images(part, known_wnids).items()
        for path in paths
    ]
    rows += [
        (f"{unknown_prefix}{entry.id}/{name}", entry.id, "test")
        for entry in classes[len(known_wnids) :]
        for name in sorted(set(names_by_wnid.get(entry.id, [])))
    ]
    counts = Counter((wnid, split) for _, wnid, split in rows)
    expected = {(wnid, "train"): count for wnid, count in catalog.read_train_counts().items()}
    expected |= {(entry.id, "test"): catalog.VAL_IMAGES_PER_CLASS for entry in classes}
    differences = [
        f"{wnid} has {counts[wnid, split]:,} {split} images, not {count:,}"
        for (wnid, split), count in expected.items()
        if counts[wnid, split] != count
    ]
    return BenchmarkData(create_samples(rows), root, [format_list(differences, 3)] * bool(differences))


def _read_file_list(path: Path) -> dict[str, list[str]]:
    try:
        names = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from error
    if not (isinstance(names, dict) and all(isinstance(value, list) for value in names.values())):
        raise InputError(f"Expected {path} to map each wnid to a list of file names.")
    return names
