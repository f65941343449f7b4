"""Image paths: split directories, normalization and lookup on disk."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from osr_bench.protocols.catalog import WNID
from osr_bench.protocols.samples import group_indices, normalize_unicode
from osr_bench.protocols.split_names import SPLIT_WORDS, SplitResolver, find_split_word, match_variants

Parts = tuple[str, ...]
_MAX_SPLIT_DIRECTORY_COUNT = 4


def get_directories(paths: Iterable[str]) -> list[str]:
    """Return each path's directory. Equal ones are the same object, which saves memory."""
    unique: dict[str, str] = {}
    return [unique.setdefault(directory := path.rpartition("/")[0], directory) for path in paths]


def split_directory(directory: str) -> Parts:
    return tuple(filter(None, directory.split("/")))


def resolve_split_directories(
    directories: Collection[str], resolver: SplitResolver, root: Path
) -> tuple[int | None, dict[str, str]]:
    """Return the depth at which the directories of images name splits, and the split of each name.

    Raises:
        InputError: If the splits are ambiguous, or if some images lie outside the split directories.
    """
    all_parts = list(map(split_directory, directories))
    for depth in range(max(map(len, all_parts)) if resolver.is_enabled else 0):
        children: dict[str, set[str]] = {}
        for parts in all_parts:
            if len(parts) > depth:
                children.setdefault(parts[depth], set()).add("".join(parts[depth + 1 : depth + 2]))
        series = match_variants(children)
        words = {name: series.get(name) or find_split_word(name) for name in sorted(children)}
        if series or any(map(resolver.get_explicit_split, words)) or _suggests_splits(words, children, depth):
            if outside := sorted("/".join(parts) or "." for parts in all_parts if len(parts) <= depth):
                raise resolver.create_error(
                    f"Images in {root} lie outside the split directories, in", outside
                )
            return depth, resolver.resolve_splits(words, f"The directories in {root}")
    return None, {}


def _suggests_splits(words: dict[str, str | None], children: dict[str, set[str]], depth: int) -> bool:
    """Beside `bus`, `train` is a class of vehicle, unless both have the same subdirectories."""
    train_names = [name for name in words if SPLIT_WORDS.get(name.lower()) == "train"]
    if len(words) == 1:
        return depth == 0 and bool(train_names)
    subsplits = {name: {"", *match_variants(children[name])} for name in train_names}
    has_same_classes = len(words) <= _MAX_SPLIT_DIRECTORY_COUNT and any(
        len({n for n in children[train] & children[name] if not find_split_word(n)} - subsplits[train]) > 1
        for train in train_names
        for name in words
        if name != train
    )
    split_words = [word for word in words.values() if word]
    return has_same_classes or (len(set(split_words)) > 1 and 2 * len(split_words) > len(words))


def normalize_paths(paths: Sequence[str]) -> list[str]:
    """Return the paths with forward slashes, and without `./` or repeated slashes."""
    prefixes: dict[str, str] = {}

    def normalize_path(path: str) -> str:
        directory, slash, name = path.replace("\\", "/").rpartition("/")
        if (prefix := prefixes.get(directory := directory + slash)) is None:
            prefix = prefixes[directory] = str(PurePosixPath(directory, "_"))[:-1]
        return path if prefix == directory and "\\" not in path else prefix + name

    return list(map(normalize_path, paths))


def locate_files(paths: Sequence[str], root: Path) -> list[str | None]:
    """Return each path as it is on disk below `root`, or None. A listing is faster than a stat for each."""
    located: list[str | None] = list(paths)
    for directory, rows in group_indices(get_directories(paths)).items():
        names = set()
        with suppress(OSError, ValueError), os.scandir(root / directory) as entries:
            names = {entry.name for entry in entries if entry.is_file()}
        for row in rows.tolist():
            if paths[row].rpartition("/")[2] not in names:
                located[row] = _locate_variant(paths[row], root)
    return located


def _locate_variant(path: str, root: Path) -> str | None:
    """A list may store accents in the other normal form, or name class directories that a flat val lacks."""
    variants = [path, normalize_unicode(path), unicodedata.normalize("NFD", path)]
    *parents, name = path.split("/")
    if parents and WNID.fullmatch(parents[-1]):
        variants.insert(0, "/".join([*parents[:-1], name]))
    # Path.is_file raises on an overlong name.
    return next((v for v in variants if os.path.isfile(os.path.join(root, v))), None)  # noqa: PTH113, PTH118


def remove_common_root(paths: Sequence[str]) -> Sequence[str]:
    """Return absolute paths relative to their common directory, so that no split depends on the location."""
    absolute = [directory for directory in set(get_directories(paths)) if Path(directory).is_absolute()]
    if not absolute:
        return paths
    prefix = Path(os.path.commonpath(absolute)).as_posix().rstrip("/") + "/"
    return [path.removeprefix(prefix) for path in paths]
