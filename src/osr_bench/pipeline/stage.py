"""A step of the pipeline whose result is one entry of the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from osr_bench.storage.store import Entry, Store
from osr_bench.tracking.tracker import Tracker
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext


@dataclass(frozen=True)
class Runtime:
    """Where stages run. Nothing in it affects a result."""

    store: Store
    distributed: DistributedContext = SINGLE_PROCESS
    tracker: Tracker = field(default_factory=Tracker)


class Stage:
    """A subclass takes its settings and its parent stages, and defines its key and how it is built.

    Attributes:
        kind: The subdirectory of the store.
        parents: The stages whose entries `get_key_fields` reads.
    """

    kind: ClassVar[str]
    parents: Sequence["Stage"] = ()
    _entry: Entry | None = None

    def get_key_fields(self) -> dict[str, Any]:
        """Return the JSON values that determine the entry."""
        raise NotImplementedError

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        """Write the entry's files on rank 0, and return its `info`. Every rank calls this."""
        raise NotImplementedError

    @property
    def entry(self) -> Entry:
        """The entry that `find_entry` or `get_or_build_entry` has returned."""
        assert self._entry is not None
        return self._entry

    def use_entry(self, entry: Entry) -> None:
        """Take an entry that a finished job names, instead of looking one up."""
        self._entry = entry

    def find_entry(self, store: Store) -> Entry | None:
        """Return the entry if it and its parents are stored. For a single process only."""
        if self._entry is None and all(parent.find_entry(store) for parent in self.parents):
            self._entry = store.find_entry(self.kind, self.get_key_fields())
        return self._entry

    def get_or_build_entry(self, runtime: Runtime) -> Entry:
        """Return the entry, building it and its parents on a cache miss. Every rank calls this."""
        if self._entry is None:
            for parent in self.parents:
                parent.get_or_build_entry(runtime)
            self._entry = runtime.store.get_or_build_entry(
                self.kind,
                self.get_key_fields(),
                lambda path: self.build_entry(path, runtime),
                runtime.distributed,
            )
        return self._entry
