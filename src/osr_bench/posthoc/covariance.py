"""Means and covariances of features, accumulated in float64 over blocks of rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from osr_bench.posthoc.class_moments import MIN_DENOMINATOR
from osr_bench.posthoc.samples import TrainingSet
from osr_bench.utils.blocks import get_block_row_count

# Relative to the largest eigenvalue. The rounding of float32 features gives eigenvalues of up to 1e-12.
MIN_EIGENVALUE = 1e-10
MIN_BLOCK_ROWS = 512  # Fewer rows make the product of a block with itself memory-bound.

Transform = Callable[[Tensor], Tensor]


class PooledCovariance(NamedTuple):
    """The result of `compute_pooled_covariance`, for the K classes that have training samples.

    Attributes:
        counts: Shape (K,), float64. The number of samples in each class.
        means: Shape (K, D), float64.
        covariance: Shape (D, D), float64. The within-class covariance, with the sample count as divisor.
        shrinkage: Ledoit and Wolf's (2004) estimate of the best weight of the scaled identity.
    """

    counts: Tensor
    means: Tensor
    covariance: Tensor
    shrinkage: float


def normalize_rows(values: Tensor) -> Tensor:
    """Return the rows of `values` in float64 with length 1. A zero row stays zero."""
    values = values.double()
    return values / values.norm(dim=1, keepdim=True).clamp(min=MIN_DENOMINATOR)


def list_known_blocks(train: TrainingSet) -> tuple[Tensor, ...]:
    """Return the indices of the known training samples, in blocks."""
    row_count = get_block_row_count(train.features.shape[1], train.features.device)
    return (train.labels >= 0).nonzero()[:, 0].split(max(MIN_BLOCK_ROWS, row_count))


def iterate_known_features(train: TrainingSet) -> Iterator[Tensor]:
    """Yield float64 copies of the known training features, in blocks."""
    return (train.features.index_select(0, rows).double() for rows in list_known_blocks(train))


def compute_known_mean(train: TrainingSet, transform: Transform = Tensor.double) -> Tensor:
    """Return the float64 mean over the known training features of `transform`, which maps rows to rows."""
    total = train.features.new_zeros((), dtype=torch.float64)
    for features in iterate_known_features(train):
        total = total + transform(features).sum(dim=0)
    return total / (train.labels >= 0).sum()


def compute_pooled_covariance(train: TrainingSet, transform: Transform) -> PooledCovariance:
    """Compute the class means and the within-class covariance of the known training features.

    Args:
        train: The training set.
        transform: Maps a block of features to float64 vectors of the same shape.

    Returns:
        The moments of the transformed features.
    """
    width, blocks = train.features.shape[1], list_known_blocks(train)
    counts = train.labels[train.labels >= 0].bincount().double()
    means, covariance = counts.new_zeros(len(counts), width), counts.new_zeros(width, width)
    for rows in blocks:
        # Unlike `index_add_`, this is deterministic on a GPU.
        means.index_put_((train.labels[rows],), transform(train.features[rows]), accumulate=True)
    means /= counts[:, None].clamp(min=1)
    sample_count, fourth_moment = counts.sum(), counts.new_zeros(())
    for rows in blocks:
        residuals = transform(train.features.index_select(0, rows)).sub_(means[train.labels[rows]])
        covariance.addmm_(residuals.T, residuals)
        fourth_moment += residuals.norm(dim=1).pow(4).sum()
    covariance /= sample_count
    variance = (fourth_moment / sample_count - covariance.square().sum()) / sample_count
    shrinkage = variance / (covariance - shrink_covariance(covariance, 1)).square().sum()
    return PooledCovariance(
        counts[counts > 0], means[counts > 0], covariance, float(shrinkage.nan_to_num(1).clamp(0, 1))
    )


def shrink_covariance(covariance: Tensor, shrinkage: float) -> Tensor:
    """Interpolate from `covariance`, at 0, to the multiple of the identity with its trace, at 1."""
    shrunk = (1 - shrinkage) * covariance
    shrunk.diagonal().add_(shrinkage * covariance.diagonal().mean())
    return shrunk


def compute_whitening(covariance: Tensor) -> Tensor:
    """Return A of shape (D, rank), such that `A @ A.T` is the pseudo-inverse of `covariance`."""
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
    is_kept = eigenvalues > MIN_EIGENVALUE * eigenvalues[-1]
    return eigenvectors[:, is_kept] * eigenvalues[is_kept].rsqrt()
