"""COSTARR: `score = min(u, 1) (1 + cos(g, M_m)) / 2`.

u is the largest logit z_m, rescaled so that the logits of the correctly classified training samples span
[0, 1]. g = concat(f, f * w_m) for the feature f and the head's weights w_m, and M_m is the mean g of the
correctly classified training samples of class m.

Rabinowitz et al., "COSTARR: Consolidated Open Set Technique with Attenuation for Robust Recognition", 2025.
"""

import logging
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
class COSTARR(Scorer):
    """The rescaled largest logit times the feature's similarity to the mean of the predicted class.

    The cosine is 0 for a zero feature, and in a class without correctly classified training samples. The
    paper scores 0 for all logits below the training range. Here they score their negative rescaled logit,
    which only breaks that tie.

    Examples:
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[4.0, 0], [0, 4]])
        >>> scorer = COSTARR().fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(features / 2, logits=features / 2).score.tolist()
        [0.5, 0.5]
    """

    score_name = "logit times similarity"
    needs_head = True

    def learn(self, train: TrainingSet) -> None:
        """Compute the range of the logits and each class's mean direction."""
        correct, counts, means, _ = compute_class_moments(train)
        if not counts.all():
            log.warning(
                "COSTARR uses only the logit in the classes without correctly classified "
                f"training samples: {format_list(train.classes[counts == 0].tolist())}."
            )
        self.lowest_ = float(train.logits.amin(dim=1)[correct].min())
        self.span_ = max(float(train.logits.amax(dim=1)[correct].max()) - self.lowest_, MIN_DENOMINATOR)
        # concat(f, f * w) . concat(g, g * w) is the sum of f g (1 + w^2), so nothing is concatenated.
        self.stretch_ = (1 + train.weight**2).sqrt()
        self.directions_ = torch.nn.functional.normalize(means * self.stretch_, eps=MIN_DENOMINATOR)

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest logit, and the score."""
        return score_top_class(queries, self._compute_product)

    def _compute_product(self, features: Tensor, logits: Tensor, label: Tensor) -> Tensor:
        weighted = features * self.stretch_[label]
        cosine = torch.linalg.vecdot(weighted, self.directions_[label]) / weighted.norm(dim=1).clamp(
            min=MIN_DENOMINATOR
        )
        rescaled = (logits.amax(dim=1) - self.lowest_) / self.span_
        return torch.where(rescaled < 0, rescaled, rescaled.clamp(max=1) * (1 + cosine) / 2)
