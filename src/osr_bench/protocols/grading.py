"""Disjoint groups of negative classes at increasing WordNet distances from the known classes."""

import hashlib
from collections.abc import Mapping

import numpy as np

from osr_bench.errors import InputError


def grade_classes(distances: Mapping[str, int], level_count: int, class_count: int) -> list[list[str]]:
    """Select the classes of each level.

    The candidates are sorted by distance and cut into blocks of `class_count`. The first level is the first
    block and the last level is the last complete one. The others are the blocks whose mean distances are
    nearest to even spacing; evenly spaced ranks would put most levels among the many distant classes.

    Args:
        distances: Each candidate's distance to the nearest known class, by wnid.
        level_count: The number of levels, at least 2.
        class_count: The number of classes in each level.

    Returns:
        The wnids of each level, from near to far.

    Raises:
        InputError: If there are fewer than `level_count * class_count` candidates.

    Examples:
        >>> grade_classes({"a": 2, "b": 6, "c": 9, "d": 10, "e": 11}, level_count=3, class_count=1)
        [['a'], ['b'], ['e']]
    """
    block_count = len(distances) // class_count
    if block_count < level_count:
        raise InputError(
            f"protocol.level_count={level_count} and protocol.negative_classes={class_count} need "
            f"{level_count * class_count} classes that are neither known nor unknown and have enough images, "
            f"got {len(distances)}. Lower one of them, or protocol.negative_images."
        )
    # Ties follow a hash, because adjacent wnids would fill a block with one superclass.
    ranked = sorted(distances, key=lambda wnid: (distances[wnid], hashlib.sha256(wnid.encode()).digest()))
    blocks = [ranked[index * class_count : (index + 1) * class_count] for index in range(block_count)]
    means = np.array([np.mean([distances[wnid] for wnid in block]) for block in blocks])
    selected: list[int] = []
    for level, target in enumerate(np.linspace(means[0], means[-1], level_count)):
        start = selected[-1] + 1 if selected else 0
        stop = block_count - (level_count - 1 - level)  # Leaves a block for each later level.
        selected.append(start + int(np.abs(means[start:stop] - target).argmin()))
    return [sorted(blocks[index]) for index in selected]
