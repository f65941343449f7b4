"""EVM, OpenMax and OSCR as library calls."""

from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import features, vast_peer
from benchmarks.features import OTHER_SHAPES, PROTOCOL_2, PROTOCOL_3, Shape
from benchmarks.measure import (
    DEVICE,
    Row,
    create_overhead_row,
    create_speedup_row,
    get_peak_gb,
    measure_min_time,
    measure_time,
    require_agreement,
    run_in_subprocess,
)
from osr_bench.posthoc import EVM, OpenMax

TABLE_A5: dict[str, list] = {
    "tail_size": [10, 25, 50, 75, 100, 150, 200, 300, 500, 1000],
    "distance_multiplier": [0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9, 1.0],
}
TABLE_A2: dict[str, list] = {
    "tail_size": [10, 100, 250, 500, 750, 1000],
    "distance_multiplier": [1.5, 1.7, 2.0, 2.3],
    "alpha": [2, 3, 5, 10],
}
CHECKED_POINTS = [(10, 1.0), (75, 0.5), (1000, 0.9)]
CLASS_FRACTION = 0.1


def _load_on_device(source: Shape | Path) -> dict[str, torch.Tensor]:
    return {name: array.to(DEVICE) for name, array in features.load_features(source).items()}


def _time_our_evm(source: Shape | Path, settings: dict[str, list], points: list[tuple[int, float]]) -> Any:
    data, grid = _load_on_device(source), EVM.grid(**settings)
    queries = data["val_features"]
    seconds, predictions = measure_time(
        lambda: grid.fit(data["train_features"], data["train_labels"]).predict(queries)
    )
    peak, probabilities = get_peak_gb(), {}
    for evm, (_, score) in zip(grid, predictions, strict=True):
        if (point := (vars(evm)["tail_size"], vars(evm)["distance_multiplier"])) in points:
            dense = evm.predict_proba(queries)
            require_agreement(
                "The pruned search", float((dense.amax(1) - evm.score_to_probability(score)).abs().max())
            )
            probabilities[point] = dense.cpu().numpy()
    return seconds, peak, [probabilities[point] for point in points]


@cache
def time_vast_evm_grid(checkout: Path, source: Shape | Path) -> tuple[float, list[int], list[Any]]:
    return run_in_subprocess(vast_peer.time_evm, checkout, source, TABLE_A5, CHECKED_POINTS, CLASS_FRACTION)


@cache
def time_our_evm_grid(source: Shape | Path) -> Any:
    return run_in_subprocess(_time_our_evm, source, TABLE_A5, CHECKED_POINTS)


def _create_evm_row(work: str, target: float, ours: Any, peer: Any, note: str) -> Row:
    (seconds, peak, actual), (peer_seconds, classes, expected) = ours, peer
    difference = max(np.abs(a[:, classes] - b).max() for a, b in zip(actual, expected, strict=True))
    return create_speedup_row(
        work, seconds, peer_seconds, target, peak_gb=peak, notes=require_agreement(work, difference) + note
    )


def _create_grid_row(name: str, source: Shape | Path, options: Namespace) -> Row:
    peer = time_vast_evm_grid(options.vast, source)
    note = f"; vast scaled up from {len(peer[1])} class(es), scored at {len(CHECKED_POINTS)} points"
    return _create_evm_row(f"EVM, 80 points, {name}", 100, time_our_evm_grid(source), peer, note)


def benchmark_evm_grid(options: Namespace) -> Iterator[Row]:
    yield _create_grid_row("protocol 2's size", PROTOCOL_2, options)


def benchmark_evm_shapes(options: Namespace) -> Iterator[Row]:
    for name, source in [*OTHER_SHAPES.items(), *((file.stem, file) for file in options.features)]:
        yield _create_grid_row(name, source, options)


def benchmark_evm_point(options: Namespace) -> Iterator[Row]:
    settings: dict[str, list] = {"tail_size": [75], "distance_multiplier": [0.7]}
    peer = run_in_subprocess(vast_peer.time_evm, options.vast, PROTOCOL_2, settings, [(75, 0.7)], 1)
    yield _create_evm_row(
        "EVM, one point", 3, run_in_subprocess(_time_our_evm, PROTOCOL_2, settings, [(75, 0.7)]), peer, ""
    )


def benchmark_evm_large(options: Namespace) -> Iterator[Row]:
    seconds, peak, _ = run_in_subprocess(_time_our_evm, PROTOCOL_3, TABLE_A5, [])
    large, small = (shape.train * (shape.train + shape.queries) for shape in (PROTOCOL_3, PROTOCOL_2))
    growth = seconds / time_our_evm_grid(PROTOCOL_2)[0]
    result, target = f"{growth:.1f}x protocol 2's time", f"{large / small:.1f}x, 4 GB"
    yield Row(
        "EVM, 80 points, protocol 3's size",
        seconds,
        None,
        result,
        target,
        growth <= large / small and peak < 4,
        peak,
    )


def _time_our_openmax(point: tuple[int, float]) -> Any:
    data, grid = _load_on_device(PROTOCOL_3), OpenMax.grid(**TABLE_A2)
    train = [data[f"train_{part}"] for part in ("features", "labels", "logits")]
    seconds, predictions = measure_time(
        lambda: grid.fit(*train).predict(data["val_features"], data["val_logits"])
    )
    scores = [
        score
        for scorer, (_, score) in zip(grid, predictions, strict=True)
        if (vars(scorer)["tail_size"], vars(scorer)["distance_multiplier"]) == point
    ]
    return seconds, get_peak_gb(), torch.stack(scores).sigmoid().cpu().numpy()


def benchmark_openmax_grid(options: Namespace) -> Iterator[Row]:
    point = (250, 1.5)
    seconds, peak, actual = run_in_subprocess(_time_our_openmax, point)
    peer, expected = run_in_subprocess(vast_peer.time_openmax, options.vast, PROTOCOL_3, TABLE_A2, point)
    notes = require_agreement("OpenMax", np.abs(actual - expected)[expected >= 0].max())
    notes += "; vast's scoring scaled up from 4 points"
    yield create_speedup_row(
        "OpenMax, 96 points, protocol 3's size", seconds, peer, 100, peak_gb=peak, notes=notes
    )


def benchmark_oscr(options: Namespace) -> Iterator[Row]:
    from sklearn.metrics import roc_auc_score

    from osr_bench.metrics import OSCR

    torch.manual_seed(0)
    target, label = torch.randint(-2, 3, (2, 10**6), device=DEVICE)
    score = torch.randn(10**6, dtype=torch.float64, device=DEVICE) + (target >= 0)

    def compute_metrics() -> Any:
        metric = OSCR().to(DEVICE)
        metric.update(label, score, target)
        return metric.compute()

    notes = require_agreement(
        "AUROC", abs(float(compute_metrics()["auroc"]) - roc_auc_score(target.cpu() >= 0, score.cpu())), 1e-12
    )
    yield create_overhead_row(
        "OSCR, 1 million samples, against torch.sort",
        measure_min_time(compute_metrics, 7),
        measure_min_time(score.sort, 7),
        2,
        notes=notes,
    )
