"""A protocol on precomputed features, read from an .npz file."""

import logging
import re

import numpy as np
from numpy.typing import NDArray

from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE, UNKNOWN, get_role
from osr_bench.protocols.protocol import SPLITS, Features, OpenSetClass, Protocol, Split
from osr_bench.protocols.readers.npz import prefix_errors, read_npz
from osr_bench.utils.paths import expand_path

log = logging.getLogger(__name__)

MAX_ZERO_SHARE, MIN_WIDTH_WITHOUT_ZEROS = 0.05, 16
CHECKED_ROW_COUNT, MAX_LOGIT_ERROR = 256, 0.02  # Relative to the largest logit; allows for bfloat16.
_REQUIRED_KEYS = [f"{split}_{kind}" for split in SPLITS for kind in ("features", "labels")]
_LOGIT_KEYS = [f"{split}_logits" for split in SPLITS]
_LABEL_RULE = "Known classes are 0 and up, -1 marks negatives and -2 unknowns."


def load_protocol(root: str | None) -> Protocol:
    """Load and validate precomputed features.

    Args:
        root: An .npz file with, for each split, `<split>_features` of shape (N, D), `<split>_labels` of
            shape (N,) and optionally `<split>_logits` of shape (N, C). The last linear layer is optional too:
            `head_weight` of shape (C, D), and `head_bias` of shape (C,).

    Returns:
        A protocol of `Features`. Known labels are renumbered 0..C-1 in ascending order.

    Raises:
        InputError: If the file is unreadable, or if an array is absent or has an invalid shape or value.
    """
    if not root:
        raise InputError(
            f"protocol=features needs data.root=FILE.npz, with the arrays {format_list(_REQUIRED_KEYS)}."
        )
    path = expand_path(root)
    with prefix_errors(path):
        return _build_protocol(read_npz(path, _select_array_names))


def _select_array_names(present: list[str]) -> list[str]:
    """Return the names of the arrays to read, with logits for every split or for none."""
    with_logits = any(key in present for key in _LOGIT_KEYS)
    expected = _REQUIRED_KEYS + _LOGIT_KEYS if with_logits else _REQUIRED_KEYS
    if absent := [key for key in expected if key not in present]:
        raise InputError(
            f"The file lacks {format_list(absent)}; it contains {format_list(present) or 'nothing'}. Each of "
            "train, val and test needs <split>_features and <split>_labels, and either all or none have "
            "<split>_logits."
        )
    if not (with_logits or "head_weight" in present) and (
        similar := [k for k in present if re.search("(?i)^head.?w|logit", k)]
    ):
        raise InputError(
            f"The file has {format_list(similar)}, but the names are head_weight and <split>_logits."
        )
    if "head_bias" in present and "head_weight" not in present:
        raise InputError("The file has head_bias, but no head_weight.")
    return expected + [key for key in ("head_weight", "head_bias") if key in present]


def _build_protocol(arrays: dict[str, NDArray]) -> Protocol:
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise InputError(f"{key} must contain real numbers, but its type is {array.dtype}.")
    labels = {split: _parse_labels(arrays, split) for split in SPLITS}
    known = _find_known_labels(labels)
    features = _parse_matrices(arrays, "features")
    logits = _parse_matrices(arrays, "logits") if "train_logits" in arrays else {}
    if logits and (columns := logits["train"].shape[1]) != len(known):
        raise InputError(
            f"The logits have {columns} columns, but train_labels has {len(known)} known classes "
            f"({format_list(known)}). Keep one column for each known class, in ascending order of label."
        )
    if head := _parse_head(arrays, len(known), features["train"].shape[1]):
        for split in logits:
            _check_logits(head, features[split], logits[split], split)
    others = [label for label in (NEGATIVE, UNKNOWN) if any(label in row for row in labels.values())]
    classes = [OpenSetClass(str(label), str(label), index) for index, label in enumerate(known)]
    classes += [OpenSetClass(str(label), get_role(label), label) for label in others]
    originals = np.concatenate([known, np.array(others, dtype=np.int64)])
    order = np.argsort(originals)
    splits = {
        split: Split(
            Features(features[split], logits.get(split), head),
            order[np.searchsorted(originals[order], labels[split])],
        )
        for split in SPLITS
    }
    return Protocol(tuple(classes), splits)


def _parse_head(arrays: dict[str, NDArray], class_count: int, width: int) -> dict[str, NDArray[np.floating]]:
    if "head_weight" not in arrays:
        return {}
    head = {"weight": arrays["head_weight"], "bias": arrays.get("head_bias", np.zeros(class_count))}
    for (name, array), shape in zip(head.items(), [(class_count, width), (class_count,)], strict=True):
        if array.shape != shape:
            raise InputError(
                f"Expected head_{name} to have shape {shape}, for {class_count} known classes in ascending "
                f"order of label and {width} features, got {array.shape}."
            )
        if not np.isfinite(array).all():
            raise InputError(f"head_{name} has NaN or infinite values.")
    return {name: np.ascontiguousarray(array, np.float32) for name, array in head.items()}


