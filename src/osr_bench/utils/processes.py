"""Worker processes that end with their parent, for work that the GIL would serialize."""

import math
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")
R = TypeVar("R")

# Below this, starting the processes takes longer than they save.
MIN_FILES_FOR_PROCESSES = 2000
FILES_PER_TASK = 16


def exit_with_parent(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent exits or is killed."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ignore_requeue_signal()
    threading.Thread(target=watch_parent, daemon=True).start()


def ignore_requeue_signal(_worker_id: int = 0) -> None:
    """SLURM may send submitit's SIGUSR2 to all of a job's processes, and only the main one may requeue it."""
    if hasattr(signal, "SIGUSR2"):  # Not on Windows.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)


def get_core_count() -> int:
    """Return the cores that this process may use, given its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


class FilePool:
    """A worker for each core: processes if `file_count` amortizes their startup, else threads."""

    def __init__(self, file_count: int) -> None:
        self._executor = _create_executor(get_core_count(), file_count)
        self._futures: WeakSet[Future] = WeakSet()
        self._lock, self._closed = threading.Lock(), False

    def map(
        self, function: Callable[[T], R], items: Iterable[T], max_pending: float = math.inf
    ) -> Iterator[R]:
        """Yield the results in order. At most `max_pending` wait in memory. Any thread may call this."""
        pending: deque[Future[R]] = deque()
        for item in items:
            with self._lock:
                if self._closed:
                    raise CancelledError
                pending.append(self._executor.submit(function, item))
                self._futures.add(pending[-1])
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        """Cancel the tasks that have not started, and wait for the others. loky has no `cancel_futures`."""
        with self._lock:
            self._closed = True
            for future in list(self._futures):
                future.cancel()
        self._executor.shutdown()


def _create_executor(core_count: int, file_count: int) -> Executor:
    # A daemonic process, such as a worker of multiprocessing.Pool, may not start processes.
    if core_count == 1 or file_count < MIN_FILES_FOR_PROCESSES or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(core_count)
    # Unlike multiprocessing, loky neither forks a process with threads nor imports the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        core_count, initializer=exit_with_parent, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
