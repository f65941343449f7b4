"""Kernel ridge regression on one-hot labels, whose outputs fall to 0 away from the training features."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from osr_bench.config.hyperparameters import KernelRidgeSettings
from osr_bench.posthoc.covariance import normalize_rows
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.blocks import list_slices

BLOCK_ROWS = 1024
MAX_EXACT_SAMPLES_PER_LANDMARK = 3
JITTER = 1e-6  # Equal landmarks would make the system singular.


@dataclass(eq=False)
class KernelRidge(Scorer):
    """The largest output of a regression with the kernel `exp(gamma * (cos(f, f') - 1))`, and its class.

    The regression minimizes the summed squared error plus `penalty` times its squared norm. With many
    samples, it has kernels only at landmarks (the Nyström method), so that its time is linear in their count.

    Args:
        gamma: Higher values narrow the kernel.
        penalty: Higher values smooth the outputs.
        landmark_count: The number of training samples that become landmarks, in proportion to each class's
            size. With at most three times as many samples, the exact regression is as fast, and is used.

    Raises:
        InputError: If a setting is invalid.

    Examples:
        >>> scorer = KernelRidge(gamma=3, penalty=0.25).fit(torch.eye(3)[:2], torch.tensor([0, 1]))
        >>> scorer.predict(torch.eye(3)).score.round(decimals=2).tolist()
        [0.8, 0.8, 0.04]
    """

    gamma: float = 2.5
    penalty: float = 0.1
    landmark_count: int = 4096

    score_name = "largest regression output"
    needs_logits = False
    settings_schema = KernelRidgeSettings

    def learn(self, train: TrainingSet) -> None:
        """Select the landmarks, and solve for their coefficients in float64."""
        known = (train.labels >= 0).nonzero()[:, 0]
        if len(known) > MAX_EXACT_SAMPLES_PER_LANDMARK * self.landmark_count:
            self._fit_on_landmarks(train, known[train.labels[known].argsort(stable=True)])
            return
        self.landmarks_ = normalize_rows(train.features[known])
        system = self._compute_kernel(self.landmarks_)
        system.diagonal().add_(self.penalty)
        targets = F.one_hot(train.labels[known], len(train.classes)).double()
        factor = torch.linalg.cholesky(system.T, out=system.T)  # In column-major order, it needs no copy.
        halfway = torch.linalg.solve_triangular(factor, targets, upper=False)
        self.coefficients_ = torch.linalg.solve_triangular(factor.T, halfway, upper=True).contiguous()

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest output, and that output."""
        blocks = list_slices(len(queries.features), BLOCK_ROWS)
        parts = [self.score_dense(queries.take(rows)) for rows in blocks]
        return Prediction(*map(torch.cat, zip(*parts, strict=True)))

    def score_dense(self, queries: Samples) -> Prediction:
        """Compute `score` in one block."""
        score, label = (self._compute_kernel(queries.features) @ self.coefficients_).max(dim=1)
        return Prediction(label, score)

    def _fit_on_landmarks(self, train: TrainingSet, sorted_rows: Tensor) -> None:
        count, class_count = self.landmark_count, len(train.classes)
        positions = torch.arange(count, device=sorted_rows.device) * len(sorted_rows) // count
        self.landmarks_ = normalize_rows(train.features[sorted_rows[positions]])
        system = self._compute_kernel(self.landmarks_)
        system.diagonal().add_(JITTER)
        system *= self.penalty
        targets = system.new_zeros(count, class_count)
        for rows in sorted_rows.split(BLOCK_ROWS):
            kernel = self._compute_kernel(train.features[rows])
            system.addmm_(kernel.T, kernel)
            targets.addmm_(kernel.T, F.one_hot(train.labels[rows], class_count).double())
        self.coefficients_ = torch.linalg.solve(system, targets).contiguous()

    def _compute_kernel(self, features: Tensor) -> Tensor:
        return (normalize_rows(features) @ self.landmarks_.T).sub_(1).mul_(self.gamma).exp_()