def _check_logits(head: dict[str, NDArray], features: NDArray, logits: NDArray, split: str) -> None:
    rows = slice(None, None, max(1, len(features) // CHECKED_ROW_COUNT))
    error = np.abs(features[rows] @ head["weight"].T + head["bias"] - logits[rows]).max()
    if error > MAX_LOGIT_ERROR * np.abs(logits[rows]).max():
        raise InputError(
            f"head_weight and head_bias do not map {split}_features to {split}_logits: they differ by up "
            f"to {error:.3g}. Store the last linear layer's inputs as features, and include its bias."
        )


def _parse_labels(arrays: dict[str, NDArray], split: str) -> NDArray[np.int64]:
    key = f"{split}_labels"
    array = arrays[key]
    if array.ndim != 1:
        raise InputError(f"{key} must contain one label for each sample, shape (N,), not {array.shape}.")
    with np.errstate(invalid="ignore"):
        labels = array.astype(np.int64)
    if (rows := np.flatnonzero((labels != array) | (labels < UNKNOWN))).size:
        raise InputError(
            f"{key} has {array[rows[0]]} in row {rows[0]}, but labels are integers. {_LABEL_RULE}"
        )
    if split != "test" and (rows := np.flatnonzero(labels == UNKNOWN)).size:
        raise InputError(
            f"{key} marks unknowns (-2) in row {format_list(rows, 5)}. Unknown classes belong in the test "
            "split only; label samples -1 (negative) if training and validation may see them."
        )
    if not (labels >= 0).any():
        raise InputError(f"{key} has no sample of a known class. {_LABEL_RULE}")
    return labels


def _find_known_labels(labels: dict[str, NDArray[np.int64]]) -> NDArray[np.int64]:
    known, *later = (np.unique(labels[split][labels[split] >= 0]) for split in SPLITS)
    if len(known) < 2:
        raise InputError(f"train_labels has only one known class, {known[0]}; at least two are needed.")
    for split, present in zip(SPLITS[1:], later, strict=True):
        if (untrained := np.setdiff1d(present, known)).size:
            raise InputError(
                f"{split}_labels has known classes that train_labels lacks: {format_list(untrained)}. "
                f"{_LABEL_RULE}"
            )
        if split == "test" and (untested := np.setdiff1d(known, present)).size:
            log.warning(f"These known classes have no test sample: {format_list(untested)}.")
    return known


def _parse_matrices(arrays: dict[str, NDArray], kind: str) -> dict[str, NDArray[np.floating]]:
    """Return each split's features or logits: finite, of equal width, and with one row per label."""
    matrices = {split: _parse_matrix(arrays, split, kind) for split in SPLITS}
    if len({matrix.shape[1] for matrix in matrices.values()}) > 1:
        widths = format_list(f"{split}_{kind} has {matrix.shape[1]}" for split, matrix in matrices.items())
        raise InputError(f"The {kind} differ in their number of columns: {widths}.")
    return matrices


def _parse_matrix(arrays: dict[str, NDArray], split: str, kind: str) -> NDArray[np.floating]:
    key = f"{split}_{kind}"
    array, sample_count = arrays[key], len(arrays[f"{split}_labels"])
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{key} must contain one vector for each sample, shape (N, D), not {array.shape}.")
    if len(array) != sample_count:
        raise InputError(f"{key} has {len(array):,} rows, but {split}_labels has {sample_count:,}.")
    is_double = array.dtype.kind == "f" and array.itemsize >= 8
    matrix: NDArray = np.ascontiguousarray(array, dtype=np.float64 if is_double else np.float32)
    if (rows := np.flatnonzero(~np.isfinite(matrix).all(axis=1))).size:
        raise InputError(f"{key} has NaN or infinite values in row {format_list(rows, 5)}.")
    if kind == "features" and (rows := np.flatnonzero(~matrix.any(axis=1))).size:
        # After a ReLU, a few samples may have no active feature. A buffer that was not filled has more.
        finding = (
            f"{key} has {rows.size:,} of {sample_count:,} rows that are all zero: row {format_list(rows, 5)}."
        )
        if rows.size > max(1, MAX_ZERO_SHARE * sample_count) and matrix.shape[1] >= MIN_WIDTH_WITHOUT_ZEROS:
            raise InputError(f"{finding} Check that the array was filled, or remove these rows.")
        log.warning(f"{finding} They have no direction, so cosine distances to them are all 1.")
    return matrix
