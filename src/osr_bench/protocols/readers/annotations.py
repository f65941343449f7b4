"""The annotation files of Tiny ImageNet, CUB-200-2011, Stanford Cars and FGVC-Aircraft, as published.

Each reader returns the images' paths relative to the directory, their class ids, and `train` or `test`.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from osr_bench.errors import InputError
from osr_bench.protocols.catalog import WNID
from osr_bench.protocols.readers.directories import is_image, list_entries, walk_directory
from osr_bench.protocols.samples import SampleTable

AIRCRAFT_VARIANT_COUNT = 100


def read_fields(path: Path, pattern: str, expected: str) -> list[tuple[str, ...]]:
    """Return the groups of `pattern` in each line that is not blank. `expected` describes a line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from error
    match_line, rows = re.compile(pattern).fullmatch, []
    for number, line in enumerate(map(str.strip, lines), start=1):
        if match := match_line(line):
            rows.append(match.groups())
        elif line:
            raise InputError(f"{path}, line {number}: expected {expected}, got {line[:80]!r}.")
    return rows


def create_samples(rows: Iterable[tuple[str, str, str]]) -> SampleTable:
    """Return the table of rows of a path, a class id and a split."""
    return SampleTable.create(*(list(zip(*rows, strict=True)) or [(), ()]))


def read_tiny_imagenet(directory: Path) -> SampleTable:
    """`val` is the test split. Its images are flat, as published, or sorted into class directories."""
    rows = []
    for part, split in (("train", "train"), ("val", "test")):
        paths = sorted(filter(is_image, walk_directory(directory / part)))
        wnids = {path: match[0] for path in paths if (match := WNID.search(path))}
        if part == "val" and len(wnids) < len(paths):
            file = directory / "val" / "val_annotations.txt"
            by_name = dict(_read_pairs(file, r"(\S+)\s+(n\d{8}).*", "a file name and a wnid"))
            wnids = {path: by_name[name] for path in paths if (name := path.rpartition("/")[2]) in by_name}
        rows += [(f"{part}/{path}", wnid, split) for path, wnid in wnids.items()]
    return create_samples(rows)


def read_cub(directory: Path) -> SampleTable:
    """A class's id is its label minus 1."""
    paths = _read_pairs(directory / "images.txt", r"(\d+)\s+(.+)", "an image id and a path")
    labels = dict(
        _read_pairs(directory / "image_class_labels.txt", r"(\d+)\s+(\d+)", "an image id and a label")
    )
    flags = dict(_read_pairs(directory / "train_test_split.txt", r"(\d+)\s+([01])", "an image id and 0 or 1"))
    if unlabeled := [image_id for image_id, _ in paths if image_id not in labels or image_id not in flags]:
        raise InputError(f"Image {unlabeled[0]} of {directory / 'images.txt'} has no label or no split.")
    return create_samples(
        (f"images/{path}", str(int(labels[image_id]) - 1), "train" if flags[image_id] == "1" else "test")
        for image_id, path in paths
    )


def read_aircraft(directory: Path) -> SampleTable:
    """A class's id is the index of its variant in string order, which is not the order of variants.txt."""
    file = directory / "data" / "variants.txt"
    variants = sorted({variant for (variant,) in read_fields(file, "(.+)", "a variant")})
    if len(variants) != AIRCRAFT_VARIANT_COUNT:
        raise InputError(f"Expected {file} to list {AIRCRAFT_VARIANT_COUNT} variants, got {len(variants)}.")
    ids = {variant: str(index) for index, variant in enumerate(variants)}
    pattern = rf"(\S+)\s+({'|'.join(map(re.escape, variants))})"
    return create_samples(
        (f"data/images/{name}.jpg", ids[variant], split)
        for part, split in (("trainval", "train"), ("test", "test"))
        for name, variant in _read_pairs(
            file.with_name(f"images_variant_{part}.txt"), pattern, "an image id and a variant of variants.txt"
        )
    )


def read_cars(directory: Path, class_names: Mapping[str, str]) -> SampleTable:
    """A class's id is its devkit label minus 1. Kaggle's class directories are matched by name."""
    if (directory / "car_data" / "car_data").is_dir():
        return _read_car_directories(directory, class_names)
    rows = []
    for split, name in (("train", "cars_train_annos.mat"), ("test", "cars_test_annos_withlabels.mat")):
        file = directory / name if (directory / name).exists() else directory / "devkit" / name
        rows += [(f"cars_{split}/{image}", str(label - 1), split) for image, label in _read_car_labels(file)]
    return create_samples(rows)


def _read_pairs(path: Path, pattern: str, expected: str) -> list[tuple[str, str]]:
    return [(first, second) for first, second in read_fields(path, pattern, expected)]


def _read_car_labels(file: Path) -> list[tuple[str, int]]:
    from scipy.io import loadmat

    try:
        with file.open("rb") as stream:
            annotations = loadmat(stream, squeeze_me=True)["annotations"].ravel()
        return [(str(entry["fname"]), int(entry["class"])) for entry in annotations]
    except Exception as error:  # SciPy raises many types for a corrupt file.
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise InputError(f"The annotations in {file} cannot be read ({cause}).") from error


def _read_car_directories(directory: Path, class_names: Mapping[str, str]) -> SampleTable:
    def normalize_name(name: str) -> str:  # A directory's name cannot contain the slash of `Ram C/V`.
        return re.sub(r"[\W_]", "", name.casefold())

    ids = {normalize_name(name): class_id for class_id, name in class_names.items()}
    rows = []
    for split in ("train", "test"):
        prefix = f"car_data/car_data/{split}"
        for name in sorted(entry.name for entry in list_entries(directory / prefix) if entry.is_dir()):
            if normalize_name(name) not in ids:
                raise InputError(f"{directory / prefix / name} is not a class of Stanford Cars.")
            images = sorted(filter(is_image, walk_directory(directory / prefix / name)))
            rows += [(f"{prefix}/{name}/{image}", ids[normalize_name(name)], split) for image in images]
    return create_samples(rows)
