"""Lists of labeled texts or image paths: one file, or one for each split."""

import logging
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.directories import list_entries
from osr_bench.protocols.samples import UNUSED, SampleTable, normalize_unicode
from osr_bench.protocols.split_names import (
    SPLIT_WORDS,
    SplitResolver,
    find_sibling_splits,
    find_split,
    find_split_word,
    list_variants,
    remove_split_words,
)

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv")
# Also the unsupported formats of tables: a split in one of them must not go unnoticed.
TABLE_SUFFIXES = (*LIST_SUFFIXES, ".json", ".jsonl", ".parquet", ".arrow", ".xlsx")
_NUMBER_SYMBOL = re.compile("[.+\N{MINUS SIGN}]")


def read_lists(
    path: Path, reader: ColumnReader, resolver: SplitResolver, requires_labels: bool = True
) -> dict[Path, SampleTable]:
    """Return the samples of `path`, and of the files beside it that hold its other splits.

    Raises:
        InputError: If a file is malformed, or if the names of files or a column suggest ambiguous splits.
    """
    main = read_list(path, reader, resolver, requires_labels)
    column_splits = set(main.splits.tolist()) - {""}
    files = _find_split_files(path, resolver, column_splits) if resolver.is_enabled else {}
    tables = {path: main.fill_splits("train") if files and not column_splits else main}
    for file, split in files.items():
        if split == UNUSED:
            continue
        name = os.path.relpath(file, path.parent)
        try:
            table = read_list(file, reader, resolver, requires_labels and split != "test")
        except InputError as error:
            remedy = f" To skip this file, set protocol.unused_split={name}." * resolver.is_configurable
            raise InputError(f"{error}{remedy}") from error
        if split in column_splits - {"train"} or set(table.splits.tolist()) - {"", split}:
            raise InputError(
                f"A split column conflicts with the {split} file beside {path}: {name}. Remove the column "
                "or the file" + f", or set protocol.unused_split={name}" * resolver.is_configurable + "."
            )
        tables[file] = table.fill_splits(split)
    return normalize_labels(tables)


def read_list(
    path: Path, reader: ColumnReader, resolver: SplitResolver, requires_labels: bool = True
) -> SampleTable:
    """Return the samples of one file, with the splits of its split column."""
    columns = replace(reader, reads_splits=resolver.is_enabled).read_columns(path, requires_labels)
    if not columns.split_names:
        return SampleTable.create(columns.contents, columns.labels)
    words = {name: find_split_word(name) for name in dict.fromkeys(columns.split_names)}
    source = f"The values in column {columns.split_heading} of {path}"
    splits = resolver.resolve_splits(words, source, allows_synonyms=True)
    return SampleTable.create(columns.contents, columns.labels, [splits[n] for n in columns.split_names])


def find_train_file(directory: Path) -> Path:
    """Return the one list in `directory` whose name has the word train."""
    names = sorted(e.name for e in list_entries(directory) if e.name.lower().endswith(LIST_SUFFIXES))
    train_names = [name for name in names if find_split(name) == "train"]
    if len(train_names) != 1:
        raise InputError(
            f"{directory} is a directory without a single train file. Name one file with the columns "
            f"text and label; its CSV and TSV files are: {format_list(names) or 'none'}."
        )
    return directory / train_names[0]


