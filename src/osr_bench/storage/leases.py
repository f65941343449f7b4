"""The store entries that running commands use, so that `cache clear` keeps them."""

import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from osr_bench.utils.scope import call_at_command_end

DIRECTORY = "leases"

_leases: dict[Path, "_Lease"] = {}


class _Lease:
    """A list of entries, valid while its lock is held. The lock is released when its process exits."""

    def __init__(self, root: Path) -> None:
        self.file = root / DIRECTORY / f"{secrets.token_hex(8)}.txt"
        self.lock = FileLock(self.file.with_suffix(".lock"), thread_local=False)
        self.entries: set[str] = set()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.lock.acquire()

    def release(self) -> None:
        self.lock.release()
        _delete_lease(self.file)


def start_leasing(root: Path) -> None:
    """From now until the command ends, `lease_entry` records the entries of the store at `root`."""
    if root not in _leases:
        with suppress(OSError):  # A read-only store cannot be cleared.
            _leases[root] = _Lease(root)
            call_at_command_end(_release_leases)


def lease_entry(path: Path) -> None:
    lease, name = _leases.get(path.parents[1]), f"{path.parent.name}/{path.name}"
    if lease and name not in lease.entries:
        lease.entries.add(name)
        with suppress(OSError), lease.file.open("a", encoding="utf-8") as stream:
            stream.write(f"{name}\n")


def list_leased_entries(root: Path) -> set[Path]:
    """Return the entries of running commands, and delete stale leases."""
    entries = set()
    for file in (root / DIRECTORY).glob("*.txt"):
        try:
            FileLock(file.with_suffix(".lock")).acquire(timeout=0).lock.release()
        except Timeout:
            with suppress(FileNotFoundError):
                entries |= {root / name for name in file.read_text(encoding="utf-8").split()}
        else:
            _delete_lease(file)
    return entries


def _delete_lease(file: Path) -> None:
    for path in (file, file.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


def _release_leases() -> None:
    while _leases:
        _leases.popitem()[1].release()
