"""Detection of the directory layout of an ImageNet copy."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from osr_bench.errors import InputError, format_list
from osr_bench.protocols.catalog import WNID
from osr_bench.protocols.readers import imagenet_labels
from osr_bench.protocols.readers.directories import is_image, list_entries
from osr_bench.utils.paths import expand_path

_TRAIN_NAMES = ("train", "ilsvrc2012_img_train")
_VAL_NAMES = ("val", "validation", "ilsvrc2012_img_val")
_ARCHIVE_EXTENSIONS = (".tar", ".tar.gz", ".tgz", ".zip", ".parquet")

_ROOT_HINT = (
    "Set data.root=DIR or the environment variable IMAGENET_ROOT to the directory that contains "
    "ILSVRC2012's train and val directories. To try osr_bench without ImageNet, run `make demo` "
    "or use protocol=digits."
)


@dataclass(frozen=True)
class Layout:
    """The directory that contains the training and the validation images, and its names for them."""

    root: Path
    train: str
    val: str

    def list_images(self, part: str, wnids: Collection[str]) -> dict[str, list[str]]:
        """Return each class's image paths in the directory `part`, relative to the root and sorted."""
        directory = self.root / part
        names = _list_names(directory)
        if class_directories := set(filter(WNID.fullmatch, names)):
            return {
                wnid: _sort_paths(f"{part}/{wnid}/", _filter_images(_list_names(directory / wnid)), wnid)
                if wnid in class_directories
                else []
                for wnid in wnids
            }
        by_class = self._group_flat_images(part, names)
        return {wnid: _sort_paths(f"{part}/", by_class.get(wnid, []), wnid) for wnid in wnids}

    def _group_flat_images(self, part: str, names: list[str]) -> dict[str, list[str]]:
        directory = self.root / part
        images = _filter_images(names)
        # Training files start with their wnid, and all of Hugging Face's end with it.
        wnid_by_name = {name: match[0] for name in images if (match := WNID.search(name))}
        if not wnid_by_name and images and part == self.val:
            wnid_by_name = imagenet_labels.read_val_wnids(directory, images, self.root)
        if not wnid_by_name:
            raise InputError(
                f"{directory} contains no ILSVRC2012 images, directly or in class directories such "
                "as n02085620." + (format_archive_hint(directory) or format_archive_hint(self.root))
            )
        by_class: dict[str, list[str]] = {}
        for name, wnid in wnid_by_name.items():
            by_class.setdefault(wnid, []).append(name)
        return by_class


def find_layout(root: str | None) -> Layout:
    """Locate the images in `root`, or below it if it is one of the levels of Kaggle's download."""
    if not root:
        raise InputError(f"This protocol needs ImageNet, and no directory was given. {_ROOT_HINT}")
    root_directory = expand_path(root).resolve()
    if not os.path.isdir(root_directory):  # noqa: PTH112 (Path.is_dir raises if a parent is unreadable)
        raise InputError(f"ImageNet was not found: {root_directory} is not a directory. {_ROOT_HINT}")
    nested = [
        root_directory.joinpath(*imagenet_labels.KAGGLE_LEVELS[depth:])
        for depth in range(len(imagenet_labels.KAGGLE_LEVELS))
    ]
    entry_names = _list_names(root_directory)
    candidates = [
        path for path in nested if path.relative_to(root_directory).parts[0] in entry_names and path.is_dir()
    ]
    for directory in (root_directory, *candidates):
        names = {name.lower(): name for name in sorted(_list_names(directory))}
        train, val = (
            next((names[name] for name in accepted if name in names), None)
            for accepted in (_TRAIN_NAMES, _VAL_NAMES)
        )
        if train and val:
            return Layout(directory, train, val)
        if train or val:
            raise InputError(
                f"{directory} has the directory {train or val} but no {'val' if train else 'train'} "
                "directory. The protocols train on ILSVRC2012's training images and test on its validation "
                f"images, so they need both.{format_archive_hint(directory)}"
            )
    raise InputError(
        f"ImageNet was not found: {root_directory} has no train and val directories."
        f"{format_archive_hint(root_directory)} {_ROOT_HINT}"
    )


def format_archive_hint(directory: Path) -> str:
    """Return a sentence to append to an error if `directory` contains archives."""
    names = [name for name in _list_names(directory) if name.lower().endswith(_ARCHIVE_EXTENSIONS)]
    archives = sorted(name for name in names if "devkit" not in name)
    if not archives:
        return ""
    return (
        f" {directory} contains archives ({format_list(archives, 3)}), which must be extracted first: "
        "the training images into train/<wnid>/, the validation images into val/."
    )


def _list_names(directory: Path) -> list[str]:
    return [entry.name for entry in list_entries(directory)]


def _filter_images(names: Iterable[str]) -> list[str]:
    return list(filter(is_image, names))


def _sort_paths(prefix: str, names: list[str], wnid: str) -> list[str]:
    """Sort as the original file names would: without the extension or Hugging Face's `_<wnid>` suffix."""
    suffix = f"_{wnid}"
    ordered = sorted(sorted(names), key=lambda name: name.rpartition(".")[0].removesuffix(suffix))
    return [prefix + name for name in ordered]
