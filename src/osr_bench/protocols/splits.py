"""Split assignment: cut the splits that the data lacks, and log every skipped sample."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from osr_bench.errors import InputError, format_list
from osr_bench.labels import UNKNOWN
from osr_bench.protocols.protocol import SPLITS, Inputs, OpenSetClass, Protocol, Split
from osr_bench.protocols.samples import UNUSED, SampleTable, Strings, group_indices, shuffle_names
from osr_bench.protocols.split_names import SplitResolver

Samples = TypeVar("Samples", bound=SampleTable)

log = logging.getLogger(__name__)

MIN_TRAIN_SAMPLES = 3
# Classes differ in how often they are accepted, so a threshold from very few is too low on average.
MIN_RESERVED_CLASSES = 3


def drop_unused_samples(samples: SampleTable, resolver: SplitResolver, source: str) -> SampleTable:
    """Return the samples without those of `protocol.unused_split`, and without an unlabeled test split.

    Raises:
        InputError: If the data has splits, but no train split or a val split without labels.
    """
    resolver.check_names_matched()
    is_unused = samples.splits == UNUSED
    if is_unused.any():
        log.info(f"Skipping {is_unused.sum():,} sample(s) of {source} in protocol.unused_split.")
    class_ids = {split: set(samples.class_ids[samples.splits == split].tolist()) for split in (*SPLITS, "")}
    if class_ids[""] - {""} and any(class_ids[split] for split in SPLITS):
        keys = samples.keys[samples.splits == ""]
        raise InputError(
            f"{len(keys):,} sample(s) of {source} have no split, and others do: {format_list(keys, 3)}."
        )
    if not (class_ids["train"] or class_ids[""]):
        raise resolver.create_error(
            f"{source} has no train split. Its splits are", sorted(set(samples.splits))
        )
    for split in ("val", "test"):
        # One directory such as `test/images` is no class.
        if len(ids := class_ids[split]) == 1 and ids.isdisjoint(class_ids["train"] - {""} | {"-1", "-2"}):
            rows = samples.splits == split
            finding = f"The {split} split of {source} has no labels of the train split"
            if split == "val":
                raise resolver.create_error(finding, samples.keys[rows][:3])
            log.warning(
                f"{finding}. Skipping its {rows.sum():,} sample(s): {format_list(samples.keys[rows], 3)}."
            )
            is_unused |= rows
    return samples.select(~is_unused)


def assign_splits(
    samples: Samples, classes: Iterable[OpenSetClass], val_share: float, test_share: float, source: str
) -> Samples:
    """Return one data set's samples in their order, each with its split or, if it is not used, with "".

    Args:
        samples: With the splits that the data gives.
        classes: The classes that have a role.
        val_share: The share of each class that is cut for validation, if the data has no such split.
        test_share: The same for the test.
        source: The data set's name, for messages.
    """
    source_splits, cut_splits = samples.splits, ["val", "test"]
    if present := set(source_splits.tolist()) & {"val", "test"}:
        cut_splits, test_share = ["val"] * (len(present) == 1), 0
    if present == {"val"}:
        log.info(f"{source} has no test split, so its val split is the test split.")
        source_splits = np.where(source_splits == "val", "test", source_splits)
    splits = np.full(len(samples), "", dtype=object)
    members, untested = group_indices(samples.class_ids.tolist()), []
    for entry in (classes := [entry for entry in classes if entry.id in members]):
        rows = members[entry.id]
        is_test = source_splits[rows] == "test"
        if entry.label == UNKNOWN:
            splits[rows[is_test] if is_test.any() else rows] = "test"
            untested += [entry.name] * bool(present and not is_test.any())
            continue
        splits[rows] = source_splits[rows]
        if cut_splits:
            splits[rows[~is_test]] = _cut_splits(samples.keys[rows[~is_test]], val_share, test_share)

    if cut_splits and any(entry.label != UNKNOWN for entry in classes):
        shares = f"{val_share:.0%} for val" + f" and {test_share:.0%} for test" * bool(test_share)
        log.info(f"{source} has no {' or '.join(cut_splits)} split. Cutting from each class {shares}.")
    if untested:
        log.info(
            f"Testing on all samples of these unknown classes without a test split: {format_list(untested)}."
        )
    if unused := Counter(samples.class_ids[splits == ""].tolist()):
        names = {entry.id: entry.name for entry in classes}
        counts = (f"{names.get(id_, id_.rpartition('/')[2])} ({count:,})" for id_, count in unused.items())
        log.info(
            f"Skipping {unused.total():,} sample(s) of {source}, whose class has no role or is unknown and "
            f"tested only on its test samples: {format_list(counts)}."
        )
    return replace(samples, splits=splits)


def _cut_splits(keys: Strings, val_share: float, test_share: float) -> list[str]:
    """A new key shifts each of the two boundaries by one index at most, so it moves at most two others."""
    order = shuffle_names(dict.fromkeys(keys.tolist()))
    if len(order) < len(SPLITS):
        return ["train"] * len(keys)
    test_end = max(round(len(order) * test_share), test_share > 0)
    val_end = min(max(round(len(order) * (test_share + val_share)), test_end + 1), len(order) - 1)
    splits = dict.fromkeys(order[test_end:val_end], "val") | dict.fromkeys(order[:test_end], "test")
    return [splits.get(key, "train") for key in keys.tolist()]


def reserve_negatives(
    samples: Samples,
    candidates: Sequence[OpenSetClass],
    negatives: Sequence[OpenSetClass],
    share: float | None,
    has_own_val: bool,
) -> Samples:
    """Keep `share` of the `candidates` out of training, and all other `negatives` out of validation.

    A threshold calibrated on classes that the network has learned to reject accepts far more unseen classes.
    """
    candidates = [entry for entry in candidates if entry.id != "-1"]  # It may merge any number of classes.
    if not share or not candidates or len(negatives) < 2:
        return samples
    reserved_count = min(max(MIN_RESERVED_CLASSES, round(share * len(candidates))), len(negatives) - 1)
    reserved = sorted(shuffle_names(entry.id for entry in candidates)[:reserved_count])
    members, splits = group_indices(samples.class_ids.tolist()), samples.splits.copy()
    for class_id in members.keys() & {entry.id for entry in negatives}:
        rows = members[class_id]
        # The user's own validation samples are never trained on.
        old, new = ("train", "val") if class_id in reserved else ("val", "" if has_own_val else "train")
        splits[rows[splits[rows] == old]] = new
    unused_count = np.sum(splits == "") - np.sum(samples.splits == "")
    log.info(
        f"These negative classes only validate and calibrate: {format_list(reserved)}."
        + f" The other negatives' {unused_count:,} val samples are not used." * bool(unused_count)
    )
    return replace(samples, splits=splits)


def build_protocol(
    classes: Iterable[OpenSetClass],
    samples: SampleTable,
    get_inputs: Callable[[NDArray[np.intp]], Inputs],
    problems: Iterable[str],
) -> Protocol:
    """Return the protocol of the `samples` from `assign_splits`. `get_inputs` gives some rows' content."""
    ordered = tuple(sorted(classes, key=lambda entry: -min(entry.label, 0)))
    indices = {entry.id: index for index, entry in enumerate(ordered)}
    splits = {}
    for split in SPLITS:
        rows = np.flatnonzero(samples.splits == split)
        class_indices = np.array(
            [indices[class_id] for class_id in samples.class_ids[rows].tolist()], np.int64
        )
        splits[split] = Split(get_inputs(rows), class_indices)
    return Protocol(ordered, splits, problems=(*problems, *_find_size_problems(ordered, splits)))


def _find_size_problems(classes: Sequence[OpenSetClass], splits: dict[str, Split]) -> list[str]:
    known = [entry.name for entry in classes if entry.label >= 0]
    sizes = {
        name: np.bincount(split.classes, minlength=len(known))[: len(known)] for name, split in splits.items()
    }
    problems = [
        f"The {split} split has no sample of a known class." for split in SPLITS if not sizes[split].any()
    ]
    if small := [
        f"{known[i]} ({sizes['train'][i]})" for i in np.flatnonzero(sizes["train"] < MIN_TRAIN_SAMPLES)
    ]:
        problems.append(
            f"These known classes have fewer than {MIN_TRAIN_SAMPLES} training samples: "
            f"{format_list(small)}. "
            "Add samples, or list the classes in protocol.negative or protocol.unknown."
        )
    if not problems and not sizes["test"].all():
        untested = (known[index] for index in np.flatnonzero(sizes["test"] == 0))
        log.warning(f"These known classes have no test sample: {format_list(untested)}.")
    return problems
