"""Paths as users give them."""

import os
from pathlib import Path


def expand_path(text: str) -> Path:
    """Return `text` as a path, with a leading ~ expanded."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on a typo like ~data/)
