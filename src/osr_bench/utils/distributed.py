"""Collective operations among the ranks of one job. With one rank, each is a plain call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from osr_bench.errors import JobError, describe_error
from osr_bench.utils.progress import create_progress_bar

T = TypeVar("T")


class DistributedError(JobError):
    """Raised on every rank in the same collective call, so the ranks remain synchronized."""


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank. Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    object_group: ClassVar[Any] = None  # The process group for Python objects; None is torch's default.

    @classmethod
    def from_trainer(cls, trainer: Any) -> Self:
        return cls(trainer.global_rank, trainer.world_size)

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values = [value] * self.size
        dist.all_gather_object(values, value, self.object_group)
        for received in values:
            if isinstance(received, DistributedError):
                raise received
        return values

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """If the block fails on one rank, raise on all. It may communicate only through this class."""
        try:
            yield
        except Exception as error:
            if self.size > 1 and not isinstance(error, DistributedError):
                self.gather(DistributedError(describe_error(error)))  # Pairs with the others' next gather.
            raise
        self.gather(None)

    def run_on_rank_zero(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and broadcast its result or its error."""
        with self.propagate_errors():
            results: list[Any] = self.gather(function() if self.is_rank_zero else None)
        return results[0]

    def map(self, function: Callable[[slice], T], blocks: Sequence[slice], description: str) -> list[T]:
        """Return `function(block)` for every block. Ranks take whole blocks, so their count has no effect."""
        own_blocks = create_progress_bar(blocks[self.rank :: self.size], description, unit="block")
        results = self.gather([function(block) for block in own_blocks])
        return [results[index % self.size][index // self.size] for index in range(len(blocks))]


SINGLE_PROCESS = DistributedContext()
