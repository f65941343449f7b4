"""Features to benchmark on: synthetic ones at the protocols' sizes, or the user's."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Shape:
    """Gaussian classes around random centers. About half of the queries come from other classes."""

    classes: int = 31
    train: int = 31_793
    queries: int = 15_178
    width: int = 512
    noise: float = 1.5
    imbalance: float = 1.0  # The largest class's size over the smallest's.
    rectified: bool = False
    seed: int = 0


PROTOCOL_2 = Shape()
PROTOCOL_3 = Shape(classes=155, train=157_744, queries=62_795)
# Not used in tuning.
OTHER_SHAPES = {
    "separated": replace(PROTOCOL_2, noise=0.4, seed=1),
    "overlapping": replace(PROTOCOL_2, noise=6.0, seed=2),
    "unbalanced": replace(PROTOCOL_2, imbalance=100, seed=3),
    "2048-d": replace(PROTOCOL_2, width=2048, rectified=True, seed=4),
}


def load_features(source: Shape | Path) -> dict[str, Tensor]:
    """Return the `train_*` and `val_*` arrays of a `protocol=features` file."""
    if isinstance(source, Path):
        with np.load(source) as file:
            arrays = {name: torch.from_numpy(file[name]) for name in file if not name.startswith("test")}
        known = arrays["train_labels"] >= 0
        return {name: array[known] if name.startswith("train") else array for name, array in arrays.items()}
    generator = torch.Generator().manual_seed(source.seed)
    centers = torch.randn(2 * source.classes, source.width, generator=generator)
    head = centers[: source.classes].T * 10 / source.width
    frequencies = source.imbalance ** torch.linspace(0, 1, source.classes)
    arrays = {}
    for split, count, weights in [
        ("train", source.train, frequencies),
        ("val", source.queries, frequencies.repeat(2)),
    ]:
        classes = torch.multinomial(weights, count, replacement=True, generator=generator)
        features = torch.randn(count, source.width, generator=generator).mul_(source.noise)
        for part, part_classes in zip(features.split(8192), classes.split(8192), strict=True):
            part += centers[part_classes]
        arrays[f"{split}_features"] = features.relu_() if source.rectified else features
        arrays[f"{split}_logits"] = features @ head
        arrays[f"{split}_labels"] = classes.masked_fill(classes >= source.classes, -1)
    return arrays
