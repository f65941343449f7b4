"""PostMax: `score = max(z) / ||f||`, for the logits z and the feature f.

Cruz et al., "Operational Open-Set Recognition and PostMax Refinement", ECCV 2024.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.samples import Samples
from osr_bench.posthoc.scorer import Prediction, Scorer


@dataclass(eq=False)
class PostMax(Scorer):
    """The largest logit divided by the feature's norm. A zero feature scores -inf.

    The paper applies one generalized Pareto CDF to this ratio. That preserves the order but ties all samples
    outside its support, so it is omitted.

    Examples:
        >>> features, logits = torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])
        >>> round(PostMax().predict(features, logits).score.item(), 3)
        0.4
    """

    score_name = "logit over norm"
    needs_training_set = False

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""

        def compute_ratio(features: Tensor, logits: Tensor, _: Tensor) -> Tensor:
            norm = features.norm(dim=1)
            return torch.where(norm > 0, logits.amax(dim=1) / norm, -math.inf)

        return score_top_class(queries, compute_ratio)
