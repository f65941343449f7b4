"""The metrics that can select an epoch."""

from collections.abc import Mapping
from typing import NamedTuple

from osr_bench.metrics.curve import THESIS_FPRS


class MonitoredMetric(NamedTuple):
    """How a metric of the history selects an epoch.

    Attributes:
        lower_is_better: Whether its lowest value selects the epoch, instead of its highest.
        needs_negatives: Whether it is undefined without negatives in the validation split.
    """

    lower_is_better: bool = False
    needs_negatives: bool = True


BUILT_IN_METRICS: Mapping[str, MonitoredMetric] = {
    "epoch": MonitoredMetric(needs_negatives=False),  # Selects the last epoch.
    "train/loss": MonitoredMetric(lower_is_better=True, needs_negatives=False),
    "val/accuracy": MonitoredMetric(needs_negatives=False),
    "val/auroc": MonitoredMetric(),
    "val/auoscr": MonitoredMetric(),
    "val/confidence": MonitoredMetric(),
    "val/fpr_at_95_tpr": MonitoredMetric(lower_is_better=True),
    "val/fnr_at_95_tnr": MonitoredMetric(lower_is_better=True),
    "val/aupr_in": MonitoredMetric(),
    "val/aupr_out": MonitoredMetric(),
    **{f"val/ccr_at_fpr/{fpr}": MonitoredMetric() for fpr in THESIS_FPRS},
}
