"""`report` on a large sweep of synthetic jobs."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.command_line import run_module
from benchmarks.measure import Row, create_overhead_row, measure_time
from benchmarks.posthoc import TABLE_A2, TABLE_A5

# Protocol 3's knowns, negatives and unknowns.
SIZES = {"val": (39_445, 23_350, 0), "test": (7750, 4850, 8000)}
SEEDS = range(6)


def write_sweep(directory: Path) -> int:
    """Write the thesis's EVM and OpenMax grids for each seed, and return the number of jobs."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from report import synthetic_jobs

    jobs: list[tuple[str, dict]] = [("softmax", {}), ("eos", {})]
    jobs += [
        ("evm", synthetic_jobs.get_evm_settings(*point)) for point in itertools.product(*TABLE_A5.values())
    ]
    jobs += [
        ("openmax", synthetic_jobs.get_openmax_settings(*point))
        for point in itertools.product(*TABLE_A2.values())
    ]
    for index, (seed, (approach, settings)) in enumerate(itertools.product(SEEDS, jobs)):
        synthetic_jobs.write_job(directory / str(index), approach, settings | {"seed": seed}, sizes=SIZES)
    return len(SEEDS) * len(jobs)


def benchmark_report(options: Namespace) -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        job_count = write_sweep(Path(directory))
        default, _ = measure_time(lambda: run_module("osr_bench", "report", directory))
        nearest, _ = measure_time(lambda: run_module("osr_bench", "report", directory, "--nearest"))
    yield create_overhead_row(
        f"`report --nearest`, {job_count:,} jobs, against `report`", nearest, default, 1.5
    )
