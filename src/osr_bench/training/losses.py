"""Terms that several losses share. Negatives have labels below 0."""

import torch
from torch import Tensor


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return 0 for an empty `mask`. Unlike indexing, this keeps shapes fixed and needs no synchronization."""
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def gather_target_values(values: Tensor, labels: Tensor) -> Tensor:
    """Return each row's entry for its label. The result is meaningless for negatives."""
    return values.gather(1, labels.clamp(min=0)[:, None])[:, 0]


def compute_log_likelihoods(log_p: Tensor, labels: Tensor, label_smoothing: float = 0) -> Tensor:
    """Return each row's negated cross-entropy with its smoothed label. It is meaningless for negatives."""
    values = gather_target_values(log_p, labels)
    return values.lerp(log_p.mean(dim=1), label_smoothing) if label_smoothing else values


def compute_known_cross_entropy(logits: Tensor, labels: Tensor, label_smoothing: float = 0) -> Tensor:
    """Return `F.cross_entropy` of the known samples, or 0 if there are none."""
    log_likelihoods = compute_log_likelihoods(logits.log_softmax(dim=1), labels, label_smoothing)
    return -compute_masked_mean(log_likelihoods, labels >= 0)
