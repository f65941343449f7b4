"""Scorers that modify the feature f before the head (W, b): `score = log(sum(exp(W f' + b)))`.

ASH and SCALE use s1, the sum of `|f|`, and s2, the sum of its k largest values, where
`k = D - round(D percentile / 100)`. Their papers assume f >= 0, and have no absolute value. Without it, s2
can be 0 or s1 negative.
"""

from dataclasses import dataclass

from torch import Tensor

from osr_bench.config.hyperparameters import ASHSettings, ASHVariant, ReActSettings, SCALESettings
from osr_bench.posthoc.class_moments import MIN_DENOMINATOR
from osr_bench.posthoc.kernels import select_largest
from osr_bench.posthoc.logit_scores import score_top_class
from osr_bench.posthoc.quantile import compute_feature_quantile
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer

CIFAR_PERCENTILE, IMAGENET_PERCENTILE = 95, 90
MAX_CIFAR_CLASS_COUNT, MIN_CIFAR_FEATURE_DIM = 100, 256


@dataclass(eq=False)
class ReAct(Scorer):
    """The energy score of `f' = min(f, c)`, where c is a percentile of all known training activations.

    Sun, Guo and Li, "ReAct: Out-of-distribution Detection With Rectified Activations", NeurIPS 2021.

    Args:
        percentile: Above 1 and at most 100.

    Raises:
        InputError: If `percentile` is invalid.

    Examples:
        >>> import torch
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[2.0, 0], [0, 2]])
        >>> scorer = ReAct().fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(9 * features, logits=9 * features).score.round(decimals=3).tolist()
        [2.127, 2.127]
    """

    percentile: float = 90

    score_name = "negative energy"
    settings_schema = ReActSettings
    needs_head = True

    def learn(self, train: TrainingSet) -> None:
        """Compute the limit c."""
        self.weight_, self.bias_ = train.weight, train.bias
        self.limit_ = compute_feature_quantile(train, self.percentile / 100)

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest original logit, and the score."""
        return score_top_class(queries, self._compute_energy)

    def _compute_energy(self, features: Tensor, *_: Tensor) -> Tensor:
        return (features.clamp(max=self.limit_) @ self.weight_.T + self.bias_).logsumexp(dim=1)


@dataclass(eq=False)
class ASH(Scorer):
    """The energy score of the k entries of f with the largest magnitude; the others become 0.

    Entries that tie for the last of the k ranks share the remaining ranks equally.

    Djurisic et al., "Extremely Simple Activation Shaping for Out-of-Distribution Detection", ICLR 2023.

    Args:
        percentile: The percentage of entries that become 0, above 1 and at most 99. None is the paper's 95
            for CIFAR with at most 100 classes and at least 256 features, and else its 90 for ImageNet.
        variant: "s" multiplies the kept entries by exp(s1 / s2), "b" sets their magnitude to s1 / k, and
            "p" leaves them unchanged.

    Raises:
        InputError: If a setting is invalid.

    Examples:
        >>> import torch
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[3.0, 1], [0, 2]])
        >>> scorer = ASH(50, "b").fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(features, logits=features).score.round(decimals=3).tolist()
        [4.018, 2.127]
    """

    percentile: float | None = None
    variant: ASHVariant = "s"

    score_name = "negative energy"
    settings_schema = ASHSettings
    needs_head = True

    def learn(self, train: TrainingSet) -> None:
        """Store the head and k."""
        class_count, width = train.weight.shape
        is_like_cifar = class_count <= MAX_CIFAR_CLASS_COUNT and width >= MIN_CIFAR_FEATURE_DIM
        percentile = self.percentile or (CIFAR_PERCENTILE if is_like_cifar else IMAGENET_PERCENTILE)
        self.weight_, self.bias_, self.k_ = train.weight, train.bias, _count_kept_entries(width, percentile)

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest original logit, and the score."""
        return score_top_class(queries, self._compute_energy)

    def _compute_energy(self, features: Tensor, *_: Tensor) -> Tensor:
        magnitudes = features.abs()
        largest, total = select_largest(magnitudes, self.k_), magnitudes.sum(dim=1, keepdim=True)
        cutoff = largest[:, -1:]
        factor = _compute_scale(total, largest) if self.variant == "s" else 1
        # -1 below the cutoff, 0 at it and 1 above it. On a CPU, arithmetic is faster than masks.
        side = magnitudes.sub_(cutoff).sign_()
        is_tied = 1 - side.abs()
        tied_weight = (largest == cutoff).sum(dim=1, keepdim=True) / is_tied.sum(dim=1, keepdim=True)
        weights = side.clamp_(min=0).add_(is_tied.mul_(tied_weight))
        if self.variant == "b":
            features, factor = features.sign(), total / self.k_
        return (weights.mul_(features) @ self.weight_.T * factor + self.bias_).logsumexp(dim=1)


@dataclass(eq=False)
class SCALE(Scorer):
    """The energy score of `f' = f exp(s1 / s2)`.

    Xu et al., "Scaling for Training Time and Post-hoc Out-of-distribution Detection Enhancement", ICLR 2024.

    Args:
        percentile: The percentage of entries that s2 excludes, above 1 and at most 99.

    Raises:
        InputError: If `percentile` is invalid.

    Examples:
        >>> import torch
        >>> from osr_bench.posthoc import Head
        >>> features = torch.tensor([[3.0, 1], [0, 2]])
        >>> scorer = SCALE(50).fit(features, torch.tensor([0, 1]), features, Head(torch.eye(2)))
        >>> scorer.predict(features, logits=features).score.round(decimals=3).tolist()
        [11.382, 5.441]
    """

    percentile: float = 85

    score_name = "negative energy"
    settings_schema = SCALESettings
    needs_head = True

    def learn(self, train: TrainingSet) -> None:
        """Store the head's bias and k."""
        self.bias_, self.k_ = train.bias, _count_kept_entries(train.features.shape[1], self.percentile)

    def score(self, queries: Samples) -> Prediction:
        """Return the class with the largest original logit, and the score."""
        return score_top_class(queries, self._compute_energy)

    def _compute_energy(self, features: Tensor, logits: Tensor, _: Tensor) -> Tensor:
        magnitudes = features.abs()
        scale = _compute_scale(magnitudes.sum(dim=1, keepdim=True), select_largest(magnitudes, self.k_))
        # The head is linear, so W f is the logits less the bias.
        return ((logits - self.bias_) * scale + self.bias_).logsumexp(dim=1)


def _count_kept_entries(width: int, percentile: float) -> int:
    return max(1, width - round(width * percentile / 100))


def _compute_scale(total: Tensor, largest: Tensor) -> Tensor:
    """Return exp(s1 / s2), of shape (N, 1). It is finite, since s1 / s2 <= D / k <= 150."""
    return (total / largest.sum(dim=1, keepdim=True).clamp(min=MIN_DENOMINATOR)).exp()
