"""Escaping users' text for terminals and spreadsheets."""

import re
from typing import Any


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, without control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()


def escape_csv_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value
