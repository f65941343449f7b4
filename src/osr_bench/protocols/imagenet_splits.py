"""The two rules that divide ILSVRC2012's training images into a train and a val split.

Both depend only on the image count of each class. They return indices in the list of all images,
ordered by class, so the result cannot depend on a file system or a hash seed.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from osr_bench.errors import InputError

# The seed of the protocol files in the authors' repository; their script's default, 42, gives other files.
WACV_SEED = 4242

Indices = NDArray[np.int64]


def compute_thesis_split(sizes: Mapping[str, int]) -> tuple[Indices, Indices]:
    """Return train and val indices: the first floor(4n/5) of each class's n images, and the remainder."""
    is_train = np.concatenate([np.arange(size) < 4 * size // 5 for size in sizes.values()])
    return np.flatnonzero(is_train), np.flatnonzero(~is_train)


def compute_wacv_split(sizes: Mapping[str, int]) -> tuple[Indices, Indices]:
    """Return the train and val indices of a shuffled 80:20 split by scikit-learn, stratified by wnid."""
    from sklearn.model_selection import train_test_split

    # Integer ranks give the same split as the wnids themselves and sort much faster.
    _, ranks = np.unique(list(sizes), return_inverse=True)
    strata = np.repeat(ranks, list(sizes.values()))
    try:
        train, val = train_test_split(
            np.arange(len(strata)), train_size=0.8, stratify=strata, random_state=WACV_SEED
        )
    except ValueError as error:
        raise InputError(
            f"{len(strata):,} training images in {len(sizes)} classes are too few for the WACV protocols' "
            "stratified 80:20 split, which needs about five images per class."
        ) from error
    return train, val
