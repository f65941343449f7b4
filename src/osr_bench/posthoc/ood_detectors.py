"""The requirements of each detector of pytorch-ood 0.4 on stored features, or why it is unsupported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch


@dataclass(frozen=True)
class DetectorRequirements:
    """How to call a detector.

    Attributes:
        reads: The input, as named in the library's `fit_logits` and `predict_logits`.
        dtype: float32 if the detector casts to it, or is no more accurate in float64.
        head: Whether it needs the network's last linear layer.
        every_class: Whether every class must have training samples.
        non_negative: Whether its paper assumes features from a ReLU.
        defaults: Constructor arguments that replace the library's defaults.
    """

    reads: Literal["logits", "features", "feature_maps"]
    dtype: torch.dtype = torch.float64
    head: bool = False
    every_class: bool = False
    non_negative: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)


# Pooled features are feature maps of one pixel.
_ACTIVATION_SHAPING = DetectorRequirements("feature_maps", head=True, non_negative=True)
_FLOAT32_WITH_HEAD = DetectorRequirements("features", torch.float32, head=True)

SUPPORTED_DETECTORS = {
    "ASH": _ACTIVATION_SHAPING,
    "DICE": DetectorRequirements(
        "features", torch.float32, head=True, non_negative=True, defaults={"p": 0.7}
    ),
    "EnergyBased": DetectorRequirements("logits"),
    "Entropy": DetectorRequirements("logits"),
    "fDBD": _FLOAT32_WITH_HEAD,
    "GEN": DetectorRequirements("logits", defaults={"M": 100}),
    "GMM": DetectorRequirements("features"),
    "KLMatching": DetectorRequirements("logits"),
    "KNN": DetectorRequirements("features", torch.float32),
    "LTS": DetectorRequirements("features", head=True, non_negative=True),
    "Mahalanobis": DetectorRequirements("features", every_class=True),
    "MaxLogit": DetectorRequirements("logits"),
    "MaxSoftmax": DetectorRequirements("logits"),
    "NCI": _FLOAT32_WITH_HEAD,
    "NNGuide": _FLOAT32_WITH_HEAD,
    "OpenMax": DetectorRequirements("logits"),
    "PNML": _FLOAT32_WITH_HEAD,
    "ReAct": _ACTIVATION_SHAPING,
    "RMD": DetectorRequirements("features", every_class=True),
    "SCALE": DetectorRequirements(
        "feature_maps", head=True, non_negative=True, defaults={"percentile": 0.85}
    ),
    "SHE": DetectorRequirements("features", head=True, every_class=True),
    "TemperatureScaling": DetectorRequirements("logits"),
    "ViM": _FLOAT32_WITH_HEAD,
    "VRA": _ACTIVATION_SHAPING,
}

# Each completes "it needs ...".
UNSUPPORTED_DETECTORS = {
    **dict.fromkeys(
        ["GradNorm", "GradUncertainty", "MahalanobisODIN", "NACUE", "ODIN"], "gradients through the network"
    ),
    **dict.fromkeys(["Gram", "MultiMahalanobis"], "the outputs of several layers"),
    "MCD": "repeated passes through a network with dropout",
    "MCM": "the class names' embeddings from a vision-language model",
    "RankFeat": "feature maps from before the pooling",
    "WeightedEBO": "class weights that are learned by training with the VOS loss",
}
