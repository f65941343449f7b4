"""Log messages on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tqdm import tqdm

# At INFO, they log every request for pretrained weights.
VERBOSE_LIBRARIES = ("httpx", "httpx2", "huggingface_hub", "timm")


class ConsoleHandler(logging.Handler):
    """Prints each message above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(sys.stderr) if sys.stderr.isatty() else nullcontext():
            print(self.format(record), file=sys.stderr, flush=True)


@contextmanager
def log_to_console(force: bool = False) -> Iterator[None]:
    """Print INFO messages within the block. Unless `force`, do nothing if the root logger has a handler."""
    root = logging.getLogger()
    if root.handlers and not force:
        yield
        return
    levels = {root: logging.INFO} | {logging.getLogger(name): logging.WARNING for name in VERBOSE_LIBRARIES}
    previous_levels = {logger: logger.level for logger in levels}
    for logger, level in levels.items():
        logger.setLevel(level)
    root.addHandler(handler := ConsoleHandler())
    try:
        yield
    finally:
        root.removeHandler(handler)
        for logger, level in previous_levels.items():
            logger.setLevel(level)
