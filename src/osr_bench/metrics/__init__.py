"""The open-set classification rate (OSCR) curve, and the metrics and thresholds derived from it."""

from importlib import import_module
from typing import TYPE_CHECKING

from osr_bench.metrics.conformal import compute_conformal_threshold
from osr_bench.metrics.curve import THESIS_FPRS, Curve, oscr_curve
from osr_bench.metrics.operating_point import (
    best_accuracy_threshold,
    figures_at_threshold,
    threshold_at_fpr,
    threshold_at_tpr,
)

if TYPE_CHECKING:
    from osr_bench.metrics.oscr import OSCR
    from osr_bench.metrics.scalars import AUOSCR, AUROC, CCRAtFPR, ClosedSetAccuracy, FPRAtTPR

__all__ = [
    "AUOSCR",
    "AUROC",
    "OSCR",
    "THESIS_FPRS",
    "CCRAtFPR",
    "ClosedSetAccuracy",
    "Curve",
    "FPRAtTPR",
    "best_accuracy_threshold",
    "compute_conformal_threshold",
    "figures_at_threshold",
    "oscr_curve",
    "threshold_at_fpr",
    "threshold_at_tpr",
]


def __getattr__(name: str) -> type:
    # torchmetrics takes seconds to import, and reports need only the curve.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{'oscr' if name == 'OSCR' else 'scalars'}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
