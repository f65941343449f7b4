"""The native detectors against pytorch-ood's: CPU time, memory and error, on one thread."""

import ctypes
import re
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_ood import detector as library
from torch import Tensor, nn

from benchmarks.measure import Row
from osr_bench import posthoc

TRAIN_COUNT, QUERY_COUNT, FEATURE_DIM, CLASS_COUNT = 20_000, 5_000, 512, 200
MAX_REPEATS, MAX_REPEATED_SECONDS = 3, 2
MAX_TIME_RATIO = 2  # The native scorers compute in float64, and the library in float32.


class Case(NamedTuple):
    """A native scorer, the library's detector, its input, and its outlier score from the native score."""

    scorer: posthoc.Scorer
    create_detector: Callable[[], Any]
    reads: str = "features"
    convert: Callable[[Tensor], Tensor] = torch.neg


def _list_cases(head: nn.Linear) -> list[Case]:
    map_head = nn.Sequential(nn.Flatten(), head)
    return [
        Case(posthoc.KNN(50), partial(library.KNN, None, 50)),
        Case(posthoc.KNN(1000), partial(library.KNN, None, 1000)),
        Case(posthoc.NNGuide(10, 1), partial(library.NNGuide, None, head, 10)),
        Case(
            posthoc.Mahalanobis(0), partial(library.Mahalanobis, None), convert=lambda s: -s / TRAIN_COUNT / 2
        ),
        Case(posthoc.RelativeMahalanobis(0), partial(library.RMD, None), convert=lambda s: -s / TRAIN_COUNT),
        Case(posthoc.ViM(256), partial(library.ViM, None, 256, head.weight, head.bias)),
        Case(posthoc.ReAct(90), partial(library.ReAct, None, map_head), "feature_maps"),
        Case(posthoc.ASH(90), partial(library.ASH, None, map_head, percentile=0.9), "feature_maps"),
        Case(posthoc.SCALE(85), partial(library.SCALE, None, map_head, 0.85), "feature_maps"),
        Case(posthoc.GEN(), partial(library.GEN, None, M=100), "logits", lambda s: (-s).exp() / 100),
        Case(posthoc.FDBD(), partial(library.fDBD, None, head), convert=lambda s: -s / (CLASS_COUNT - 1)),
        Case(posthoc.NCI(), partial(library.NCI, None, head, 1e-4)),
    ]


def _create_data() -> tuple[Tensor, Tensor, Tensor, nn.Linear]:
    """Return rectified Gaussian clusters, whose noise has a decaying spectrum, and their head."""
    torch.manual_seed(0)
    labels, centers = torch.arange(TRAIN_COUNT) % CLASS_COUNT, 0.3 * torch.randn(CLASS_COUNT, FEATURE_DIM)
    mixing = torch.randn(FEATURE_DIM, FEATURE_DIM) / torch.arange(1, FEATURE_DIM + 1)[:, None]
    train, queries = (
        (centers[labels[:count]] + torch.randn(count, FEATURE_DIM) @ mixing + 0.3).relu()
        for count in (TRAIN_COUNT, QUERY_COUNT)
    )
    head = nn.Linear(FEATURE_DIM, CLASS_COUNT).requires_grad_(False)
    head.weight.copy_(0.7 * centers)
    return train, labels, queries, head


def _read_memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _measure_usage(work: Callable[[], Tensor]) -> tuple[float, float, Tensor]:
    """Return the least CPU time of a few runs, the first run's additional peak memory, and the result."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    baseline, durations, peaks = _read_memory_mb("VmRSS"), [], []
    while len(durations) < MAX_REPEATS and sum(durations) < MAX_REPEATED_SECONDS:
        start = time.process_time()
        result = work()
        durations.append(time.process_time() - start)
        peaks.append(_read_memory_mb("VmHWM") - baseline)
    return min(durations), peaks[0], result


def benchmark_ood_library(options: Namespace) -> Iterator[Row]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    train, labels, queries, head = _create_data()
    train_logits, logits = head(train), head(queries)

    def run_scorer(scorer: posthoc.Scorer) -> Tensor:
        fitted = type(scorer)(**scorer.get_params())
        fitted.fit(train, labels, train_logits, posthoc.Head(head.weight, head.bias))
        return fitted.predict(queries, logits).score

    def run_detector(case: Case) -> Tensor:
        detector, shape = case.create_detector(), (-1, FEATURE_DIM, 1, 1)[: 2 + 2 * ("maps" in case.reads)]
        if detector.requires_fit:
            getattr(detector, f"fit_{case.reads}")(train.view(shape), labels)
        inputs = logits if case.reads == "logits" else queries.view(shape)
        return getattr(detector, f"predict_{case.reads}")(inputs)

    for case in _list_cases(head):
        ours, our_mb, score = _measure_usage(partial(run_scorer, case.scorer))
        peer, peer_mb, peer_score = _measure_usage(partial(run_detector, case))
        difference = (case.convert(score) - peer_score).abs().max() / case.convert(score).std()
        notes = (
            f"{our_mb:.0f} MB, peer {peer_mb:.0f} MB; differs by up to {difference:.0e} standard deviations"
        )
        result, is_met = f"{ours / peer:.2g}x the time", ours / peer <= MAX_TIME_RATIO
        yield Row(
            f"{case.scorer}, fit and scoring", ours, peer, result, f"{MAX_TIME_RATIO}x", is_met, notes=notes
        )
    torch.set_num_threads(thread_count)
