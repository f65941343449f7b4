"""Results that a release has changed for some settings only. A revision above 0 enters the store keys."""

from collections.abc import Mapping
from typing import Any

from osr_bench.config.registry import Component


def get_scorer_revision(scorer: Component, settings: Mapping[str, Any]) -> dict[str, int]:
    """Return `{"revision": N}` for `scorer` with its `settings`, or nothing for 0."""
    # A built-in scorer is not imported, so that a job's settings need no torch.
    name, bases = (
        scorer.name,
        [] if scorer.is_built_in else [base.__name__ for base in scorer.load().__mro__[1:]],
    )
    changed = (
        "EVM" in bases  # A subclass's `learn` and `score` were ignored.
        or (name == "evm" and settings.get("distance") == "euclidean")  # Ties outside all supports.
        or (name == "ood" and settings.get("detector") in ("Mahalanobis", "RMD"))  # No shrinkage.
        or (name == "ood" and "threshold" in settings.get("arguments", {}))  # ReAct's was replaced.
    )
    return {"revision": 1} if changed else {}


def get_training_revision(module: Component | None, schedule: str) -> dict[str, int]:
    """Return `{"revision": N}` for a third-party `module` under `schedule`, or nothing for 0."""
    if module is None or module.is_built_in:
        return {}
    module_class = module.load()
    # Release 0.1.0 selected the highest value of any metric.
    if module_class.monitor in ("train/loss", "val/fpr_at_95_tpr"):
        return {"revision": 2}
    # It also let a cosine schedule overwrite the learning rates of a module's own optimizer.
    return {"revision": 1} if schedule == "cosine" and module_class.has_own_optimizer() else {}