def _find_split_files(path: Path, resolver: SplitResolver, column_splits: set[str]) -> dict[Path, str]:
    """Return the other files of the data set, with their splits."""
    suffixes = (path.suffix.lower(), *TABLE_SUFFIXES)
    names = sorted(e.name for e in list_entries(path.parent) if e.name.lower().endswith(suffixes))
    names = [name for name in names if name != path.name]
    variants = list_variants(path.name)
    words: dict[str, str | None] = {n: variants[n.lower()] for n in names if n.lower() in variants}
    for directory, word in find_sibling_splits(path.parent).items():  # `test/data.csv` or `test/test.csv`
        for entry in list_entries(path.parent / ".." / directory):
            if remove_split_words(entry.name) == remove_split_words(path.name):
                words[f"../{directory}/{entry.name}"] = word
    words |= {n: None for n in resolver.explicit_splits if n not in words and (path.parent / n).is_file()}
    for name in [name for name in words if (path.parent / name).resolve() == path.resolve()]:
        if resolver.get_explicit_split(name) not in (None, "train"):
            raise InputError(f"{path} is the main file, so it can only be listed in protocol.train_split.")
        del words[name]
    if resolver.is_configurable and not column_splits and resolver.get_explicit_split(path.name) != "train":
        _check_train_file(path, names, [n for n, word in words.items() if word and n.startswith("../")])
    splits = resolver.resolve_splits(words, f"The files beside {path}")

    missing_splits = {"val", "test"} - column_splits - set(splits.values())
    others = [name for name in names if name not in words and find_split_word(name)]
    if not (resolver.is_configurable or find_split(path.stem) == "train"):
        others = []  # Beside a background file, they are the main data set's splits.
    if missing_splits and (candidates := _find_split_candidates(path, others, missing_splits)):
        raise resolver.create_error(
            f"Files beside {path} suggest that it is one of several splits", candidates
        )
    if others and resolver.is_configurable:
        log.info(f"These files beside {path} are not read as its splits: {format_list(others)}.")
    return {Path(os.path.normpath(path.parent / name)): split for name, split in splits.items()}


def _check_train_file(path: Path, sibling_names: list[str], other_directory_files: list[str]) -> None:
    """Raise `InputError` if `path` is named as a val or test split, and a train split exists next to it."""
    is_val_or_test = find_split(path.stem) in ("val", "test")
    train_files = [
        name
        for name in sibling_names
        if (is_val_or_test and find_split(name) == "train")
        or (path.name.lower() in list_variants(name) and not list_variants(path.name))
    ]
    if not list_variants(path.absolute().parent.name):
        train_files += [name for name in other_directory_files if list_variants(Path(name).parent.name)]
    if train_files:
        raise InputError(
            f"{path} is named as a val or test split, and would be trained on. Pass the train file "
            f"({format_list(train_files, 3)}) instead, or set protocol.ignore_splits=true."
        )


def _find_split_candidates(path: Path, names: list[str], missing_splits: set[str]) -> list[str]:
    """Return the files that may contain a missing split, and that belong to no other train file."""
    stem = path.stem.lower()
    claimed = {
        variant for name in names if Path(name).stem.lower() != stem for variant in list_variants(name)
    }

    def is_candidate(name: str) -> bool:
        word = find_split_word(name) or "train"
        if name.lower() in claimed or SPLIT_WORDS[word] not in (None, *missing_splits):
            return False
        affixes = Path(name).stem.lower().replace(word, "").strip("_-. ")
        return find_split(path.stem) == "train" or affixes in ("", stem)

    return list(filter(is_candidate, names))


def normalize_labels(tables: dict[Path, SampleTable]) -> dict[Path, SampleTable]:
    """Write a spreadsheet's 2.0 as 2 if all labels are integers, and -1.0 as -1 always. 007 stays."""
    labels = {path: set(table.class_ids.tolist()) - {""} for path, table in tables.items()}
    numbers = {label: _parse_integer(label) for label in set().union(*labels.values())}
    are_integers = None not in numbers.values()
    names = {"": ""} | {
        label: str(number)
        if (are_integers or number in (NEGATIVE, UNKNOWN)) and _NUMBER_SYMBOL.search(label)
        else normalize_unicode(label)
        for label, number in numbers.items()
    }
    for path, own_labels in labels.items():
        spellings = defaultdict(set)
        for label in own_labels:
            spellings[names[label]].add(normalize_unicode(label))
        for name, variants in spellings.items():
            if len(variants) > 1 and int(name) not in (NEGATIVE, UNKNOWN):
                raise InputError(
                    f"{path} has the labels {' and '.join(sorted(variants))}, which are the same number. "
                    "Spell one class in one way, or add a letter to tell two classes apart."
                )
    return {path: table.rename_classes(names) for path, table in tables.items()}


def _parse_integer(label: str) -> int | None:
    try:
        number = float(label.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return int(number) if number.is_integer() else None
