"""The store: each expensive result once, under a hash of everything that determines it."""

import errno
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from osr_bench.errors import InputError
from osr_bench.storage.json_files import LaterFormatError, read_model, write_json
from osr_bench.storage.leases import lease_entry
from osr_bench.storage.migrations import get_format1_key_fields
from osr_bench.storage.schemas import Manifest
from osr_bench.utils.atomic_io import TEMPORARY_PREFIX
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext
from osr_bench.utils.hashing import compute_digest, compute_file_checksum

log = logging.getLogger(__name__)

KEY_VERSION = 1
MANIFEST_FILE = "manifest.json"
PARTIAL_SUFFIX = ".partial"
# Hashing tens of gigabytes at every start would be too slow, so these files are hashed only if they have
# changed since their manifest was written or last verified.
LARGE_SUFFIX = ".raw"
# Only a longer run needs a checkpoint, so a corrupt one does not invalidate the weights beside it.
OPTIONAL_SUFFIX = ".ckpt"
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

KeyFields = Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    """A committed directory of the store, which is immutable."""

    path: Path
    key_fields: dict[str, Any]
    info: dict[str, Any]
    files: dict[str, str]  # Each file's size and checksum.

    def verify_file(self, name: str) -> bool:
        """Return whether the file is unchanged since the commit."""
        try:
            if name.endswith(LARGE_SUFFIX):
                return self._verify_large_file(name)
            return _describe_file(self.path / name) == self.files.get(name)
        except FileNotFoundError:
            return False

    def _verify_large_file(self, name: str) -> bool:
        status, verified_at = (self.path / name).stat(), (self.path / MANIFEST_FILE).stat().st_mtime_ns
        size, _, checksum = self.files[name].partition(" ")
        if str(status.st_size) != size:
            return False
        if not checksum:
            return status.st_mtime_ns <= verified_at
        if max(status.st_mtime_ns, status.st_ctime_ns) <= verified_at:
            return True
        if compute_file_checksum(self.path / name) != checksum:
            return False
        with suppress(OSError):
            (self.path / MANIFEST_FILE).touch()
        return True


class Store:
    """Entries at `<root>/<kind>/<key>/`, each built in `<key>.partial/` under a lock and then renamed.

    The locks are the operating system's, so they are released when their process ends.
    """

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().absolute()

    def get_path(self, kind: str, key_fields: KeyFields) -> Path:
        """Return the entry's directory. A complete or partial entry of an earlier format keeps its name."""
        path = self.root / kind / compute_digest([KEY_VERSION, key_fields])
        if (earlier_fields := get_format1_key_fields(key_fields)) == key_fields or _entry_exists(path):
            return path
        earlier_path = path.with_name(compute_digest([KEY_VERSION, earlier_fields]))
        return earlier_path if _entry_exists(earlier_path) else path

    def find_entry(self, kind: str, key_fields: KeyFields) -> Entry | None:
        """Return the entry if it exists and is valid. Raises `LaterFormatError` as `read_entry` does."""
        path = self.get_path(kind, key_fields)
        lease_entry(path)  # Also if it is missing, since the caller may build it next.
        return read_valid_entry(path)

    def list_entries(self, kind: str) -> Iterator[Entry]:
        """Yield every committed entry of a kind that this release can read, without verifying its files."""
        for path in sorted((self.root / kind).glob("?" * 32)):
            with suppress(LaterFormatError):
                if entry := read_entry(path):
                    yield entry

    def get_or_build_entry(
        self,
        kind: str,
        key_fields: KeyFields,
        build: Callable[[Path], Mapping[str, Any]],
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> Entry:
        """Return the entry for `key_fields`, building it under a file lock on a cache miss.

        Args:
            kind: The subdirectory of the store.
            key_fields: JSON values that determine the entry's content.
            build: Called on every rank with the partial directory, which keeps the files of an interrupted
                build. Rank 0 writes the files, and its return value becomes the entry's `info`.
            distributed: The ranks that make this call.
        """
        if entry := distributed.run_on_rank_zero(lambda: self.find_entry(kind, key_fields)):
            return entry
        path = distributed.run_on_rank_zero(lambda: self.get_path(kind, key_fields))
        partial_directory = path.with_suffix(PARTIAL_SUFFIX)
        with self.lock_entry(path, distributed):
            if entry := distributed.run_on_rank_zero(lambda: self.find_entry(kind, key_fields)):
                return entry
            with _translate_disk_full(path):
                distributed.run_on_rank_zero(lambda: partial_directory.mkdir(exist_ok=True))
                info = build(partial_directory)
            return distributed.run_on_rank_zero(
                lambda: _commit_entry(partial_directory, path, key_fields, info)
            )

    @contextmanager
    def lock_entry(self, path: Path, distributed: DistributedContext = SINGLE_PROCESS) -> Iterator[None]:
        """Hold the lock of an entry, on rank 0."""
        lock = get_entry_lock(path)
        try:
            distributed.run_on_rank_zero(lambda: self._acquire_lock(lock, path))
            yield
        finally:
            lock.release()

    def _acquire_lock(self, lock: FileLock, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=2)
            except Timeout:
                log.info(f"Waiting for another job to finish {path}.")
                lock.acquire()
        except OSError as error:
            raise InputError(
                f"Cannot write to the store at {self.root}: {error.strerror}. Set cache_dir elsewhere."
            ) from error


def get_entry_lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"))


def read_entry(path: Path) -> Entry | None:
    """Return the entry at `path` without verifying its files, or None if its manifest is missing or corrupt.

    Raises:
        LaterFormatError: If a later release wrote the entry. A cache miss would overwrite it.
    """
    try:
        manifest = read_model(path / MANIFEST_FILE, Manifest)
    except LaterFormatError:
        raise
    except (FileNotFoundError, NotADirectoryError, InputError):
        return None
    return Entry(path, manifest.key_fields, manifest.info, manifest.files)


def read_valid_entry(path: Path) -> Entry | None:
    """Return the entry at `path` if each of its required files is unchanged."""
    entry = read_entry(path)
    if entry and all(entry.verify_file(name) for name in entry.files if not name.endswith(OPTIONAL_SUFFIX)):
        return entry
    return None


def _entry_exists(path: Path) -> bool:
    # In this order, a concurrent commit's rename cannot make both checks fail.
    return path.with_suffix(PARTIAL_SUFFIX).exists() or path.exists()


@contextmanager
def _translate_disk_full(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRORS:
            raise
        raise InputError(
            f"Cannot finish {path}: {error.strerror}. Free some disk space, and the same command resumes."
        ) from error


def _commit_entry(
    partial_directory: Path, path: Path, key_fields: KeyFields, info: Mapping[str, Any]
) -> Entry:
    for file in partial_directory.glob(f"{TEMPORARY_PREFIX}*"):  # Left by a process that was killed.
        file.unlink()
    files = {
        f.name: _describe_file(f) for f in sorted(partial_directory.iterdir()) if f.name != MANIFEST_FILE
    }
    with _translate_disk_full(path):
        write_json(partial_directory / MANIFEST_FILE, {"recipe": key_fields, "info": info, "files": files})
    if path.exists():
        log.warning(f"{path} was corrupt, and has been rebuilt.")
        shutil.rmtree(path)
    partial_directory.rename(path)
    return Entry(path, dict(key_fields), dict(info), files)


def _describe_file(file: Path) -> str:
    return f"{file.stat().st_size} {compute_file_checksum(file)}"
