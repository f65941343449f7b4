"""The inputs of a scorer, and their validation."""

from typing import NamedTuple

import torch
from torch import Tensor

from osr_bench.errors import InputError
from osr_bench.labels import UNKNOWN
from osr_bench.utils.tensors import Array, as_labels, as_tensor

HEAD_SAMPLE_COUNT = 256
HEAD_TOLERANCE = 5e-3  # Relative to the largest logit; allows for TF32 or float16 logits.


class Head(NamedTuple):
    """The network's last linear layer: `logits = features @ weight.T + bias`.

    Attributes:
        weight: Shape (C, D).
        bias: Shape (C,), or None for zeros.

    Examples:
        >>> layer = torch.nn.Linear(8, 3)
        >>> Head(layer.weight, layer.bias).weight.shape
        torch.Size([3, 8])
    """

    weight: Array
    bias: Array | None = None


class Samples(NamedTuple):
    """Finite float32 or float64 tensors on one device.

    Attributes:
        features: Shape (N, D).
        logits: Shape (N, C), or (N, 0) without logits.
    """

    features: Tensor
    logits: Tensor

    def take(self, rows: Tensor | slice) -> "Samples":
        """Return the samples at `rows`: indices, a mask or a slice."""
        return Samples(self.features[rows], self.logits[rows])


class TrainingSet(NamedTuple):
    """The validated arguments of `Scorer.fit`, on one device.

    Attributes:
        features: Shape (N, D).
        logits: Shape (N, C), or (N, 0) unless the scorer needs logits.
        labels: Shape (N,). Indices into `classes`, and -1 for negatives.
        classes: Shape (C,). The caller's known labels, sorted.
        weight: Shape (C, D), float64. Empty unless the scorer needs the head.
        bias: Shape (C,), float64. Empty unless the scorer needs the head.
    """

    features: Tensor
    logits: Tensor
    labels: Tensor
    classes: Tensor
    weight: Tensor
    bias: Tensor


def check_samples(features: Array, logits: Array | None, device: torch.device | None = None) -> Samples:
    """Validate and convert features and logits.

    Args:
        features: Shape (N, D).
        logits: Shape (N, C), or None.
        device: Defaults to the device of `features`.

    Returns:
        The samples, on `device`.

    Raises:
        InputError: If a shape is invalid, or a value is not finite.
    """
    features = _check_matrix("features", as_tensor(features, device))
    if logits is None:
        return Samples(features, features.new_empty(len(features), 0))
    logits = _check_matrix("logits", as_tensor(logits, features.device))
    if len(logits) != len(features):
        raise InputError(
            f"Expected `logits` to have {len(features)} rows, like `features`, got {len(logits)}."
        )
    return Samples(features, logits)


def check_training_set(
    features: Array, labels: Array, logits: Array | None, head: Head | None
) -> TrainingSet:
    """Validate and convert the arguments of `Scorer.fit`.

    Args:
        features: Shape (N, D).
        labels: Shape (N,). Integers >= 0 for knowns, and -1 for negatives.
        logits: Shape (N, C). Required if `needs_logits`.
        head: The network's last linear layer. Required if `needs_head`.

    Returns:
        The training set, on the device of `features`.

    Raises:
        InputError: If a shape or value is invalid, or `head` does not reproduce `logits`.
    """
    features, logits = check_samples(features, logits)
    labels = as_labels(labels, "Labels", features.device)
    if labels.shape != features.shape[:1]:
        raise InputError(
            f"Expected one label for each of the {len(features)} rows of `features`, "
            f"got shape {(*labels.shape,)}."
        )
    if (labels <= UNKNOWN).any():
        raise InputError(
            "Expected `labels` to be known classes (>= 0) or negatives (-1), never unknowns, "
            f"got {labels.min()}."
        )
    classes = labels[labels >= 0].unique()
    if len(classes) < 2:
        raise InputError(f"Expected `labels` to contain at least two known classes, got {len(classes)}.")
    if (width := logits.shape[1]) not in (0, len(classes)):
        if classes[-1] >= width:
            raise InputError(
                f"Expected `logits` to have {len(classes)} columns (one for each class) or more than "
                f"{classes[-1]} (the largest label), got {width}."
            )
        classes = torch.arange(width, device=labels.device)
    indices = torch.searchsorted(classes, labels.contiguous())
    layer = [features.new_empty(0)] * 2 if head is None else _check_head(head, Samples(features, logits))
    return TrainingSet(features, logits, torch.where(labels < 0, labels, indices), classes, *layer)


def _check_head(head: Head, train: Samples) -> tuple[Tensor, Tensor]:
    device, width, logit_count = train.features.device, train.features.shape[1], train.logits.shape[1]
    weight = as_tensor(head.weight, device).to(torch.float64, copy=True)
    bias = (
        weight.new_zeros(logit_count)
        if head.bias is None
        else as_tensor(head.bias, device).to(weight, copy=True)
    )
    if weight.shape != (logit_count, width) or bias.shape != (logit_count,):
        raise InputError(
            f"Expected `head` to have a weight of shape {(logit_count, width)} and a bias of shape "
            f"{(logit_count,)}, got {(*weight.shape,)} and {(*bias.shape,)}."
        )
    features, logits = train.take(slice(None, None, max(1, len(train.features) // HEAD_SAMPLE_COUNT)))
    error = (features.double() @ weight.T + bias - logits).abs().max()
    if not error <= HEAD_TOLERANCE * logits.abs().max():
        raise InputError(
            f"Expected `head` to map `features` to `logits`, got an error of up to {error:.3g}. "
            "Pass the last linear layer, with its bias, of the network that computed both."
        )
    return weight, bias


def _check_matrix(name: str, values: Tensor) -> Tensor:
    if values.ndim != 2 or values.shape[1] == 0:
        raise InputError(
            f"Expected `{name}` to be a matrix with one row for each sample, got shape {(*values.shape,)}."
        )
    if values.dtype != torch.float64:
        values = values.float()
    # A sum is finite only if its terms are, and needs no temporary copy.
    invalid_rows = (~values.sum(dim=1).isfinite()).nonzero()[:, 0]
    if len(invalid_rows):
        raise InputError(
            f"Expected `{name}` to be finite, got NaN or infinity in {len(invalid_rows)} rows, "
            f"first in row {invalid_rows[0]}."
        )
    return values
