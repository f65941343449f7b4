"""Flat settings, which identify a job under their command-line names."""

import os
from collections.abc import Mapping
from typing import Any

from osr_bench.labels import ROLES

NAME_LIST_KEYS = {
    f"protocol.{name}" for name in (*ROLES, "train_split", "val_split", "test_split", "unused_split")
}
PATH_KEYS = {"protocol.file", "protocol.background", "model.checkpoint", "model.class_map"}
# Prefixes of the settings of synthetic images. The data, and so its fingerprint, does not depend on them.
SYNTHETIC_UNKNOWN_KEYS = ("protocol.synthetic_unknowns", "synthetic.unknowns.")
SYNTHETIC_NEGATIVE_KEYS = ("protocol.synthetic_negatives", "synthetic.negatives.")


def is_data_key(key: str) -> bool:
    """Return whether the setting is an argument of the protocol's loader."""
    return key.startswith("protocol.") and not key.startswith(
        SYNTHETIC_UNKNOWN_KEYS + SYNTHETIC_NEGATIVE_KEYS
    )


def canonicalize_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` in one spelling: lists of names as sorted sets, and paths normalized."""
    canonical = dict(settings)
    for key in NAME_LIST_KEYS & settings.keys():
        if isinstance(names := settings[key], str | list):
            canonical[key] = sorted(set(map(str, [names] if isinstance(names, str) else names)))
    for key in PATH_KEYS & settings.keys():
        canonical[key] = os.path.normpath(str(settings[key]))
    return canonical
