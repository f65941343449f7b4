"""Progress bars that are hidden for short tasks, and rarely update in log files."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def create_progress_bar(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    is_terminal = sys.stderr.isatty()
    return tqdm(
        items,
        desc=description,
        delay=1 if is_terminal else 15,
        mininterval=0.2 if is_terminal else 30,
        leave=not is_terminal,
        dynamic_ncols=True,
        bar_format=None if is_terminal else "{l_bar}{bar}{r_bar}\n",
        disable=os.environ.get("RANK", "0") != "0",
        **options,
    )
