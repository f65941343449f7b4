"""How a process stops on a signal."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

CLEANUP_TIMEOUT = 30

_handled: set[int] = set()
_received: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextmanager
def handle_signals(numbers: Sequence[int] = (signal.SIGINT,), cleanup_timeout: int = 0) -> Iterator[None]:
    """End the block with `Interrupted` on a signal, even if a library turns that into another exception.

    Args:
        numbers: The signals to handle. An ignored one stays ignored. A nested block handles none.
        cleanup_timeout: The seconds after a signal at which the process is killed. 0 never kills it.
    """

    def raise_interrupted(number: int, _: object) -> None:
        if cleanup_timeout and not _received:
            _set_alarm(cleanup_timeout)  # In case the exception is swallowed.
        _received.append(number)
        raise Interrupted(number)

    if threading.current_thread() is not threading.main_thread() or _handled:
        yield
        return
    # None is a handler that C code has installed, which could not be restored.
    _handled.update(number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None))
    previous = {number: signal.signal(number, raise_interrupted) for number in _handled}
    try:
        yield
    finally:
        _handled.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)
        if _received:
            first = _received[0]
            _received.clear()
            if cleanup_timeout:
                _set_alarm(0)
            raise Interrupted(first)


def handle_termination() -> AbstractContextManager[None]:
    """For a process of osr_bench's own: handle SIGTERM too, and exit if cleaning up takes too long."""
    return handle_signals((signal.SIGINT, signal.SIGTERM), CLEANUP_TIMEOUT)


def _set_alarm(seconds: int) -> None:
    if hasattr(signal, "alarm"):  # Not on Windows.
        signal.alarm(seconds)


def raise_if_interrupted() -> None:
    """An interrupted import or data loader raises an ordinary error, which is not the job's."""
    if _received and threading.current_thread() is threading.main_thread():
        raise Interrupted(_received[0])
