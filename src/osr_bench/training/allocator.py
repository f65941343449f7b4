"""Keep the memory that one training step frees for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
# glibc's values in a process that has freed a large block. Any mallopt call ends their adaptation.
GLIBC_DEFAULTS = {M_MMAP_MAX: 2**16, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}


def keep_freed_memory() -> None:
    """glibc returns each large tensor's pages to the kernel, which must zero them for the next tensor.

    On a CPU that takes a third of a ResNet's step. PyTorch caches a GPU's memory in the same way itself.
    """
    _set_malloc_options({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1})


@contextmanager
def keep_freed_memory_temporarily() -> Iterator[None]:
    """Restore the allocator afterwards, so that a long-running caller's memory is released."""
    keep_freed_memory()
    try:
        yield
    finally:
        restore_allocator()


def restore_allocator() -> None:
    _set_malloc_options(GLIBC_DEFAULTS)


def _set_malloc_options(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in options.items():
            libc.mallopt(option, value)
