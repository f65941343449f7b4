"""`osr-bench cache`: list the store, and clear parts of it."""

import argparse
import os
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import Timeout
from omegaconf import OmegaConf

from osr_bench.config.directory import CONFIG_DIR
from osr_bench.errors import InputError
from osr_bench.storage.json_files import LaterFormatError
from osr_bench.storage.leases import list_leased_entries
from osr_bench.storage.store import PARTIAL_SUFFIX, Store, get_entry_lock, read_entry

KINDS = {
    "networks": "trained networks and their checkpoints",
    "backbones": "pretrained weights, downloaded again from their source",
    "embeddings": "a frozen backbone's outputs, computed again from the data",
    "features": "features and logits, extracted again from a network",
    "scores": "predictions, computed again from features",
    "images": "decoded images, decoded again from the data",
    "synthetic": "synthetic images, generated again from a network",
    "checksums": "checksums and thumbnails of image files, read again from the data",
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("osr-bench cache", description=__doc__)
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(KINDS)}, or an entry's key")
    parser.add_argument("--dir", help="the store, if it is not the default cache_dir")
    parser.add_argument(
        "--yes", action="store_true", help="confirm clearing networks, which only training restores"
    )
    options = parser.parse_intermixed_args([arg.replace("cache_dir=", "--dir=", 1) for arg in argv])
    store = Store(options.dir or OmegaConf.load(CONFIG_DIR / "config.yaml").cache_dir)
    directories = [directory for part in options.parts for directory in _find_entries(store, part)]
    if options.action == "clear":
        if not options.parts:
            raise InputError(f"Say what to clear: {', '.join(KINDS)}, or an entry's key.")
        _clear_entries(list(dict.fromkeys(directories)), options.yes)
    elif options.parts:
        for directory in directories:
            print(f"{directory.name[:12]}  {_format_size([directory])}  {_describe_entry(directory)}")
    else:
        print(f"The store is {store.root}")
        for kind, description in KINDS.items():
            entries = _list_entries(store, kind)
            print(f"  {kind:<11}{len(entries):>7} {_format_size(entries)}  {description}")


def _list_entries(store: Store, kind: str) -> list[Path]:
    """Return only directories named by a key, because `--dir` may not be a store."""
    key = "[0-9a-f]" * 32
    return sorted(
        path for suffix in ("", PARTIAL_SUFFIX) for path in (store.root / kind).glob(f"{key}{suffix}/")
    )


def _find_entries(store: Store, part: str) -> list[Path]:
    if part in KINDS:
        return _list_entries(store, part)
    matches = [path for kind in KINDS for path in _list_entries(store, kind) if path.name.startswith(part)]
    if len(part) < 8 or not matches:
        raise InputError(
            f"{part} is none of {', '.join(KINDS)}, nor 8 or more digits of a key in {store.root}."
        )
    return matches


def _format_size(directories: list[Path]) -> str:
    byte_count = sum(file.stat().st_size for directory in directories for file in os.scandir(directory))
    return f"{byte_count / 1e9:8.2f} GB"


def _describe_entry(directory: Path) -> str:
    try:
        entry = read_entry(directory)
    except LaterFormatError:
        return "written by a later release"
    if entry is None:
        return "unfinished"
    fields = {
        key: value for key, value in entry.key_fields.items() if key in ("epochs", "seed", "settings", "crop")
    }
    fields = {key: value for key, value in entry.info.items() if not isinstance(value, dict)} | fields
    return " ".join(f"{key}={value}" for key, value in fields.items())


def _clear_entries(directories: list[Path], confirmed: bool) -> None:
    if not confirmed and (networks := sum(directory.parent.name == "networks" for directory in directories)):
        raise InputError(f"That would delete {networks} network(s), which only training restores. Add --yes.")
    cleared_count = sum(map(_clear_entry, directories))
    kept_count = len(directories) - cleared_count
    kept = f" Kept {kept_count} that running jobs use." if kept_count else ""
    print(f"Cleared {cleared_count} entries.{kept}")


def _clear_entry(path: Path) -> bool:
    """Return whether the entry was deleted, which it is not while a job writes or reads it."""
    # A partial entry may have been committed since it was listed.
    with suppress(Timeout, FileNotFoundError), get_entry_lock(path).acquire(timeout=0):
        if path not in list_leased_entries(path.parents[1]):
            shutil.rmtree(path)
            return True
    return False
