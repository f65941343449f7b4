"""Whole commands, from process start."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from benchmarks import features
from benchmarks.measure import Row, create_overhead_row, create_speedup_row, measure_min_time, measure_time
from benchmarks.posthoc import TABLE_A5, time_vast_evm_grid

TEST_SAMPLES = 1550 + 1500 + 2750  # Protocol 2's. A job scores them too, which vast's time excludes.


def run_module(module: str, *arguments: str, expects_success: bool = True) -> None:
    run_python("-m", module, *arguments, expects_success=expects_success)


def run_python(*arguments: str, expects_success: bool = True) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "IMAGENET_ROOT"}
    process = subprocess.run(
        [sys.executable, *arguments],
        env=environment | {"WANDB_MODE": "offline"},
        capture_output=True,
        text=True,
    )
    if (process.returncode == 0) != expects_success:
        raise SystemExit(f"{' '.join(process.args)} exited with {process.returncode}:\n{process.stderr}")


def benchmark_sweep(options: Namespace) -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        arrays = {name: array.numpy() for name, array in features.load_features(features.PROTOCOL_2).items()}
        test = {name.replace("val", "test"): a[:TEST_SAMPLES] for name, a in arrays.items() if "val" in name}
        np.savez(Path(directory, "features.npz"), allow_pickle=False, **arrays, **test)

        def time_sweep(module: str, logger: str, tail_count: int) -> float:
            grid = TABLE_A5 | {"tail_size": TABLE_A5["tail_size"][:tail_count]}
            arguments = [f"evm.{key}={','.join(map(str, values))}" for key, values in grid.items()]
            arguments += [
                "approach=evm",
                "protocol=features",
                "data.allow_duplicates=true",
                f"data.root={directory}/features.npz",
                f"logger={logger}",
            ]
            arguments += [f"cache_dir={directory}/store", f"hydra.sweep.dir={mkdtemp(dir=directory)}"]
            return measure_time(lambda: run_module(module, "-m", *arguments))[0]

        peer = time_vast_evm_grid(options.vast, features.PROTOCOL_2)[0]
        notes = f"also scores {TEST_SAMPLES:,} test samples"
        yield create_speedup_row(
            "EVM, 80 points through `-m`, cold store",
            time_sweep("osr_bench", "csv", 10),
            peer,
            50,
            notes=notes,
        )
        for logger, tail_count in [("csv", 10), ("wandb", 4)]:
            added = (tail_count - 1) * len(TABLE_A5["distance_multiplier"])
            ours, noop = (
                (time_sweep(module, logger, tail_count) - time_sweep(module, logger, 1)) / added
                for module in ("osr_bench", "benchmarks.noop_job")
            )
            yield create_overhead_row(
                f"a ready point, `logger={logger}`, against a no-op job",
                ours,
                noop,
                1.5,
                notes=f"mean of {added} further jobs",
            )


def benchmark_startup(options: Namespace) -> Iterator[Row]:
    for work, argument in [
        ("`--help`", "--help"),
        ("a config error", "evm.tail_size=0"),
        ("no data set", "protocol=3"),
    ]:
        with TemporaryDirectory() as directory:
            paths = f"hydra.run.dir={directory}/job", f"cache_dir={directory}/store"
            command = ["osr_bench", argument, *paths]
            seconds = measure_min_time(lambda: run_module(*command, expects_success="--help" in command), 3)  # noqa: B023
        yield Row(work, seconds, None, "", "1 s", seconds < 1)
