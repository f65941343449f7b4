"""Nested mappings."""

from collections.abc import Mapping
from typing import Any


def flatten_mapping(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Join the keys of each leaf, as on the command line.

    Examples:
        >>> flatten_mapping({"evm": {"tail_size": 75}})
        {'evm.tail_size': 75}
    """
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {
                f"{key}{separator}{name}": leaf for name, leaf in flatten_mapping(value, separator).items()
            }
        else:
            flat[key] = value
    return flat
