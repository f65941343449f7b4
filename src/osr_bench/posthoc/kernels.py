"""Tensor operations whose direct torch call is slow on a CPU, and precision control."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_dot_products(rows: Tensor, columns: Tensor) -> Tensor:
    """Compute `rows @ columns.T`.

    Args:
        rows: Shape (N, D).
        columns: Shape (M, D).

    Returns:
        Shape (N, M).
    """
    if rows.device.type == "cpu" and rows.dtype == torch.float32:
        # A 1x1 convolution goes to oneDNN, which uses AVX-512 on processors where MKL's product does not.
        pixels = rows[None, :, None, :].permute(0, 3, 1, 2)
        return F.conv2d(pixels, columns[:, :, None, None])[0, :, :, 0].T
    return rows @ columns.T


def move_smallest_first(values: Tensor, count: int, *, ordered: bool) -> None:
    """Move each row's smallest values to its first columns, in place. The other columns become undefined.

    Args:
        values: Shape (N, M).
        count: The number of values to select in each row.
        ordered: Whether to sort them in ascending order.
    """
    if values.device.type != "cpu":
        values[:, :count] = values.topk(count, largest=False, sorted=ordered).values
        return

    def partition_rows(part: Tensor) -> None:
        # NumPy selects and sorts with SIMD, and releases the GIL.
        rows = part.numpy()
        rows.partition(count - 1)
        if ordered:
            rows[:, :count].sort()

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(partition_rows, values.chunk(torch.get_num_threads())))


def select_largest(values: Tensor, count: int) -> Tensor:
    """Return the `count` largest values in each row of the matrix `values`, in descending order."""
    if torch.compiler.is_exporting() or not values.is_cpu:
        return values.topk(count).values
    negated = values.neg().contiguous()
    move_smallest_first(negated, count, ordered=True)
    return negated[:, :count].neg()


@contextmanager
def enforce_full_precision(device: torch.device) -> Iterator[None]:
    """Disable gradients, TF32 and autocast on `device` within the context."""
    matmul = torch.backends.cuda.matmul
    previous = matmul.fp32_precision
    matmul.fp32_precision = "ieee"
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        matmul.fp32_precision = previous
