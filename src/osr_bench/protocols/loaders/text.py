"""Labeled texts in a CSV file, and optionally a second file of background texts."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from osr_bench.config.hyperparameters import Count
from osr_bench.data.tokenization import build_vocabulary, encode_texts, split_words
from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.protocols.arguments import Name, Roles, SplitSettings
from osr_bench.protocols.protocol import OpenSetClass, Protocol, Texts
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.lists import find_train_file, read_lists
from osr_bench.protocols.roles import assign_roles, find_class_ids, log_roles, sort_class_names
from osr_bench.protocols.samples import SampleTable, Strings
from osr_bench.protocols.split_names import SplitResolver
from osr_bench.protocols.splits import assign_splits, build_protocol, drop_unused_samples, reserve_negatives
from osr_bench.utils.paths import expand_path

log = logging.getLogger(__name__)


class Settings(Roles, SplitSettings):
    root: Name | None
    background: Name | None
    out_of_scope: Name | None
    text_column: Name | None
    max_length: Count
    min_count: Count


@dataclass(frozen=True)
class TextTable(SampleTable):
    originals: Strings  # The texts as written.


def load_protocol(**arguments: Any) -> Protocol:
    """Load labeled texts, and tokenize them with the vocabulary of the known training texts.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/text.yaml`.

    Returns:
        A protocol of `Texts`. Invalid roles are listed in its `problems`.

    Raises:
        InputError: If an argument or a file is invalid, if the splits are ambiguous, or if fewer than two
            classes are known.
    """
    settings = Settings.parse_section(arguments)
    if not settings.root:
        raise InputError("This protocol needs data.root=FILE.csv, a file with the columns text and label.")
    headings = {"text": settings.text_column, "label": settings.label_column, "split": settings.split_column}
    samples = _read_texts(settings.root, ColumnReader("text", headings), SplitResolver(settings))
    names = sort_class_names(samples.class_ids.tolist())
    catch_all, problems = find_class_ids(
        names, filter(None, [settings.out_of_scope]), "protocol.out_of_scope"
    )
    names = {id_: id_ for id_ in names if id_ not in catch_all}
    classes, role_problems = assign_roles(names, settings, samples)
    has_own_val, candidates = samples.has_val_and_test(), [c for c in classes if c.label == NEGATIVE]
    classes += [OpenSetClass(id_, id_, NEGATIVE) for id_ in catch_all]
    samples = assign_splits(samples, classes, settings.val_share, settings.test_share, settings.root)
    for id_ in catch_all:
        classes.append(tested := OpenSetClass(f"{id_} (test)", f"{id_} (test)", UNKNOWN))
        is_tested = (samples.class_ids == id_) & (samples.splits == "test")
        samples = samples.with_classes(np.where(is_tested, tested.id, samples.class_ids))
    if settings.background:
        classes.append(background := OpenSetClass("(background)", "(background)", NEGATIVE))
        extra = _read_background(settings.background, samples, names)
        extra = extra.with_classes([background.id] * len(extra))
        extra = assign_splits(
            extra, [background], settings.val_share, settings.test_share, settings.background
        )
        samples = TextTable.concatenate([samples, extra])
    negatives = [entry for entry in classes if entry.label == NEGATIVE]
    samples = reserve_negatives(samples, candidates, negatives, settings.calibration_share, has_own_val)
    log_roles(classes)
    used = samples.keys[samples.splits != ""]
    if long_count := sum(text.count(" ") >= settings.max_length for text in used):
        log.warning(
            f"{long_count:,} of {len(used):,} texts are truncated after "
            f"protocol.max_length={settings.max_length} words, unless the model has its own tokenizer."
        )

    # Only known classes define tokens, so negative and unknown texts are encoded in the same way.
    known = {entry.id for entry in classes if entry.label >= 0}
    train = samples.select(samples.splits == "train")
    known_texts = (text for text, id_ in zip(train.keys, train.class_ids, strict=True) if id_ in known)
    vocabulary = build_vocabulary(known_texts, settings.max_length, settings.min_count)

    def get_inputs(rows: NDArray[np.intp]) -> Texts:
        texts = samples.keys[rows].tolist()
        tokens = encode_texts(texts, vocabulary, settings.max_length)
        return Texts(tokens, vocabulary, texts, samples.originals[rows].tolist())

    return build_protocol(classes, samples, get_inputs, problems + role_problems)


def _read_texts(
    location: str, reader: ColumnReader, resolver: SplitResolver, requires_labels: bool = True
) -> TextTable:
    """Keys are the words, so that texts which the network cannot tell apart are cut into the same split."""
    path = expand_path(location)
    tables = read_lists(find_train_file(path) if path.is_dir() else path, reader, resolver, requires_labels)
    samples = SampleTable.concatenate(list(tables.values()))
    samples = drop_unused_samples(samples, resolver, location) if requires_labels else samples
    if requires_labels and len(unlabeled := samples.keys[samples.class_ids == ""]):
        raise InputError(
            f"{len(unlabeled):,} test row(s) of {location} have no label, and others do: "
            f"{format_list(unlabeled, 3)}. List their file in protocol.unused_split."
        )
    keys = [" ".join(split_words(text)) for text in samples.keys]
    order = sorted(range(len(keys)), key=list(zip(samples.class_ids, keys, strict=True)).__getitem__)
    table = TextTable(np.array(keys, dtype=object), samples.class_ids, samples.splits, samples.keys)
    return table.select(np.array(order))


def _read_background(file: str, main: SampleTable, names: Collection[str]) -> TextTable:
    """Return the rows that are not of the main file's classes. A number means another class in each file."""
    samples = _read_texts(file, ColumnReader("text"), SplitResolver(), requires_labels=False)
    texts = set(main.keys.tolist())
    labels = {name.casefold() for name in names if not name.lstrip("-").isdecimal()} | {str(UNKNOWN)}
    pairs = zip(samples.keys, samples.class_ids, strict=True)
    is_kept = np.array([text not in texts and label.casefold() not in labels for text, label in pairs])
    reason = "a text or a label of the main file, or the label -2"
    if not is_kept.any():
        raise InputError(f"Every row of the background {file} has {reason}.")
    if not is_kept.all():
        log.warning(
            f"Skipping {np.sum(~is_kept):,} row(s) of {file} that have {reason}: "
            f"{format_list((repr(text[:40]) for text in samples.keys[~is_kept]), 3)}."
        )
    return samples.select(is_kept)
