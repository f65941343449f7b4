"""Vastlab/vast, called as the thesis called it: one grid call to fit, then inference for each point.

Its work is linear in the classes and the points, so a part of it is timed and scaled up.
"""

import importlib
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from benchmarks import features
from benchmarks.measure import DEVICE, measure_time

GPU = 0 if DEVICE.type == "cuda" else -1
BATCH_SIZE = 512


def _import_algorithm(checkout: Path, name: str) -> Any:
    # Its __init__ imports plotting libraries that these algorithms do not need.
    sys.modules["vast"] = package = ModuleType("vast")
    package.__path__ = [str(checkout / "vast")]
    return importlib.import_module(f"vast.opensetAlgos.{name}")


def _create_arguments(grid: dict[str, list]) -> SimpleNamespace:
    return SimpleNamespace(
        tailsize=grid["tail_size"],
        distance_multiplier=grid["distance_multiplier"],
        cover_threshold=[1.0],
        distance_metric="cosine",
        chunk_size=200,
    )


def _group_by_class(vectors: Tensor, labels: Tensor) -> dict[int, Tensor]:
    return {label: vectors[labels == label] for label in labels.unique().tolist()}


def _fit_models(
    training: Any, classes: list[int], train: dict[int, Tensor], arguments: Any
) -> dict[str, dict]:
    models: dict[str, dict] = defaultdict(dict)
    for point, (label, model) in training(classes, train, arguments, GPU):
        models[point][label] = model
    return models


def _run_inference(inference: Any, queries: Tensor, arguments: Any, model: dict) -> Tensor:
    batches = dict(enumerate(queries.double().split(BATCH_SIZE)))
    return torch.cat(
        [outputs for _, (_, outputs) in inference(list(batches), batches, arguments, GPU, model)]
    )


def time_evm(
    checkout: Path, source: Any, grid: dict[str, list], points: list[tuple[int, float]], class_fraction: float
) -> tuple[float, list[int], list[Any]]:
    """Return seconds for the whole grid, the fitted classes, and their probabilities at `points`."""
    vast = _import_algorithm(checkout, "EVM")
    data, arguments = features.load_features(source), _create_arguments(grid)
    train = _group_by_class(data["train_features"], data["train_labels"])
    by_size = sorted(train, key=lambda label: len(train[label]))
    count = max(1, round(class_fraction * len(train)))
    classes = sorted(by_size[(len(train) - count) // 2 :][:count])
    fitting, models = measure_time(lambda: _fit_models(vast.EVM_Training, classes, train, arguments))
    checked_models = [models[f"TS_{tail}_DM_{multiplier:.2f}_CT_1.00"] for tail, multiplier in points]
    scoring, outputs = measure_time(
        lambda: [
            _run_inference(vast.EVM_Inference, data["val_features"], arguments, m) for m in checked_models
        ]
    )
    scale = len(data["train_labels"]) / sum(len(train[label]) for label in classes)
    return scale * (fitting + scoring * len(models) / len(points)), classes, [p.numpy() for p in outputs]


def time_openmax(
    checkout: Path, source: Any, grid: dict[str, list], point: tuple[int, float]
) -> tuple[float, Any]:
    """Return seconds for the whole grid, and each alpha's top probability at `point` (-1 if rejected)."""
    vast = _import_algorithm(checkout, "openmax")
    data, arguments = features.load_features(source), _create_arguments(grid)
    revise = _import_algorithm(checkout, "heuristic").openmax_alpha
    correct = data["train_logits"].argmax(dim=1) == data["train_labels"]
    train = _group_by_class(data["train_features"][correct], data["train_labels"][correct])
    fitting, models = measure_time(lambda: _fit_models(vast.OpenMax_Training, list(train), train, arguments))

    def compute_scores() -> Tensor:
        model = models["TS_{}_DM_{:.2f}".format(*point)]
        inlier = _run_inference(vast.OpenMax_Inference, data["val_features"], arguments, model).float()
        return torch.stack([revise(inlier, data["val_logits"], alpha)[1] for alpha in grid["alpha"]])

    scoring, outputs = measure_time(compute_scores)
    return fitting + scoring * len(models), outputs.numpy()
