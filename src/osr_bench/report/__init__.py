"""Tables, figures and statistics from job directories. docs/reports.md is the manual."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

__all__ = ["Report", "chosen_settings", "create_report"]

_LOCATIONS = {"Report": "api", "chosen_settings": "selection", "create_report": "api"}

if TYPE_CHECKING:
    from osr_bench.report.api import Report, create_report
    from osr_bench.report.selection import chosen_settings
else:

    def __getattr__(name: str) -> Any:
        """Import on first use, because `load_results` needs no torch."""
        if name not in _LOCATIONS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return resolve_name(f"{__name__}.{_LOCATIONS[name]}:{name}")
