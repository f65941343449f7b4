"""Conversions to and from tensors."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from osr_bench.errors import InputError

Array = Tensor | np.ndarray


def as_tensor(values: Array, device: torch.device | None = None) -> Tensor:
    """Return a tensor of a dtype that torch computes with, sharing memory where possible.

    Raises:
        InputError: If `values` are not real numbers.
    """
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise InputError(f"Expected an array of real numbers, got dtype {array.dtype}.")
        dtype = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
        values = torch.from_numpy(np.require(array, dtype, requirements=["C", "W"]))
    if values.is_complex():
        raise InputError(f"Expected a tensor of real numbers, got dtype {values.dtype}.")
    if values.dtype in (torch.uint16, torch.uint32, torch.uint64):  # Most operators lack these.
        values = values.long()
        if (values < 0).any():
            raise InputError("Expected unsigned integers below 2**63.")
    return values.detach().to(device)


def as_labels(values: Array, name: str, device: torch.device | None = None) -> Tensor:
    """Return `values` as int64. Raises `InputError` that names them as `name` unless all are integers."""
    labels = as_tensor(values, device)
    if labels.is_floating_point() and (invalid_count := int((labels.frac() != 0).sum())):
        raise InputError(f"{name} must be whole numbers, and {invalid_count} of {labels.numel()} are not.")
    return labels.long()


def serialize_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Return a safetensors file. Tensors that share memory, which the format rejects, are copied."""
    unique: dict[str, Tensor] = {}
    addresses = set()
    for name, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()
        unique[name] = tensor.clone() if address in addresses else tensor
        addresses.add(address)
    return save(unique)


def save_tensors(tensors: Mapping[str, Tensor], file: Path) -> None:
    file.write_bytes(serialize_tensors(tensors))
