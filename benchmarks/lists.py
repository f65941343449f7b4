"""Reading and splitting a list of as many images as ImageNet has."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Row, create_overhead_row, get_peak_gb, measure_time, run_in_subprocess

ROW_COUNT, CLASS_COUNT = 1_300_000, 1000
MAX_SECONDS, MAX_GB = 10, 1


def write_list(root: Path, name: str, images_per_class: int) -> Path:
    """Write a list without splits. Its images are hard links to one empty file for each class."""
    with (root / name).open("w") as stream:
        stream.write("path,label\n")
        for label in range(CLASS_COUNT):
            directory = root / name.removesuffix(".csv") / f"n{label:08d}"
            directory.mkdir(parents=True)
            (original := directory / "original").touch()
            for index in range(images_per_class):
                os.link(original, f"{directory}/n{label:08d}_{index}.JPEG")
                stream.write(f"{directory.parent.name}/{directory.name}/n{label:08d}_{index}.JPEG,{label}\n")
    return root / name


def measure_loading(file: Path) -> tuple[float, float, int]:
    """Return the seconds, the growth of the peak memory in GB, and the number of samples."""
    from osr_bench.protocols.loaders.folder import load_protocol

    unset = dict.fromkeys(["file", "known", "path_column", "label_column", "split_column"])
    settings = {"negative": 100, "unknown": 100, "split": 0, "val_share": 0.2, "test_share": 0.2} | unset
    before = get_peak_gb()
    seconds, protocol = measure_time(lambda: load_protocol(root=str(file), calibration_share=0.5, **settings))
    return seconds, get_peak_gb() - before, sum(len(split.classes) for split in protocol.splits.values())


def benchmark_image_list(options: Namespace) -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        small, _, _ = run_in_subprocess(
            measure_loading, write_list(Path(directory), "small.csv", ROW_COUNT // CLASS_COUNT // 10)
        )
        file = write_list(Path(directory), "large.csv", ROW_COUNT // CLASS_COUNT)
        seconds, memory, sample_count = run_in_subprocess(measure_loading, file)
    if sample_count != ROW_COUNT:
        raise SystemExit(f"Expected {ROW_COUNT:,} samples, got {sample_count:,}.")
    work, target = f"a list of {ROW_COUNT:,} images, read and split", f"{MAX_SECONDS} s, {MAX_GB} GB"
    yield Row(work, seconds, None, "", target, seconds < MAX_SECONDS and memory < MAX_GB, memory)
    yield create_overhead_row("the same, against a tenth of the rows", seconds, small, 12)
