"""Full-size JPEGs: the cold start that caches them, and the loader that reads the cache."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import plain_recipe
from benchmarks.measure import (
    Row,
    create_speedup_row,
    measure_min_time,
    measure_time,
    require_agreement,
    run_in_subprocess,
)
from osr_bench.data.augmentation import RANDOM_VALUE_COUNT, Augmentation
from osr_bench.data.decoding import Crop
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.data.sources import Source
from osr_bench.pipeline.images import ImageIndex
from osr_bench.protocols.protocol import ImageFiles, OpenSetClass, Protocol, Split
from osr_bench.storage.store import Store
from osr_bench.training.allocator import keep_freed_memory
from osr_bench.utils.processes import get_core_count

CROP = Crop(300, 224)
CLASS_SIZE = 457  # The mean over protocol 2's 116 classes and three splits.
COLD_START_IMAGES_PER_CORE = 2500
LOADER_IMAGES = 128


def sample_files(directory: Path, count: int) -> list[Path]:
    """Sample with replacement, so that any directory gives `count` files, and no two classes are equal."""
    files = sorted(file for file in directory.iterdir() if file.suffix.lower() in (".jpeg", ".jpg"))
    return [files[index] for index in np.random.default_rng(0).integers(len(files), size=count)]


def cache_images(directory: Path, count: int, store_root: str) -> Source:
    """Checksum and decode `count` sampled files into the store, as a job's first start does."""
    labels = np.arange(count) // CLASS_SIZE
    split = Split(ImageFiles(directory, [file.name for file in sample_files(directory, count)]), labels)
    classes = tuple(OpenSetClass(str(label), str(label), label) for label in range(labels[-1] + 1))
    store = Store(store_root)
    index = ImageIndex(Protocol(classes, {"train": split}), store)
    return index.create_sources(CROP, store, cache=True)["train"]


def _measure_cold_start(directory: Path, core_count: int) -> float:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    count = COLD_START_IMAGES_PER_CORE * core_count
    with TemporaryDirectory() as store_root:
        return count / measure_time(lambda: cache_images(directory, count, store_root))[0]


def benchmark_cold_start(options: Namespace) -> Iterator[Row]:
    core_count = get_core_count()
    single_core_rate, rate = (
        run_in_subprocess(_measure_cold_start, options.images, count) for count in (1, core_count)
    )
    efficiency = rate / (single_core_rate * core_count)
    work = f"cold start, {COLD_START_IMAGES_PER_CORE * core_count:,} images on {core_count} cores"
    notes = f"{rate:,.0f} images/s; {single_core_rate:,.0f} on one core"
    seconds = COLD_START_IMAGES_PER_CORE * core_count / rate
    yield Row(work, seconds, None, f"{efficiency:.0%} of linear", "80%", efficiency >= 0.8, notes=notes)


def _compare_loaders(directory: Path) -> Row:
    torch.set_num_threads(1)
    files, labels = sample_files(directory, LOADER_IMAGES), np.zeros(LOADER_IMAGES, np.int64)
    pillow = torch.utils.data.DataLoader(plain_recipe.PillowDataset(files, labels, CROP, augment=True), 64)
    peer = measure_min_time(lambda: [None for _ in pillow], 3)
    keep_freed_memory()  # As osr_bench's Trainer does.
    with TemporaryDirectory() as store_root:
        source = cache_images(directory, LOADER_IMAGES, store_root)
        transform = ImagePreprocessor(CROP, CROP.size, Augmentation(True, 10)).transform_batch

        def load_epoch() -> None:
            for rows in torch.randperm(LOADER_IMAGES).split(64):
                random_values = torch.rand(64, RANDOM_VALUE_COUNT, dtype=torch.float64)
                transform(torch.from_numpy(source[rows.numpy()]), random_values)

        ours = measure_min_time(load_epoch, 5)
        actual = transform(torch.from_numpy(source[np.arange(64)]))
    plain = plain_recipe.PillowDataset(files, labels, CROP, augment=False)
    difference = (actual - torch.stack([plain[row][0] for row in range(64)])).abs().max()
    notes = (
        f"{LOADER_IMAGES / ours:,.0f} images/s; {require_agreement('The loader', float(difference), 1e-5)}"
    )
    return create_speedup_row("loader, one core, with augmentation", ours, peer, 8, notes=notes)


def benchmark_loader(options: Namespace) -> Iterator[Row]:
    yield run_in_subprocess(_compare_loaders, options.images)
