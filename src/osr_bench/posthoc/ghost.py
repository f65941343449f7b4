"""GHOST: `score = z_m / sum_d(|f_d - mu_md| / sigma_md)`.

f is the feature, z_m the largest logit, and mu_m and sigma_m are the mean and standard deviation of the
correctly classified training samples of class m.

Rabinowitz et al., "GHOST: Gaussian Hypothesis Open-Set Technique", AAAI 2025.
"""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from osr_bench.errors import format_list
from osr_bench.posthoc.class_moments import MIN_DENOMINATOR, compute_class_moments
from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer

log = logging.getLogger(__name__)


@dataclass(eq=False)
class GHOST(Scorer):
    """The largest logit divided by the sum of the feature's absolute z-scores in the predicted class.

    A dimension that is constant in a class is skipped. A class with no other dimension, such as one with
    fewer than two correctly classified training samples, gives its queries the score -inf.

    Examples:
        >>> features = torch.tensor([[1.0, 0], [2, 0], [3, 0], [0, 1], [0, 3]])
        >>> scorer = GHOST().fit(features, torch.tensor([0, 0, 0, 1, 1]), logits=features)
        >>> queries = torch.tensor([[4.0, 0]])
        >>> scorer.predict(queries, logits=queries).score.tolist()
        [2.0]
    """

    score_name = "logit over z-scores"

    def learn(self, train: TrainingSet) -> None:
        """Compute each class's mean and inverse standard deviation."""
        _, _, self.means_, deviations = compute_class_moments(train)
        self.scales_ = torch.where(deviations > 0, 1 / deviations, 0)
        self.modelled_ = self.scales_.any(dim=1)
        if not self.modelled_.all():
            log.warning(
                "GHOST scores -inf in the classes with fewer than two distinct, "
                "correctly classified training samples: "
                f"{format_list(train.classes[~self.modelled_].tolist())}."
            )

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(queries, self._compute_ratio)

    def _compute_ratio(self, features: Tensor, logits: Tensor, label: Tensor) -> Tensor:
        z_scores = torch.linalg.vecdot((features - self.means_[label]).abs_(), self.scales_[label])
        return torch.where(
            self.modelled_[label], logits.amax(dim=1) / z_scores.clamp(min=MIN_DENOMINATOR), -math.inf
        )
