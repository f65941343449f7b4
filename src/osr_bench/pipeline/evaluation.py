"""From a job's stored predictions to its metrics and its files."""

import math
import platform
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from osr_bench.config.job import Job
from osr_bench.config.schema import Config
from osr_bench.labels import UNKNOWN
from osr_bench.metrics import Curve, oscr_curve
from osr_bench.pipeline.backbone_stage import WEIGHTS_FILE
from osr_bench.pipeline.head_stages import create_class_mapping
from osr_bench.pipeline.score_stage import PREDICTIONS_FILE, ScoreStage
from osr_bench.pipeline.stage import Runtime
from osr_bench.pipeline.synthetic_negatives import count_synthetic_negatives
from osr_bench.pipeline.thresholds import OperatingPoint
from osr_bench.protocols.protocol import OpenSetClass
from osr_bench.storage.job_directory import (
    FEATURES_FILE,
    HISTORY_FILE,
    ORIGIN_FILE,
    RESULT_FILE,
    SCORES_FILE,
    JobDirectory,
)
from osr_bench.storage.json_files import write_json
from osr_bench.storage.schemas import JobOrigin, JobResult, SectionMetrics
from osr_bench.storage.sections import BY_GROUP, BY_SOURCE, MAIN_SECTIONS, get_section
from osr_bench.storage.store import Store
from osr_bench.utils.atomic_io import open_atomic_file

LIBRARIES = (
    "osr-bench",
    "torch",
    "torchvision",
    "pytorch-lightning",
    "torchmetrics",
    "timm",
    "numpy",
    "pillow",
)


def evaluate_sections(
    scores: Mapping[str, np.ndarray], classes: Sequence[OpenSetClass], config: Config
) -> tuple[dict[str, SectionMetrics], dict[str, Curve], OperatingPoint]:
    """Return the metrics and the curve of each section, and the threshold of the thresholded metrics."""
    sources = sorted({entry.source for entry in classes if entry.label == UNKNOWN} - {""})
    sources += config.protocol.synthetic_unknowns
    metrics, curves = {}, {}
    for name in (*MAIN_SECTIONS, *(f"{BY_SOURCE}/{source}" for source in sources)):
        rows = get_section(name).select_rows(scores, [entry.source for entry in classes])
        curves[name] = oscr_curve(rows["label"], rows["score"], rows["target"])
        if name == "val":  # The first section.
            point = OperatingPoint(config, curves[name])
        metrics[name] = SectionMetrics(
            **_to_json_numbers(curves[name].summary() | point.compute_metrics(rows))
        )
    return metrics, curves, point


