"""Two measures of a protocol's difficulty, computed from its classes."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from osr_bench.labels import UNKNOWN
from osr_bench.protocols.protocol import OpenSetClass

if TYPE_CHECKING:
    from osr_bench.protocols.wordnet import Tree


def compute_openness(classes: Sequence[OpenSetClass]) -> float:
    """Return 1 - sqrt(K / (K + U)) for K known and U unknown classes. Negatives do not count."""
    known = sum(entry.label >= 0 for entry in classes)
    return 1 - math.sqrt(known / (known + sum(entry.label == UNKNOWN for entry in classes)))


def find_nearest_knowns(tree: "Tree", classes: Sequence[OpenSetClass]) -> dict[str, tuple[int, str]]:
    """Return, for each class that is not known, the edge count to the nearest known class and its wnid."""
    known = [entry.id for entry in classes if entry.label >= 0]
    return find_nearest_classes(tree, [entry.id for entry in classes if entry.label < 0], known)


def find_nearest_classes(
    tree: "Tree", wnids: Iterable[str], targets: Iterable[str]
) -> dict[str, tuple[int, str]]:
    """Return, for each of `wnids`, the edge count to the nearest of `targets` and that target's wnid."""
    parents = {child: parent for parent, children in tree.children.items() for child in children}

    def list_ancestors(wnid: str) -> list[str]:
        return [wnid, *list_ancestors(parents[wnid])] if wnid in parents else [wnid]

    nearest_descendants: dict[str, tuple[int, str]] = {}  # Each node's nearest descendant in `targets`.
    for wnid in targets:
        for steps, node in enumerate(list_ancestors(wnid)):
            nearest_descendants[node] = min(nearest_descendants.get(node, (steps, wnid)), (steps, wnid))
    return {
        wnid: min(
            (upward_steps + nearest_descendants[node][0], nearest_descendants[node][1])
            for upward_steps, node in enumerate(list_ancestors(wnid))
            if node in nearest_descendants
        )
        for wnid in wnids
    }
