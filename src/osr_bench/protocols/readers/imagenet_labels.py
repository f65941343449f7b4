"""The classes of the images in a flat val directory, from Kaggle's, devkit or torchvision labels."""

import csv
import io
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

from osr_bench.errors import InputError, format_list

KAGGLE_LEVELS = ("imagenet-object-localization-challenge", "ILSVRC", "Data", "CLS-LOC")
_DEVKIT = "ILSVRC2012_devkit_t12"
_GROUND_TRUTH = "data/ILSVRC2012_validation_ground_truth.txt"
_META = "data/meta.mat"


def read_val_wnids(directory: Path, images: list[str], root: Path) -> dict[str, str]:
    """Return the wnid of each of the `images` in `directory`, from the first label file at `root`."""
    search_directories = [root]
    # Kaggle keeps its labels three levels above the images.
    while search_directories[-1].name in KAGGLE_LEVELS[1:]:
        search_directories.append(search_directories[-1].parent)
    sources = (parent / name for parent in search_directories for name in _READERS)
    source = next((path for path in sources if path.exists()), None)
    if source is None:
        raise InputError(
            f"The images in {directory} are not in class directories, and no file gives their classes. "
            f"Put one of these into {directory.parent}: {format_list(_READERS)}."
        )
    try:
        wnid_by_stem = _READERS[source.name](source)
    except Exception as error:  # SciPy, tarfile and torch share no error type for a corrupt file.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The validation labels in {source} cannot be read ({type(error).__name__}: {cause})."
        ) from error
    stems = {name: name.rpartition(".")[0].lower() for name in images}
    if unlabeled := sorted(name for name in images if stems[name] not in wnid_by_stem):
        raise InputError(
            f"{source} gives no class for {len(unlabeled):,} of the {len(images):,} images in {directory}: "
            f"{format_list(unlabeled, 5)}. The label file is incomplete, or these are not ILSVRC2012's "
            "validation images under their original names."
        )
    return {name: wnid_by_stem[stems[name]] for name in images}


def _read_kaggle_labels(path: Path) -> dict[str, str]:
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    return {row["ImageId"].lower(): row["PredictionString"].split()[0] for row in rows if row["ImageId"]}


def _read_devkit_directory(path: Path) -> dict[str, str]:
    return _parse_devkit((path / _GROUND_TRUTH).read_bytes(), (path / _META).read_bytes())


def _read_devkit_archive(path: Path) -> dict[str, str]:
    with tarfile.open(path) as archive:
        contents = {
            member.name.partition(f"{_DEVKIT}/")[2]: file.read()
            for member in archive
            if member.isfile() and (file := archive.extractfile(member))
        }
    return _parse_devkit(contents[_GROUND_TRUTH], contents[_META])


def _parse_devkit(ground_truth: bytes, meta: bytes) -> dict[str, str]:
    from scipy.io import loadmat

    # The ground truth holds the devkit's own ids, which are not indices in the sorted wnids.
    synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return _map_stems_to_wnids(wnids[int(line)] for line in ground_truth.split())


def _read_torchvision_labels(path: Path) -> dict[str, str]:
    import torch

    _, wnids = torch.load(path, weights_only=True)
    return _map_stems_to_wnids(wnids)


def _map_stems_to_wnids(wnids: Iterable[str]) -> dict[str, str]:
    return {f"ilsvrc2012_val_{number:08d}": wnid for number, wnid in enumerate(wnids, start=1)}


# Each returns wnids by lower-case file stem. The fastest to read come first.
_READERS: dict[str, Callable[[Path], dict[str, str]]] = {
    "LOC_val_solution.csv": _read_kaggle_labels,
    _DEVKIT: _read_devkit_directory,
    f"{_DEVKIT}.tar.gz": _read_devkit_archive,
    "meta.bin": _read_torchvision_labels,
}