def compute_mean_metrics(sections: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return each metric's unweighted mean, or None if a section lacks it."""
    means: dict[str, Any] = {}
    for name in sections[0]:
        values = [section[name] for section in sections]
        if isinstance(values[0], Mapping):
            means[name] = compute_mean_metrics(values)
        else:
            means[name] = None if None in values else fmean(values)
    return means


def write_result(job: Job, stage: ScoreStage, directory: JobDirectory, runtime: Runtime) -> JobResult:
    """Write the job's files, `result.json` last, and log the result."""
    dataset, protocol, network = stage.dataset, stage.dataset.protocol, stage.network
    with np.load(stage.entry.path / PREDICTIONS_FILE) as file:
        scores = dict(file)
    for split in ("val", "test"):
        scores[f"{split}_target"] = dataset.labels[split].astype(np.int32)
        scores[f"{split}_class"] = protocol.splits[split].classes.astype(np.int32)
    synthetic_counts = {name: len(scores[f"{name}_score"]) for name in stage.synthetic_stages}
    scores |= {
        f"{name}_target": np.full(count, UNKNOWN, np.int32) for name, count in synthetic_counts.items()
    }
    metrics, curves, point = evaluate_sections(scores, protocol.classes, job.config)
    if network and "train" in stage.splits:  # Stored features have no labels, and a new fit needs them.
        scores["train_target"] = dataset.labels["train"].astype(np.int32)
    write_json(directory.path / ORIGIN_FILE, _describe_origin(stage, runtime.store))
    with open_atomic_file(directory.path / SCORES_FILE) as stream:
        np.savez(stream, **scores)
    if network and stage.stores_features:
        shutil.copyfile(stage.entry.path / FEATURES_FILE, directory.path / FEATURES_FILE)
        if history := network.read_history():
            write_json(directory.path / HISTORY_FILE, {"epochs": history})
            runtime.tracker.log_epochs(history, network.training.name)
    backbone = network and network.backbone
    main_sections = {name: metrics.pop(name) for name in MAIN_SECTIONS}
    by_source = {get_section(name).sources[0]: values.model_dump() for name, values in metrics.items()}
    fields = {
        **main_sections,
        BY_SOURCE: by_source,
        BY_GROUP: {
            group: compute_mean_metrics([by_source[source] for source in sources])
            for group, sources in protocol.source_groups.items()
        },
        "source_groups": protocol.source_groups,
        "threshold": point.describe_threshold(),
        "validates_on_train": protocol.validates_on_train,
        "wordnet_distances": protocol.wordnet_distances,
        "settings": job.settings,
        "data_fingerprint": dataset.fingerprint,
        "partial": protocol.partial,
        "missing_classes": protocol.missing_classes,
        "pretrained": None if dataset.stored_features else bool(backbone),
        "pretraining_overlap": backbone and create_class_mapping(backbone).find_overlap(),
        "pretrained_checksum": backbone and backbone.entry.files[WEIGHTS_FILE].split()[-1],
        "score": stage.scorer_class.score_name,
        "network": network and {"key": network.entry.path.name, **network.entry.info},
        "device": stage.entry.info["device"],
        "duplicates": dataset.count_duplicates(),
        "held_out_negatives": dataset.has_held_out_negatives,
        "class_fingerprints": dataset.class_fingerprints,
        "versions": _get_versions(job.config.model.backbone == "transformers")
        | stage.scorer_class.get_library_versions(),
        "counts": dataset.counts,
        "synthetic_unknowns": synthetic_counts,
        "synthetic_negatives": count_synthetic_negatives(network),
        "config": job.resolved,
        "classes": [vars(entry) for entry in protocol.classes],
    }
    result = JobResult.model_validate(fields)
    result.at_chance = result.list_chance_metrics()
    write_json(directory.path / RESULT_FILE, result)
    runtime.tracker.log_result(result, {name: curves[name] for name in MAIN_SECTIONS})
    return result


def _describe_origin(stage: ScoreStage, store: Store) -> JobOrigin:
    dataset = stage.dataset
    fields: dict[str, Any] = {
        "store": str(store.root),
        "directory": str(Path.cwd()),
        "scores": stage.entry.files,
    }
    if dataset.stored_features:
        fields["feature_width"] = dataset.stored_features.features.shape[1]
    if not stage.network:
        return JobOrigin(**fields)
    backbone = stage.network.backbone
    is_needed = backbone and (stage.config.has_fixed_embeddings or backbone.get_definition_fields())
    for source in filter(None, [stage.network, backbone if is_needed else None]):
        fields[source.kind] = {"key": source.entry.path.name, "weights": source.entry.files[WEIGHTS_FILE]}
    stages = {split: stage.create_feature_stage(split) for split in ("train", "val")}
    features = {name: store.get_path(each.kind, each.get_key_fields()).name for name, each in stages.items()}
    decoding = {"photos": dataset.photos, "bit_depth": dataset.bit_depth, "vocabulary": dataset.vocabulary}
    return JobOrigin.model_validate(fields | decoding | {"features": features})


def _to_json_numbers(values: Any) -> Any:
    if isinstance(values, dict):
        return {name: _to_json_numbers(value) for name, value in values.items()}
    return None if math.isnan(values) else float(values)


@cache
def _get_versions(uses_transformers: bool) -> dict[str, str]:
    names = [*LIBRARIES, *["transformers"] * uses_transformers]
    return {"python": platform.python_version()} | {name: version(name) for name in names}
