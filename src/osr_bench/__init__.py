"""Open-set recognition: train a classifier, make it reject unseen classes, compare methods fairly."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["__version__", "load", "load_results", "run_jobs"]

_LOCATIONS = {"load": "deploy.classifier", "load_results": "api", "run_jobs": "api"}

if TYPE_CHECKING:
    from osr_bench.api import load_results, run_jobs
    from osr_bench.deploy.classifier import load
else:

    def __getattr__(name: str) -> Any:
        """Import on first use, because the command line's --help must not wait for torch."""
        if name not in _LOCATIONS:
            raise AttributeError(f"module 'osr_bench' has no attribute {name!r}")
        return resolve_name(f"osr_bench.{_LOCATIONS[name]}:{name}")
