"""An offline protocol on scikit-learn's 1,797 handwritten digits: 0-5 known, 6-7 negative, 8-9 unknown."""

import numpy as np

from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.protocols.protocol import ImageArray, OpenSetClass, Protocol, Split

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_LABELS = (0, 1, 2, 3, 4, 5, NEGATIVE, NEGATIVE, UNKNOWN, UNKNOWN)
_MAX_PIXEL_VALUE = 16


def load_protocol() -> Protocol:
    """Load scikit-learn's digits.

    Of every five images of a known or negative digit, three are in train, one in val and one in test.
    All unknown images are in test.

    Returns:
        A protocol of `ImageArray` inputs with shape (N, 8, 8).
    """
    from sklearn.datasets import load_digits

    data = load_digits()
    pixels = np.rint(data.images * (255 / _MAX_PIXEL_VALUE)).astype(np.uint8)
    digits = data.target.astype(np.int64)
    fold_indices = np.full(len(digits), 4)
    for digit, label in enumerate(_LABELS):
        if label != UNKNOWN:
            rows = np.flatnonzero(digits == digit)
            fold_indices[rows] = np.arange(len(rows)) % 5
    members = {"train": fold_indices < 3, "val": fold_indices == 3, "test": fold_indices == 4}
    return Protocol(
        classes=tuple(OpenSetClass(str(digit), _NAMES[digit], label) for digit, label in enumerate(_LABELS)),
        splits={split: Split(ImageArray(pixels[rows]), digits[rows]) for split, rows in members.items()},
        published=True,
    )
