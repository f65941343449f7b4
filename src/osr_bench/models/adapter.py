"""The trainable layer between fixed embeddings and a head, with which every loss starts from one probe."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from osr_bench.models.heads import DistanceHead, ReciprocalHead
from osr_bench.models.probe import measure_embeddings

RIDGE_PENALTY = 0.1  # Relative to the mean variance of a dimension.


class Adapter(nn.Linear):
    """A square feature layer on centered embeddings of unit norm, so one learning rate suits every backbone.

    Args:
        width: D, the size of an embedding and of a feature vector.
    """

    center: Tensor
    norm: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, width)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("norm", torch.ones(()))

    def forward(self, embeddings: Tensor) -> Tensor:
        return super().forward((embeddings - self.center) / self.norm)

    @torch.no_grad()
    def start_from_probe(self, head: nn.Module, weight: Tensor, bias: Tensor, embeddings: Tensor) -> None:
        """Output standardized embeddings, and make `head` classify them as the probe does.

        A linear head gets the probe's logits exactly. A third-party head keeps its weights.

        Args:
            head: The layer after this one.
            weight: The probe's, shape (C, D).
            bias: The probe's, shape (C,).
            embeddings: The known training samples, shape (N, D).
        """
        gain = math.sqrt(self.in_features)
        self.center, self.norm = measure_embeddings(embeddings)
        self.weight.copy_(gain * torch.eye(self.in_features))
        self.bias.zero_()
        if isinstance(head, nn.Linear):
            padding = len(head.weight) - len(weight)  # A garbage class starts at the mean logit, which is 0.
            head.weight.copy_(F.pad(weight * self.norm / gain, (0, 0, 0, padding)))
            if head.bias is not None:
                head.bias.copy_(F.pad(bias + weight @ self.center, (0, padding)))
        elif isinstance(head, ReciprocalHead):  # Its logits are dominated by -f . q.
            head.points.copy_(-weight * self.norm / gain)
        elif isinstance(head, DistanceHead):
            self._align_class_means(head, embeddings, F.linear(embeddings, weight, bias).softmax(dim=1))

    def _align_class_means(self, head: DistanceHead, embeddings: Tensor, memberships: Tensor) -> None:
        """Give the head's means the directions of the classes', and move each class there by a ridge fit."""
        inputs, gain = (embeddings - self.center) / self.norm, math.sqrt(self.in_features)
        means = gain * memberships.T @ inputs / memberships.sum(dim=0).clamp(min=1e-12)[:, None]
        head.points.copy_(gain * F.normalize(means))
        shifts = (head.mean_norm or gain) * F.normalize(means) - means
        penalty = RIDGE_PENALTY * len(inputs) / self.in_features * torch.eye(self.in_features)
        self.weight.add_(torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ memberships @ shifts).T)
        self.bias.add_(memberships.mean(dim=0) @ shifts)
