"""Computation in blocks of rows, which bounds memory and lets ranks share a job."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from osr_bench.utils.distributed import DistributedContext


def list_slices(length: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` that cover `range(length)`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def get_block_row_count(width: int, device: torch.device) -> int:
    """Return few enough rows of `width` values for a CPU's cache, or enough to occupy a GPU."""
    return max(1, (2**18 if device.type == "cpu" else 2**24) // max(1, width))


def map_blocks(
    function: Callable[[slice], Sequence[Tensor]],
    blocks: Sequence[slice],
    description: str,
    distributed: DistributedContext,
    device: torch.device,
) -> list[Tensor]:
    """Return each of `function`'s results, concatenated over the blocks along its last dimension."""
    # Results are gathered on the CPU: a pickled CUDA tensor would be restored on its sender's GPU.
    parts = distributed.map(lambda block: [result.cpu() for result in function(block)], blocks, description)
    return [torch.cat([part.pop(0) for part in parts], dim=-1).to(device) for _ in range(len(parts[0]))]
