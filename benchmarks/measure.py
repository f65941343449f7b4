"""Timing, memory and the rows of the output."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import joblib
import torch

T = TypeVar("T")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
HEADER = "| work | ours | peer | result | target | peak GB | notes |\n" + "| --- " * 7 + "|"


@dataclass(frozen=True)
class Row:
    work: str
    ours: float | None
    peer: float | None
    result: str
    target: str
    met: bool
    peak_gb: float | None = None
    notes: str = ""

    def __str__(self) -> str:
        ours, peer = (
            "" if s is None else f"{s:.3g} s" if s < 1000 else f"{s:.0f} s" for s in (self.ours, self.peer)
        )
        peak = "" if self.peak_gb is None else f"{self.peak_gb:.1f}"
        target = self.target if self.met else f"{self.target}, **missed**"
        return f"| {self.work} | {ours} | {peer} | {self.result} | {target} | {peak} | {self.notes} |"


def describe_machine() -> str:
    processor = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0] or "CPU"
    host = f"{joblib.cpu_count()} cores of {processor} ({torch.backends.cpu.get_cpu_capability()})"
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    return f"Device: {device}. Host: {host}. torch {torch.__version__}."


def create_speedup_row(work: str, ours: float, peer: float, target: float, **fields: Any) -> Row:
    return Row(
        work,
        ours,
        peer,
        f"{peer / ours:.{2 if peer < 10 * ours else 0}f}x faster",
        f"{target:g}x",
        peer / ours >= target,
        **fields,
    )


def create_overhead_row(work: str, ours: float, peer: float, target: float, **fields: Any) -> Row:
    return Row(
        work, ours, peer, f"{ours / peer:.2f}x the time", f"{target:g}x", ours / peer <= target, **fields
    )


def read_clock() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_time(work: Callable[[], T]) -> tuple[float, T]:
    start = read_clock()
    result = work()
    return read_clock() - start, result


def measure_min_time(work: Callable[[], object], repeats: int) -> float:
    return min(measure_time(work)[0] for _ in range(repeats))


def get_peak_gb() -> float:
    """This process's peak resident memory. Unlike getrusage's, it is not inherited from the parent."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def run_in_subprocess(work: Callable[..., T], *args: Any) -> T:
    """Run in a fresh process, so that no side inherits the other's memory or settings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def require_agreement(subject: str, difference: float, tolerance: float = 1e-4) -> str:
    if not difference <= tolerance:
        raise SystemExit(f"{subject} differs from its peer by {difference:.2g}, more than {tolerance:g}.")
    return f"agrees to {difference:.0e}"
