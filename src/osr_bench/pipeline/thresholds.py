"""The threshold at which a result's open-set accuracy and F1 are computed. Test data never sets it."""

import math
from collections.abc import Mapping

import numpy as np

from osr_bench.config.schema import Config
from osr_bench.metrics import Curve, best_accuracy_threshold, figures_at_threshold, threshold_at_tpr
from osr_bench.storage.schemas import Threshold


class OperatingPoint:
    """The threshold of the first rule that applies: `threshold.*`, the approach's own, or best accuracy.

    Args:
        config: The job's config.
        validation: The curve of the val split.
    """

    def __init__(self, config: Config, validation: Curve) -> None:
        if config.threshold.probability:
            self.rule, self.value = "probability", config.threshold.probability
        elif config.threshold.tpr:
            self.rule, self.value = "tpr", threshold_at_tpr(validation, config.threshold.tpr)
        elif config.approach.threshold is not None:
            self.rule, self.value = "approach", config.approach.threshold
        else:
            self.rule, self.value = "accuracy", best_accuracy_threshold(validation)

    def compute_metrics(self, rows: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Return the thresholded metrics of a section's `rows`."""
        values = rows["probability" if self.rule == "probability" else "score"]
        return figures_at_threshold(rows["label"], values, rows["target"], self.value)

    def describe_threshold(self) -> Threshold | None:
        """Return None if there is no threshold, because accuracy needs validation negatives."""
        value = self.value if math.isfinite(self.value) else None
        return (
            None if math.isnan(self.value) else Threshold.model_validate({"rule": self.rule, "value": value})
        )
