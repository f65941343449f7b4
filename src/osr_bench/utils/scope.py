"""State that the jobs of one command share, and that a later command in this process must not see."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

_cleanups: set[Callable[[], object]] = set()
_lock = threading.RLock()


@contextmanager
def open_command_scope() -> Iterator[None]:
    """Run the block as one command. Other threads' commands wait, because this state is process-wide."""
    with _lock:
        try:
            yield
        finally:
            end_command()


def call_at_command_end(cleanup: Callable[[], object]) -> None:
    _cleanups.add(cleanup)


def end_command() -> None:
    """Run the cleanups, unless they belong to a command that another thread is running."""
    if _lock.acquire(blocking=False):
        try:
            while _cleanups:
                _cleanups.pop()()
        finally:
            _lock.release()


def set_default_variables(variables: Mapping[str, str]) -> None:
    """Set the environment variables that are unset, until the command ends."""
    names = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in names})
    call_at_command_end(lambda: [os.environ.pop(name, None) for name in names])
