"""Does mixed precision with batched augmentation learn as well as the plain recipe?"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback

from benchmarks import plain_recipe
from benchmarks.measure import Row, run_in_subprocess
from benchmarks.training import create_datamodule, create_default_trainer, read_recipe
from osr_bench.data.decoding import Crop
from osr_bench.data.loading import Batches
from osr_bench.models.backbones.resnet import build_resnet
from osr_bench.models.network import Network
from osr_bench.training import Softmax

SEEDS, EPOCHS, AVERAGED_EPOCHS = (0, 1, 2), 4, 2
CROP = Crop(32, 32)


class AccuracyRecorder(Callback):
    capturable = True  # Otherwise the steps would run eagerly.

    def __init__(self) -> None:
        self.values: list[float] = []

    def on_train_epoch_end(self, trainer: object, pl_module: object) -> None:
        self.values.append(vars(pl_module)["epoch_metrics"]["val/accuracy"])


def _train_ours(data: dict[str, np.ndarray], seed: int) -> list[float]:
    splits = {
        name: Batches(data[f"x_{part}"], data[f"y_{part}"])
        for name, part in [("train", "train"), ("val", "test")]
    }
    module = Softmax(Network(build_resnet(18), 512, 10), read_recipe("adam"), seed)
    accuracies = AccuracyRecorder()
    create_default_trainer(accuracies, max_epochs=EPOCHS).fit(
        module, datamodule=create_datamodule(splits, seed=seed, size=CROP.size)
    )
    return accuracies.values


def _train_plain(data: dict[str, np.ndarray], seed: int) -> list[float]:
    recipe = plain_recipe.PlainRecipe(18, 10)
    train, test = (
        plain_recipe.create_loader(data[f"x_{s}"], data[f"y_{s}"], CROP, s == "train")
        for s in ("train", "test")
    )
    accuracies = []
    for _ in range(EPOCHS):
        recipe.train_epoch(train)
        accuracies.append(float(np.mean(recipe.predict_logits(test).argmax(dim=1).numpy() == data["y_test"])))
    return accuracies


def _measure_accuracies(file: Path, ours: bool) -> np.ndarray:
    def measure_accuracy(seed: int) -> float:
        torch.manual_seed(seed)
        return float(np.mean((_train_ours if ours else _train_plain)(data, seed)[-AVERAGED_EPOCHS:]))

    data = dict(np.load(file))
    return np.array([measure_accuracy(seed) for seed in SEEDS])


def benchmark_accuracy(options: Namespace) -> Iterator[Row]:
    ours, plain = (run_in_subprocess(_measure_accuracies, options.cifar, side) for side in (True, False))
    error = np.sqrt((ours.var(ddof=1) + plain.var(ddof=1)) / len(SEEDS))
    first_epoch = EPOCHS - AVERAGED_EPOCHS + 1
    work = f"accuracy: ResNet-18, CIFAR-10, epochs {first_epoch} to {EPOCHS}, {len(SEEDS)} seeds"
    result = f"{ours.mean() - plain.mean():+.3f} ± {error:.3f}"
    notes = "; ".join(
        f"{name} {', '.join(f'{v:.3f}' for v in values)}"
        for name, values in [("ours", ours), ("plain", plain)]
    )
    yield Row(work, None, None, result, "no loss", ours.mean() > plain.mean() - 2 * error, notes=notes)
