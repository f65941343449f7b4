"""Per-class statistics of the correctly classified training samples."""

from typing import NamedTuple

import torch
from torch import Tensor

from osr_bench.errors import InputError
from osr_bench.posthoc.samples import TrainingSet

MIN_DENOMINATOR = 1e-100  # Replaces a zero denominator.


class ClassMoments(NamedTuple):
    """The result of `compute_class_moments`.

    Attributes:
        correct: Shape (M,). The indices of the correctly classified samples.
        counts: Shape (C,). Their number in each class.
        means: Shape (C, D), float64.
        deviations: Shape (C, D), float64. Sample standard deviations; 0 with fewer than two samples.
    """

    correct: Tensor
    counts: Tensor
    means: Tensor
    deviations: Tensor


def compute_class_moments(train: TrainingSet) -> ClassMoments:
    """Compute each class's feature moments over its correctly classified samples.

    Args:
        train: A training set with logits.

    Returns:
        The moments.

    Raises:
        InputError: If no sample is classified correctly.
    """
    correct = (train.logits.argmax(dim=1) == train.labels).nonzero()[:, 0]
    if not len(correct):
        raise InputError(
            "Expected `logits` to match `labels`, but they classify no training sample correctly."
        )
    labels, order = train.labels[correct].sort(stable=True)
    counts = labels.bincount(minlength=len(train.classes))
    means, squares = train.features.new_zeros(2, len(counts), train.features.shape[1], dtype=torch.float64)
    for label, members in enumerate(correct[order].split(counts.tolist())):
        if len(members):
            # Relative to one member, a constant dimension has a deviation of exactly 0.
            origin = train.features[members[0]].double()
            offsets = train.features.index_select(0, members).double().sub_(origin)
            shift = offsets.mean(dim=0)
            means[label], squares[label] = origin + shift, offsets.sub_(shift).square_().sum(dim=0)
    return ClassMoments(correct, counts, means, (squares / (counts[:, None] - 1).clamp(min=1)).sqrt())
