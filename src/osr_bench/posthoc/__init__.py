"""Scorers that turn a trained network's features and logits into open-set decisions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from osr_bench.posthoc.activation_shaping import ASH, SCALE, ReAct
from osr_bench.posthoc.costarr import COSTARR
from osr_bench.posthoc.evm import EVM
from osr_bench.posthoc.gen import GEN
from osr_bench.posthoc.ghost import GHOST
from osr_bench.posthoc.head_geometry import FDBD, NCI
from osr_bench.posthoc.kernel_ridge import KernelRidge
from osr_bench.posthoc.knn import KNN
from osr_bench.posthoc.logit_scores import EnergyScore, Entropy, MaxLogit, ProbabilityTimesMagnitude
from osr_bench.posthoc.mahalanobis import Mahalanobis, MahalanobisPlusPlus, RelativeMahalanobis
from osr_bench.posthoc.nnguide import NNGuide
from osr_bench.posthoc.ood import OOD
from osr_bench.posthoc.openmax import OpenMax
from osr_bench.posthoc.postmax import PostMax
from osr_bench.posthoc.samples import Head
from osr_bench.posthoc.scorer import Grid, Prediction, Scorer
from osr_bench.posthoc.softmax import MaxSoftmax
from osr_bench.posthoc.vim import ViM

if TYPE_CHECKING:
    from osr_bench.posthoc.estimator import OpenSetClassifier, score_auoscr

__all__ = [
    "ASH",
    "COSTARR",
    "EVM",
    "FDBD",
    "GEN",
    "GHOST",
    "KNN",
    "NCI",
    "OOD",
    "SCALE",
    "EnergyScore",
    "Entropy",
    "Grid",
    "Head",
    "KernelRidge",
    "Mahalanobis",
    "MahalanobisPlusPlus",
    "MaxLogit",
    "MaxSoftmax",
    "NNGuide",
    "OpenMax",
    "OpenSetClassifier",
    "PostMax",
    "Prediction",
    "ProbabilityTimesMagnitude",
    "ReAct",
    "RelativeMahalanobis",
    "Scorer",
    "ViM",
    "score_auoscr",
]


def __getattr__(name: str) -> Any:
    # scikit-learn is slow to import, and only the estimator needs it.
    if name in __all__:
        return getattr(import_module(f"{__name__}.estimator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
