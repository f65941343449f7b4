"""Fits that replace pytorch-ood's: with a shrunk covariance, or without float64 copies of the features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from osr_bench.utils.blocks import get_block_row_count, list_slices


def estimate_scatter(features: Tensor, labels: Tensor, means: Tensor) -> Tensor:
    """Return N times Ledoit and Wolf's (2004) shrunk covariance of `features - means[labels]`.

    The shrinkage vanishes as N grows. Without it, the covariance is singular for N below the feature count.

    Args:
        features: Shape (N, D).
        labels: Shape (N,). Indices into `means`.
        means: Shape (C, D), float64.

    Returns:
        Shape (D, D), float64.
    """
    sample_count, width = features.shape
    covariance, fourth_moment = means.new_zeros(width, width), means.new_zeros(())
    for rows in _split_rows(features):
        residuals = features[rows].double() - means[labels[rows]]
        covariance += residuals.T @ residuals / sample_count
        fourth_moment += residuals.square().sum(dim=1).square().sum() / sample_count
    identity = torch.eye(width, dtype=torch.float64)
    target = covariance.trace() / width * identity
    variance = (fourth_moment - covariance.square().sum()) / sample_count
    shrinkage = (variance / (covariance - target).square().sum()).nan_to_num(1).clamp(0, 1)
    # pytorch-ood also uses the scatter rather than the covariance, and adds this ridge.
    return sample_count * torch.lerp(covariance, target, shrinkage) + 1e-6 * identity


def _compute_means(features: Tensor, labels: Tensor) -> Tensor:
    counts = labels.bincount()
    sums = torch.zeros(len(counts), features.shape[1], dtype=torch.float64)
    for rows in _split_rows(features):
        sums.index_add_(0, labels[rows], features[rows].double())
    return sums / counts[:, None]


def _split_rows(features: Tensor) -> list[slice]:
    return list_slices(len(features), 8 * get_block_row_count(features.shape[1], features.device))


def _fit_mahalanobis(detector: Any, features: Tensor, labels: Tensor) -> None:
    detector.mu = _compute_means(features, labels)
    detector.cov = estimate_scatter(features, labels, detector.mu)
    detector.precision = torch.linalg.inv(detector.cov)


def _fit_relative_mahalanobis(detector: Any, features: Tensor, labels: Tensor) -> None:
    """The background's scatter is the classes' plus that of their means, so both shrink alike."""
    _fit_mahalanobis(detector, features, labels)
    counts = labels.bincount().double()
    detector.background_mu = counts @ detector.mu / len(labels)
    offsets = detector.mu - detector.background_mu
    detector.background_cov = detector.cov + offsets.T * counts @ offsets
    detector.background_precision = torch.linalg.inv(detector.background_cov)


def _fit_react(detector: Any, features: Tensor, labels: Tensor) -> None:
    if detector.threshold is None:  # The library's fit would replace one that the user gave.
        position = detector.percentile * (features.numel() - 1)
        indices = [int(position), min(int(position) + 1, features.numel() - 1)]
        low, high = np.partition(features.numpy(), indices, axis=None)[indices].tolist()
        detector.threshold = low + (high - low) * (position - indices[0])


def _fit_vra(detector: Any, features: Tensor, labels: Tensor) -> None:
    quantiles = detector.lower_percentile, detector.upper_percentile
    columns = features.split(max(1, 8 * get_block_row_count(len(features), features.device)), dim=1)
    bounds = np.hstack([np.quantile(part.double().numpy(), quantiles, axis=0) for part in columns])
    detector._lower_threshold, detector._upper_threshold = torch.from_numpy(bounds).float()[:, :, None, None]


CUSTOM_FITS: dict[str, Callable[[Any, Tensor, Tensor], None]] = {
    "Mahalanobis": _fit_mahalanobis,
    "RMD": _fit_relative_mahalanobis,
    "ReAct": _fit_react,
    "VRA": _fit_vra,
}
