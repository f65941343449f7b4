"""Write job directories as docs/formats.md describes them, with random scores of a chosen quality."""

import math
import zlib

import numpy as np

from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.metrics import oscr_curve
from osr_bench.storage.job_directory import (
    HISTORY_FILE,
    RESULT_FILE,
    SCORES_FILE,
    STARTED_FILE,
)
from osr_bench.storage.json_files import write_json
from osr_bench.storage.sections import MAIN_SECTIONS, get_section

NETWORK = {
    "seed": 0,
    "model": "resnet50",
    "model.feature_dim": 512,
    "optimizer": "adam",
    "optimizer.lr": 0.001,
    "data.image_size": 224,
    "data.batch_size": 32,
    "trainer.max_epochs": 6,
}
SIZES = {"val": (120, 80, 0), "test": (100, 60, 150)}  # Knowns, negatives and unknowns.
CLASSES = [
    *({"id": f"k{label}", "name": f"known {label}", "label": label} for label in range(4)),
    *({"id": f"n{index}", "name": f"negative {index}", "label": NEGATIVE} for index in range(2)),
    *({"id": f"u{index}", "name": f"unknown {index}", "label": UNKNOWN} for index in range(6)),
]
TRAINED = ("softmax", "eos", "proser")
BACKBONES = {
    "resnet50": {"model.weights": "scratch"},
    "dinov2-small": {
        "model": "transformers",
        "model.architecture": "facebook/dinov2-small",
        "model.weights": "frozen",
    },
    "resnet18.a1_in1k": {
        "model": "timm",
        "model.architecture": "resnet18.a1_in1k",
        "model.weights": "finetune",
    },
}
SCORERS = (
    "msp",
    "maxlogit",
    "energy_score",
    "entropy",
    "openmax",
    "evm",
    "knn",
    "mahalanobis",
    "vim",
    "ghost",
)
UNSAFE_TEXT = "=1+1 a_b 5% R&D </script><img src=x>"


def create_settings(approach="softmax", settings=None):
    base = {} if approach in ("softmax", "eos") else {"base": "softmax"}
    return {"protocol": "2", "approach": approach, **NETWORK, **base, **(settings or {})}


def generate_scores(seed, quality, test_quality, sizes):
    """Return the arrays of `scores.npz`. The knowns' scores and accuracy increase with `quality`."""
    generator = np.random.default_rng(seed)
    scores = {}
    for split, (knowns, negatives, unknowns) in sizes.items():
        level = quality if split == "val" else test_quality
        classes = np.r_[np.arange(knowns) % 4, 4 + np.arange(negatives) % 2, 6 + np.arange(unknowns) % 6]
        target = np.array([entry["label"] for entry in CLASSES])[classes]
        is_correct = (target >= 0) & (generator.random(len(target)) < level / (level + 0.6))
        score = generator.normal(size=len(target)) + level * is_correct
        scores |= {
            f"{split}_label": np.where(is_correct, target, (classes + 1) % 4),
            f"{split}_score": score,
            f"{split}_probability": 1 / (1 + np.exp(-score)),
            f"{split}_target": target,
            f"{split}_class": classes,
        }
    return scores


def compute_section_metrics(scores, section):
    def to_json(value):
        if isinstance(value, dict):
            return {key: to_json(inner) for key, inner in value.items()}
        return None if math.isnan(value) else float(value)

    rows = get_section(section).select_rows(scores)
    return to_json(oscr_curve(rows["label"], rows["score"], rows["target"]).summary())


def generate_history(settings, val):
    """Return epochs whose metrics increase to the job's validation metrics."""
    epochs = settings.get("proser.epochs", settings["trainer.max_epochs"])
    peaks = {"val/accuracy": val["accuracy"], "val/auoscr": val["auoscr"], "val/confidence": val["auroc"]}
    if settings["approach"] == "proser":
        peaks |= {"val/dummy_auroc": val["auroc"], "val/dummy_confidence": val["auoscr"]}
    return [
        {"epoch": epoch, "train/loss": epoch**-0.5}
        | {key: peak and peak * (epoch / epochs) ** 0.2 for key, peak in peaks.items()}
        for epoch in range(1, epochs + 1)
    ]


def write_job(
    directory,
    approach="softmax",
    settings=None,
    quality=1.5,
    test_quality=None,
    sizes=SIZES,
    scores=None,
    history=None,
    **result,
):
    """Write a finished job to `directory`. Additional keyword arguments replace entries of `result.json`."""
    settings = create_settings(approach, settings)
    seed = zlib.crc32(repr(sorted(settings.items())).encode())
    scores = scores or generate_scores(seed, quality, test_quality or quality, sizes)
    sections = {section: compute_section_metrics(scores, section) for section in MAIN_SECTIONS}
    roles = ("known", "negative", "unknown")
    counts = {
        split: dict(zip(roles, sizes.get(split, (400, 200, 0)), strict=True)) for split in ("train", *sizes)
    }
    directory.mkdir(parents=True)
    write_json(directory / STARTED_FILE, {"settings": settings})
    if approach in TRAINED:
        epochs = history or generate_history(settings, sections["val"])
        write_json(directory / HISTORY_FILE, {"epochs": epochs})
    np.savez(directory / SCORES_FILE, **scores)
    provenance = {
        "settings": settings,
        "data_fingerprint": f"{zlib.crc32(settings['protocol'].encode()):08x}",
        "partial": False,
        "missing_classes": [],
        "pretrained": False,
        "classes": CLASSES,
        "counts": counts,
        "score": "log-odds",
    }
    write_json(directory / RESULT_FILE, sections | provenance | result)
    return directory


def get_evm_settings(tail_size, multiplier=0.5):
    return {
        "evm.tail_size": tail_size,
        "evm.distance_multiplier": multiplier,
        "evm.cover_threshold": 1.0,
        "evm.distance": "cosine",
    }


def get_openmax_settings(tail_size, multiplier, alpha):
    return {
        "openmax.tail_size": tail_size,
        "openmax.distance_multiplier": multiplier,
        "openmax.alpha": alpha,
        "openmax.distance": "cosine",
    }


def get_proser_settings(num_dummies, bias=True):
    return {"proser.num_dummies": num_dummies, "proser.epochs": 3, "proser.bias": bias}
