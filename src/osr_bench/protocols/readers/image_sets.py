"""Data sets of small images, given as one of torchvision's, an .npz file or a directory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from osr_bench.data.photos import RAISED_PIXEL_LIMIT, normalize_photo
from osr_bench.errors import InputError, format_list
from osr_bench.labels import UNKNOWN
from osr_bench.protocols.protocol import SPLITS
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.formats import check_supported_suffix
from osr_bench.protocols.readers.images import read_image_tree
from osr_bench.protocols.readers.npz import prefix_errors, read_npz
from osr_bench.protocols.samples import SampleTable, normalize_unicode
from osr_bench.protocols.split_names import SplitResolver
from osr_bench.utils.paths import expand_path

Pixels = NDArray[np.uint8]

_TORCHVISION = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "fashion_mnist": "FashionMNIST",
    "kmnist": "KMNIST",
    "mnist": "MNIST",
    "svhn": "SVHN",
}
_TORCHVISION_SPLITS = ("train", "test")
_REQUIRED_KEYS = ("x_train", "y_train", "x_test", "y_test", "classes")


@dataclass(frozen=True)
class ImageSet:
    name: str
    class_names: dict[str, str]  # By id.
    samples: SampleTable
    pixels: Pixels  # One image for each sample.
    published: bool = False


@dataclass(frozen=True)
class ImageSetReader:
    """Reads data sets by name or path. torchvision's are stored in `root`, and fetched if `download`."""

    root: Path | None
    download: bool

    def read_image_set(self, name: str, reference: Pixels | None = None, test_only: bool = False) -> ImageSet:
        """Return the data set, with the size and channels of `reference`, so that neither leaks the role."""
        path = expand_path(name)
        if name in _TORCHVISION:
            image_set = replace(
                _build_image_set(name, self._read_torchvision(name, _TORCHVISION_SPLITS[test_only:])),
                published=True,
            )
        elif path.suffix.lower() == ".npz":
            with prefix_errors(path):
                image_set = _build_image_set(path.stem, _validate_arrays(read_npz(path, _select_array_names)))
        elif path.is_dir() and reference is not None:
            return _read_image_directory(path.resolve(), reference)
        else:
            check_supported_suffix(path)
            others = "an .npz file" if reference is None else "an .npz file or a directory of images"
            raise InputError(
                f"{name} is not a data set. Expected one of {format_list(_TORCHVISION)}, or {others}."
            )
        if reference is None or image_set.pixels.shape[1:] == reference.shape:
            return image_set
        return replace(
            image_set,
            pixels=np.stack(
                [_convert_image(Image.fromarray(image), reference) for image in image_set.pixels]
            ),
        )

    def _read_torchvision(self, name: str, splits: tuple[str, ...]) -> dict[str, NDArray]:
        hint = "Set data.root to the directory where torchvision keeps it, or add protocol.download=true."
        if self.root is None:
            raise InputError(f"{name} needs a directory, data.root=DIR. {hint}")

        from torchvision import datasets

        arrays = {}
        for split in splits:
            split_argument: dict[str, Any] = (
                {"split": split} if name == "svhn" else {"train": split == "train"}
            )
            try:
                data = getattr(datasets, _TORCHVISION[name])(
                    self.root, download=self.download, **split_argument
                )
            except (RuntimeError, OSError) as error:
                if self.download:
                    cause = " ".join(str(error).split())
                    raise InputError(f"{name} cannot be downloaded to {self.root}: {cause}") from error
                raise InputError(f"{name} is not in {self.root}, or is corrupt. {hint}") from error
            images, labels = np.asarray(data.data), data.labels if name == "svhn" else data.targets
            arrays[f"x_{split}"] = images.transpose(0, 2, 3, 1) if name == "svhn" else images
            arrays[f"y_{split}"] = np.asarray(labels)
        # Both sets of digits get the same names, so that their classes are seen to overlap.
        return arrays | {"classes": np.arange(10) if name in ("mnist", "svhn") else np.array(data.classes)}


