"""Store entries for the files of one class: their checksums and decoded pixels, built on all cores."""

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from osr_bench.data.decoding import Crop, compute_file_checksums, decode_into_file
from osr_bench.data.photos import measure_bit_depth
from osr_bench.errors import InputError, format_list
from osr_bench.storage.store import Entry, KeyFields, Store
from osr_bench.utils.atomic_io import open_atomic_file
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.processes import FILES_PER_TASK, FilePool, get_core_count
from osr_bench.utils.progress import create_progress_bar

CHECKSUMS, PIXELS = "checksums.npy", "pixels.raw"
CHECKSUMS_PER_TASK = 256


@dataclass(frozen=True)
class Shard:
    """The files of one class in one directory. It is the same shard in every protocol that has the class."""

    directory: Path
    names: list[str]
    checksums: NDArray[np.uint64]


@dataclass(frozen=True)
class _EntryPlan:
    key_fields: KeyFields
    file_count: int
    build: Callable[[FilePool, tqdm, Path], dict[str, Any]]


def load_shards(groups: Sequence[tuple[Path, list[str]]], store: Store) -> list[Shard]:
    """Return a shard for each directory and its file names. Only files whose status changed are read."""
    plans = []
    for directory, names in create_progress_bar(groups, "Checking the image files", unit="class"):
        prefix = f"{directory}/"
        statuses = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in (os.stat(prefix + n) for n in names)]  # noqa: PTH116
        key_fields = {"status": compute_digest([prefix, names, statuses])}
        plans.append(_EntryPlan(key_fields, len(names), partial(_write_checksums, directory, names)))
    entries = _get_or_build_entries(store, "checksums", plans, "Reading the image files")
    return [Shard(*group, np.load(e.path / CHECKSUMS)) for group, e in zip(groups, entries, strict=True)]


def decode_shards(shards: Sequence[Shard], crop: Crop, store: Store, kind: str = "images") -> list[Path]:
    """Return each shard's pixel file. Raises `InputError` that names every unreadable image."""
    plans = [
        _EntryPlan(_get_pixel_key(s, crop), len(s.names), partial(_write_pixels, s, crop)) for s in shards
    ]
    return [entry.path / PIXELS for entry in _get_or_build_entries(store, kind, plans, "Decoding the images")]


def find_bit_depth(shards: Sequence[Shard], store: Store) -> int | None:
    """Return the bits that the images with over 8 use. One scale for all keeps their relative brightness."""
    plans = [
        _EntryPlan(
            {"bit_depth": compute_digest(s.checksums.tolist())},
            len(names),
            partial(_measure_bit_depth, s.directory, names),
        )
        for s in shards
        if (names := [name for name in s.names if not name.lower().endswith((".jpg", ".jpeg"))])
    ]
    entries = _get_or_build_entries(store, "checksums", plans, "Reading the bit depths")
    return max((entry.info["bit_depth"] for entry in entries), default=0) or None


def count_undecoded_images(shards: Sequence[Shard], crop: Crop, store: Store) -> int:
    return sum(
        len(shard.names) for shard in shards if not store.find_entry("images", _get_pixel_key(shard, crop))
    )


def get_crop_key_fields(crop: Crop) -> dict[str, Any]:
    defaults = {"bit_depth": (None, 16), "interpolation": ("bilinear",)}
    return {key: value for key, value in asdict(crop).items() if value not in defaults.get(key, ())}


def _get_pixel_key(shard: Shard, crop: Crop) -> KeyFields:
    return {"files": compute_digest(shard.checksums.tolist()), "crop": get_crop_key_fields(crop)}


def _get_or_build_entries(
    store: Store, kind: str, plans: Sequence[_EntryPlan], description: str
) -> list[Entry]:
    """Several missing entries feed one pool, so that neither a small class nor an fsync idles a core."""
    entries = {
        index: entry for index, p in enumerate(plans) if (entry := store.find_entry(kind, p.key_fields))
    }
    missing = {index: plan for index, plan in enumerate(plans) if index not in entries}
    file_count = sum(plan.file_count for plan in missing.values())
    unreadable: list[Exception] = []
    # The pool closes first, which ends the builds that wait for it after an error or an interrupt.
    with (
        create_progress_bar(None, description, total=file_count, unit="image") as bar,
        ThreadPoolExecutor(2 * get_core_count()) as builders,
        closing(FilePool(file_count)) as pool,
    ):
        futures = {
            index: builders.submit(
                store.get_or_build_entry, kind, plan.key_fields, partial(plan.build, pool, bar)
            )
            for index, plan in missing.items()
        }
        try:
            for index, future in futures.items():
                try:
                    entries[index] = future.result()
                except ExceptionGroup as group:
                    unreadable += group.exceptions
        finally:
            builders.shutdown(wait=False, cancel_futures=True)
    if unreadable:
        raise InputError(
            f"Cannot read {len(unreadable)} image(s); replace or remove: {format_list(unreadable)}."
        )
    return [entries[index] for index in range(len(plans))]


def _write_checksums(
    directory: Path, names: list[str], pool: FilePool, bar: tqdm, output_directory: Path
) -> dict[str, Any]:
    tasks = (names[start : start + CHECKSUMS_PER_TASK] for start in range(0, len(names), CHECKSUMS_PER_TASK))
    results = pool.map(partial(compute_file_checksums, directory), tasks)
    np.save(output_directory / CHECKSUMS, np.array(list(chain.from_iterable(results)), np.uint64))
    bar.update(len(names))
    return {"folder": str(directory)}


def _measure_bit_depth(
    directory: Path, names: list[str], pool: FilePool, bar: tqdm, _: Path
) -> dict[str, Any]:
    tasks = (names[start : start + FILES_PER_TASK] for start in range(0, len(names), FILES_PER_TASK))
    bit_depth = max(pool.map(partial(measure_bit_depth, directory), tasks))
    bar.update(len(names))
    return {"folder": str(directory), "bit_depth": bit_depth}


def _write_pixels(
    shard: Shard, crop: Crop, pool: FilePool, bar: tqdm, output_directory: Path
) -> dict[str, Any]:
    files = list(enumerate(zip(shard.names, shard.checksums.tolist(), strict=True)))
    tasks = [files[start : start + FILES_PER_TASK] for start in range(0, len(files), FILES_PER_TASK)]
    unreadable = []
    with open_atomic_file(output_directory / PIXELS) as stream:
        decode_task = partial(decode_into_file, shard.directory, crop, Path(stream.name))
        for task, errors in zip(tasks, pool.map(decode_task, tasks), strict=True):
            # A worker process lacks the Pillow plugins that the caller has registered in this one.
            unreadable += decode_task(task) if errors else []
            bar.update(len(task))
    if unreadable:
        shutil.rmtree(output_directory)
        raise ExceptionGroup("unreadable images", unreadable)
    return {"folder": str(shard.directory), "images": len(shard.names)}
