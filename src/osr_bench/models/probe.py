"""Multinomial logistic regression, which minimizes the summed cross-entropy plus |W|^2 / (2 C)."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from osr_bench.posthoc.kernels import enforce_full_precision

# Values of C for centered embeddings with a mean squared norm of 1.
INVERSE_PENALTIES = tuple(4.0**power for power in range(9))
MAX_ITERATIONS, LOSS_TOLERANCE = 200, 1e-6
BLOCK_ROWS = 8192


class Probe(NamedTuple):
    """`logits = embeddings @ weight.T + bias`, and the C that it was fitted with."""

    weight: Tensor
    bias: Tensor
    inverse_penalty: float


def fit_probe(
    train: Tensor, train_labels: Tensor, val: Tensor, val_labels: Tensor, class_count: int
) -> Probe:
    """Return the probe whose penalty gives the lowest cross-entropy on the validation samples.

    Args:
        train: Shape (N, D), float32.
        train_labels: Shape (N,), from 0 to `class_count - 1`.
        val: Shape (M, D), on the same device.
        val_labels: Shape (M,).
        class_count: The number of outputs.

    Examples:
        >>> embeddings, labels = torch.tensor([[0.0], [1.0], [4.0], [5.0]]), torch.tensor([0, 0, 1, 1])
        >>> probe = fit_probe(embeddings, labels, embeddings, labels, 2)
        >>> F.linear(embeddings, probe.weight, probe.bias).argmax(dim=1).tolist()
        [0, 0, 1, 1]
    """
    best, best_loss = None, math.inf
    with enforce_full_precision(train.device):
        for probe in fit_probe_path(train, train_labels, class_count, INVERSE_PENALTIES):
            loss = float(F.cross_entropy(F.linear(val, probe.weight, probe.bias), val_labels))
            if best is not None and loss >= best_loss:
                break
            best, best_loss = probe, loss
    assert best is not None
    return best


def fit_probe_path(
    embeddings: Tensor, labels: Tensor, class_count: int, inverse_penalties: Iterable[float]
) -> Iterator[Probe]:
    """Yield the solution for each C, which applies to the embeddings after centering and scaling.

    Each solution starts L-BFGS for the next. In the covariance's eigenbasis, a diagonal scaling
    preconditions it.
    """
    center, norm = measure_embeddings(embeddings)
    blocks = [(block - center) / norm for block in embeddings.split(BLOCK_ROWS)]
    covariance = sum((block.T @ block).double() for block in blocks) / len(embeddings)
    variances, basis = (part.float() for part in torch.linalg.eigh(covariance))
    for index, block in enumerate(blocks):
        blocks[index] = F.pad(block @ basis, (0, 1), value=1)  # The last column is the bias's.
    variances = F.pad(variances.clamp(min=0), (0, 1), value=1)
    weight = embeddings.new_zeros(class_count, len(variances))
    for inverse_penalty in inverse_penalties:
        penalties = torch.full_like(variances, 1 / (inverse_penalty * len(embeddings)))
        penalties[-1] = 0
        weight = _minimize_loss(weight, blocks, labels, variances, penalties)
        own_weight = weight[:, :-1] @ basis.T / norm
        yield Probe(own_weight, weight[:, -1] - own_weight @ center, inverse_penalty)


def _minimize_loss(
    start: Tensor, blocks: list[Tensor], labels: Tensor, variances: Tensor, penalties: Tensor
) -> Tensor:
    probabilities = F.linear(blocks[0][:: 1 + len(blocks[0]) // 1024], start).softmax(dim=1)
    curvature = (probabilities * (1 - probabilities)).mean().clamp(min=1e-6)
    scales = (curvature * variances + penalties).rsqrt()
    parameter = (start / scales).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [parameter],
        max_iter=MAX_ITERATIONS,
        tolerance_change=LOSS_TOLERANCE,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def compute_loss() -> Tensor:
        weight = parameter.detach() * scales
        loss, gradient = (penalties * weight.square()).sum().double() / 2, penalties * weight
        for block, block_labels in zip(blocks, labels[:, None].split(BLOCK_ROWS), strict=True):
            log_p = F.linear(block, weight).log_softmax(dim=1)
            targets = log_p.gather(1, block_labels)
            loss -= targets.sum(dtype=torch.float64) / len(labels)
            # The floor avoids subnormal numbers, which slow a CPU's products down.
            residuals = log_p.clamp_(min=-30).exp_().scatter_(1, block_labels, targets.expm1())
            gradient.addmm_(residuals.T, block, alpha=1 / len(labels))
        parameter.grad = gradient * scales
        return loss

    optimizer.step(compute_loss)
    return parameter.detach() * scales


def measure_embeddings(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean, and the root mean square distance from it."""
    variances, center = torch.var_mean(embeddings, dim=0, correction=0)
    norm = variances.sum().sqrt()
    return center, torch.where(norm > 0, norm, 1)