def _select_array_names(present: list[str]) -> list[str]:
    if absent := [key for key in _REQUIRED_KEYS if key not in present]:
        raise InputError(
            f"The file lacks {format_list(absent)}; it contains {format_list(present) or 'nothing'}."
        )
    val_keys = [key for key in present if key.startswith(("x_val", "y_val", "x_dev", "y_dev"))]
    if val_keys and sorted(val_keys) != ["x_val", "y_val"]:
        raise InputError(
            f"Expected the validation arrays to be x_val and y_val, got {format_list(val_keys)}."
        )
    return [*_REQUIRED_KEYS, *val_keys]


def _validate_arrays(arrays: dict[str, NDArray]) -> dict[str, NDArray]:
    names = arrays["classes"]
    if names.ndim != 1 or len(set(names.tolist())) < len(names):
        raise InputError("classes must be a list of distinct names.")
    for split in (split for split in SPLITS if f"x_{split}" in arrays):
        images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
        if images.dtype != np.uint8 or images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
            raise InputError(
                f"x_{split} must be uint8, N x H x W or N x H x W x 3, not {images.dtype} {images.shape}."
            )
        if labels.shape not in ((len(images),), (len(images), 1)):
            raise InputError(
                f"y_{split} must contain {len(images):,} labels, but its shape is {labels.shape}."
            )
        if labels.dtype.kind not in "iuf" or not np.isin(labels, np.arange(UNKNOWN, len(names))).all():
            raise InputError(
                f"y_{split} must contain indices in classes, from 0 to {len(names) - 1}, or -1 or -2."
            )
        if images.shape[1:] != arrays["x_train"].shape[1:]:
            raise InputError(f"The images in x_train and x_{split} differ in shape.")
    if not len(arrays["x_test"]):
        raise InputError("x_test is empty.")
    return arrays


def _build_image_set(name: str, arrays: dict[str, NDArray]) -> ImageSet:
    """A class's id is its number, so data sets with equally many classes share their draws."""
    labels = {split: arrays[f"y_{split}"].ravel().astype(int) for split in SPLITS if f"y_{split}" in arrays}
    samples = SampleTable.concatenate(
        [
            SampleTable.create(list(map(str, range(len(y)))), list(map(str, y.tolist())), [split] * len(y))
            for split, y in labels.items()
        ]
    )
    pixels = np.concatenate([arrays[f"x_{split}"] for split in labels])
    names = {str(i): normalize_unicode(text) for i, text in enumerate(arrays["classes"].astype(str).tolist())}
    names |= {id_: id_ for id_ in sorted(set(samples.class_ids.tolist()) - names.keys())}
    return ImageSet(name, names, samples, pixels[..., 0] if pixels.shape[3:] == (1,) else pixels)


def _read_image_directory(directory: Path, reference: Pixels) -> ImageSet:
    """Images outside class directories form one class, named after the directory."""
    samples = read_image_tree(directory, ColumnReader("path"), SplitResolver()).samples
    samples = samples.with_classes([class_id or directory.name for class_id in samples.class_ids])
    images, unreadable = [], []
    for path in samples.keys:
        try:
            with RAISED_PIXEL_LIMIT, Image.open(directory / path) as image:
                images.append(_convert_image(normalize_photo(image, 2 * max(reference.shape)), reference))
        except Exception as error:  # Pillow's plugins raise many types for a corrupt file.
            unreadable.append(f"{path} ({error})")
    if unreadable:
        raise InputError(f"Cannot read {len(unreadable)} image(s) in {directory}: {format_list(unreadable)}.")
    return ImageSet(directory.name, {id_: id_ for id_ in samples.class_ids}, samples, np.stack(images))


def _convert_image(image: Image.Image, reference: Pixels) -> Pixels:
    height, width, *colors = reference.shape
    converted = image.convert("RGB" if colors else "L")
    return np.asarray(converted.resize((width, height), Image.Resampling.BILINEAR))
