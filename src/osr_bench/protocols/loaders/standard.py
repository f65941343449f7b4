"""The standard benchmarks of open-set recognition, in the five class splits of ARPL and of Vaze et al.

Chen, Peng, Wang and Tian (2021), arXiv:2103.00953. Vaze, Han, Vedaldi and Zisserman (2022), arXiv:2110.06207.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from osr_bench.errors import InputError
from osr_bench.protocols.arguments import Arguments, Name
from osr_bench.protocols.benchmark_tables import read_benchmark_classes
from osr_bench.protocols.benchmarks import (
    BenchmarkData,
    ValShare,
    append_data_hint,
    build_benchmark,
    compare_split_sizes,
    find_data_directory,
)
from osr_bench.protocols.protocol import OpenSetClass, Protocol
from osr_bench.protocols.readers.annotations import read_tiny_imagenet
from osr_bench.protocols.readers.image_sets import ImageSetReader
from osr_bench.protocols.samples import SampleTable
from osr_bench.utils.paths import expand_path

PUBLISHED_SIZES = {
    "mnist": {"train": 60_000, "test": 10_000},
    "svhn": {"train": 73_257, "test": 26_032},
    "cifar10": {"train": 50_000, "test": 10_000},
    "cifar100": {"test": 10_000},
    "tiny_imagenet": {"train": 100_000, "test": 10_000},
}
_IMAGE_SHAPES = {"mnist": (28, 28), "tiny_imagenet": (64, 64, 3)}
_DEFAULT_IMAGE_SHAPE = (32, 32, 3)
_HINTS = {
    "mnist": "Expected torchvision's MNIST/raw/ in data.root.",
    "svhn": "Expected train_32x32.mat and test_32x32.mat in data.root, from http://ufldl.stanford.edu/housenumbers.",
    "cifar10": "Expected cifar-10-batches-py/ in data.root, from https://www.cs.toronto.edu/~kriz/cifar.html.",
    "cifar100": (
        "Expected cifar-100-python/ in protocol.unknown_root or data.root, from "
        "https://www.cs.toronto.edu/~kriz/cifar.html, or an .npz file as protocol.unknown_root."
    ),
    "tiny_imagenet": (
        "Extract http://cs231n.stanford.edu/tiny-imagenet-200.zip, and set data.root to the directory with "
        "train/<wnid>/images/, val/images/ and val/val_annotations.txt."
    ),
}


class Settings(Arguments):
    root: Name | None
    unknown_root: Name | None
    dataset: Literal["mnist", "svhn", "cifar10", "cifar_plus_10", "cifar_plus_50", "tiny_imagenet"]
    split: Annotated[int, Field(ge=0, le=4)]
    val_share: ValShare
    allow_missing: bool
    download: bool


def load_protocol(**arguments: Any) -> Protocol:
    """Load one class split of MNIST, SVHN, CIFAR-10, CIFAR+10, CIFAR+50 or Tiny ImageNet.

    An .npz file as `root` replaces the data set, and one as `unknown_root` replaces CIFAR-100. Their classes
    are matched by name.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/standard.yaml`.

    Returns:
        A protocol of `ImageArray` inputs, or of `ImageFiles` for Tiny ImageNet's directory.

    Raises:
        InputError: If an argument is invalid, or if data is absent or malformed.
    """
    settings = Settings.parse_section(arguments)
    classes = read_benchmark_classes("standard", settings.dataset, settings.split)
    if settings.dataset.startswith("cifar_plus"):
        data = _read_cifar_plus(settings, classes)
    elif settings.unknown_root:
        raise InputError(
            f"protocol.dataset={settings.dataset} has its own unknowns, and would ignore "
            "protocol.unknown_root."
        )
    else:
        data = _read_dataset(settings.dataset, settings.root, settings.download, classes)
    return build_benchmark(classes, data, settings.val_share, settings.allow_missing)


def summarize_protocol(**arguments: Any) -> tuple[list[OpenSetClass], dict[str, NDArray[np.int64]]]:
    """Return the classes and no sample counts, without reading the data."""
    settings = Settings.parse_section(arguments)
    return read_benchmark_classes("standard", settings.dataset, settings.split), {}


def _is_npz(location: str | None) -> bool:
    return (location or "").lower().endswith(".npz")


def _read_cifar_plus(settings: Settings, classes: Sequence[OpenSetClass]) -> BenchmarkData:
    """The knowns are CIFAR-10's, and the unknowns are CIFAR-100's."""
    known = _read_dataset("cifar10", settings.root, settings.download, [e for e in classes if e.label >= 0])
    root = settings.unknown_root or settings.root
    if not settings.unknown_root and _is_npz(root):
        root = str(expand_path(str(root)).parent)
    unknown = _read_dataset("cifar100", root, settings.download, [e for e in classes if e.label < 0])
    assert isinstance(known.content, np.ndarray)
    assert isinstance(unknown.content, np.ndarray)
    if known.content.shape[1:] != unknown.content.shape[1:]:
        raise InputError(
            f"Expected the images of protocol.unknown_root to have the shape of data.root's, "
            f"{known.content.shape[1:]}, got {unknown.content.shape[1:]}."
        )
    return BenchmarkData(
        SampleTable.concatenate([known.samples, unknown.samples]),
        np.concatenate([known.content, unknown.content]),
        [*known.differences, *unknown.differences],
    )


def _read_dataset(
    name: str, root: str | None, download: bool, classes: Sequence[OpenSetClass]
) -> BenchmarkData:
    if _is_npz(root):
        data = _read_arrays(name, ImageSetReader(None, False), str(root), classes)
    else:
        with append_data_hint(_HINTS[name]):
            if name == "tiny_imagenet":
                directory = find_data_directory(root, "tiny-imagenet-200")
                data = BenchmarkData(read_tiny_imagenet(directory), directory)
            else:
                data = _read_arrays(
                    name, ImageSetReader(expand_path(root) if root else None, download), name, classes
                )
    differences = compare_split_sizes(name, data.samples, PUBLISHED_SIZES[name])
    return replace(data, differences=[*data.differences, *differences])


def _read_arrays(
    name: str, reader: ImageSetReader, source: str, classes: Sequence[OpenSetClass]
) -> BenchmarkData:
    """Classes are matched by name, since a cut may renumber them. The samples of others get no class."""
    images = reader.read_image_set(source, test_only=name == "cifar100")
    ids = {key.casefold().replace(" ", "_"): entry.id for entry in classes for key in (entry.name, entry.id)}
    renamed = {i: ids.get(text.casefold().replace(" ", "_"), "") for i, text in images.class_names.items()}
    shape, expected_shape = images.pixels.shape[1:], _IMAGE_SHAPES.get(name, _DEFAULT_IMAGE_SHAPE)
    differences = [f"{name} has images of shape {shape}, not {expected_shape}"] * (shape != expected_shape)
    return BenchmarkData(images.samples.rename_classes(renamed), images.pixels, differences)
