"""A protocol formatted as text: its classes, sample counts and difficulty."""

from collections.abc import Mapping, Sequence
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from osr_bench.labels import ROLES, get_role
from osr_bench.protocols import catalog
from osr_bench.protocols.difficulty import compute_openness, find_nearest_knowns
from osr_bench.protocols.protocol import OpenSetClass, Protocol

Sizes = Mapping[str, NDArray[np.int64]]  # For each split, the samples of each class.
Columns = dict[str, list[str] | list[int]]


def count_class_samples(protocol: Protocol) -> Sizes:
    return {
        name: np.bincount(split.classes, minlength=len(protocol.classes))
        for name, split in protocol.splits.items()
    }


def sum_counts_by_role(classes: Sequence[OpenSetClass], sizes: Sizes) -> dict[str, dict[str, int]]:
    roles = np.array([get_role(entry.label) for entry in classes])
    columns = {"classes": np.ones(len(classes), dtype=np.int64), **sizes}
    return {
        key: {role: int(column[roles == role].sum()) for role in ROLES} for key, column in columns.items()
    }


def format_overview(classes: Sequence[OpenSetClass], sizes: Sizes) -> str:
    """Return the class table, then the totals, which thus stay on screen after hundreds of classes."""
    columns: Columns = {"id": [entry.id for entry in classes]}
    if any(entry.name != entry.id for entry in classes):
        columns["name"] = [entry.name for entry in classes]
    columns["role"] = [get_role(entry.label) for entry in classes]
    if any(entry.source for entry in classes):
        columns["source"] = [entry.source for entry in classes]
    columns["label"] = [entry.label for entry in classes]
    columns |= {split: counts.tolist() for split, counts in sizes.items()}
    nearest, distance_lines = _describe_distances(classes)
    totals = {key: list(column.values()) for key, column in sum_counts_by_role(classes, sizes).items()}
    measures = "\n".join([f"Openness: {compute_openness(classes):.1%}", *distance_lines])
    return "\n\n".join(
        [_format_table(columns | nearest), _format_table({"role": list(ROLES), **totals}), measures]
    )


def _describe_distances(classes: Sequence[OpenSetClass]) -> tuple[Columns, list[str]]:
    """Return a column of WordNet distances and a summary line per role, if the classes are ImageNet's."""
    if not {entry.id for entry in classes} <= catalog.read_train_counts().keys():
        return {}, []

    from osr_bench.protocols import wordnet

    try:
        tree = wordnet.load_tree()
    except wordnet.WordNetNotFoundError as error:
        return {}, [f"WordNet distances are not shown. {error}"]
    nearest = find_nearest_knowns(tree, classes)
    cells = {wnid: f"{steps} steps from {tree.names[known]}" for wnid, (steps, known) in nearest.items()}
    sentences = [
        f"WordNet steps from the {role} classes to the nearest known: "
        f"mean {mean(steps):.1f}, least {min(steps)}, most {max(steps)}"
        for role in ROLES[1:]
        if (steps := [nearest[entry.id][0] for entry in classes if get_role(entry.label) == role])
    ]
    return {"nearest known": [cells.get(entry.id, "") for entry in classes]}, sentences


def _format_table(columns: Columns) -> str:
    padded = []
    for heading, cells in columns.items():
        texts = [heading, *(text if text.isprintable() else repr(text) for text in map(str, cells))]
        width = max(map(len, texts))
        padded.append(
            [text.ljust(width) if isinstance(cells[0], str) else text.rjust(width) for text in texts]
        )
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
