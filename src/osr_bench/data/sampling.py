"""Batch sampling. A global batch depends on the seed and the epoch, not on workers or ranks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osr_bench.data.augmentation import RANDOM_VALUE_COUNT
from osr_bench.errors import InputError
from osr_bench.utils.distributed import DistributedContext

Rows = NDArray[np.int64]
# How negatives enter training: not at all, shuffled with the knowns, or one for each known of a batch.
Negatives = Literal["mixed", "paired"] | None

# Batch norm needs two samples, and PROSER halves its batches.
MIN_SAMPLES_PER_RANK = 4
TOKENS_PER_SAMPLE = 32  # A batch of short texts is filled up to `batch_size` times this many tokens.


class Request(NamedTuple):
    """The samples of one rank's batch.

    Attributes:
        rows: Shape (N,): their indices in the split.
        random_values: Shape (N, random_value_count) for augmentation, or (N, 0) in evaluation.
        weight: Makes the mean over ranks a mean over samples. 0 marks padding.
    """

    rows: Rows
    random_values: NDArray[np.float64]
    weight: float


class ShuffledBatches:
    """Yields this rank's shard of every global training batch.

    An epoch is one pass over `rows`. Its last batch is padded from its first, so that every rank has a shard.

    Args:
        rows: The indices to shuffle.
        batch_size: The number of `rows` in a batch, over all ranks.
        seed: Seeds the order and the random values, together with the epoch.
        distributed: The rank and the number of ranks.
        epoch: The initial epoch.
        negative_indices: If given, one of these is added for each row.
        random_value_count: The number of random values for each sample. More leave the first ones unchanged.

    Raises:
        InputError: If a rank would get fewer than `MIN_SAMPLES_PER_RANK` rows.
    """

    def __init__(
        self,
        rows: Rows,
        batch_size: int,
        seed: int,
        distributed: DistributedContext,
        epoch: int,
        negative_indices: Rows | None = None,
        random_value_count: int = RANDOM_VALUE_COUNT,
    ) -> None:
        self.rows, self.negative_indices, self.batch_size = rows, negative_indices, min(batch_size, len(rows))
        self.seed, self.distributed, self.epoch = seed, distributed, epoch
        self.random_value_count = random_value_count
        min_batch_size = MIN_SAMPLES_PER_RANK * distributed.size
        if self.batch_size < min_batch_size:
            raise InputError(
                f"{distributed.size} device(s) need training batches of at least {min_batch_size} samples, "
                f"got a batch size of {batch_size} over all devices, and {len(rows)} training samples."
            )
        self.starts = range(0, len(rows), self.batch_size)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Request]:
        generator, count = np.random.default_rng([self.seed, self.epoch]), len(self) * self.batch_size
        streams = [np.resize(generator.permutation(self.rows), count)]
        if self.negative_indices is not None:
            passes = range(0, count, len(self.negative_indices))
            permutations = [generator.permutation(self.negative_indices) for _ in passes]
            streams.append(np.concatenate(permutations)[:count])
        order, random_values = np.stack(streams), generator.random((len(streams), count, RANDOM_VALUE_COUNT))
        # Drawn last and column by column, so that no value depends on the number of columns.
        additional_values = generator.random((self.random_value_count - RANDOM_VALUE_COUNT, *order.shape))
        random_values = np.concatenate([random_values, np.moveaxis(additional_values, 0, 2)], axis=2)
        for start in self.starts:
            indices = np.arange(start + self.distributed.rank, start + self.batch_size, self.distributed.size)
            weight = len(indices) * self.distributed.size / self.batch_size
            batch_values = random_values[:, indices].reshape(-1, self.random_value_count)
            yield Request(order[:, indices].ravel(), batch_values, weight)


def list_ordered_batches(
    rows: Rows, batch_size: int, distributed: DistributedContext, lengths: Rows | None = None
) -> list[Request]:
    """Assign whole batches to ranks round-robin, padded to equal counts with batches of weight 0.

    With each sample's token count in `lengths`, texts of similar length share a batch, which is larger
    than `batch_size` if they are short.
    """
    starts = list(range(0, len(rows), batch_size))
    if lengths is not None:
        rows, starts, start = rows[np.argsort(-lengths[rows], kind="stable")], [], 0
        while start < len(rows):
            starts.append(start)
            start += batch_size * max(1, TOKENS_PER_SAMPLE // int(lengths[rows[start]]))
    batches = np.split(rows, starts[1:])
    requests = [Request(index, np.empty((len(index), 0)), 1.0) for index in batches]
    requests += [requests[-1]._replace(weight=0.0)] * (-len(requests) % distributed.size)
    return requests[distributed.rank :: distributed.size]
