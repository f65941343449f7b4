"""Training epochs and feature extraction, with the default settings of a 200-epoch job."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from benchmarks import plain_recipe
from benchmarks.images import CROP, cache_images, sample_files
from benchmarks.measure import (
    DEVICE,
    Row,
    create_speedup_row,
    get_peak_gb,
    measure_time,
    read_clock,
    run_in_subprocess,
)
from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.hyperparameters import Switch
from osr_bench.config.training_sections import MODULE_TRAINER_KEYS
from osr_bench.data.augmentation import Augmentation
from osr_bench.data.datamodule import Batch, OpenSetData
from osr_bench.data.decoding import Crop
from osr_bench.data.loading import Batches
from osr_bench.data.preprocessing import ImagePreprocessor
from osr_bench.models.backbones.resnet import build_resnet
from osr_bench.models.backbones.wide_resnet import build_wide_resnet
from osr_bench.models.network import Network
from osr_bench.posthoc.callback import OutputCollector
from osr_bench.training import PROSER, OpenSetModule, Softmax
from osr_bench.training.acceleration import Acceleration
from osr_bench.training.recipe import TrainingRecipe
from osr_bench.training.trainer import create_trainer
from osr_bench.utils.distributed import SINGLE_PROCESS

ON_GPU = DEVICE.type == "cuda"
CLASS_COUNT = 31
SAMPLE_COUNT = 31_793 if ON_GPU else 128  # Protocol 2's training set, where the device allows.
LABELS = np.arange(SAMPLE_COUNT) % CLASS_COUNT
# A GPU's first epoch compiles and captures, and its second copies the split to the device.
EPOCH_COUNT = 3 if ON_GPU else 2
WARMUP_BATCHES = 20 if ON_GPU else 1


class Timing(NamedTuple):
    epochs: list[float]
    peak_gb: float
    extraction: float


def read_defaults(file: str) -> dict[str, Any]:
    return yaml.safe_load((CONFIG_DIR / file).read_bytes())


def read_recipe(optimizer: str) -> TrainingRecipe:
    return TrainingRecipe.from_config(read_defaults(f"optimizer/{optimizer}.yaml"))


def create_datamodule(
    batches: dict[str, Batches], batch_size: int = 64, seed: int = 0, size: int = 224
) -> OpenSetData:
    preprocessor = ImagePreprocessor(Crop(size, size), size, Augmentation(True, 10))
    return OpenSetData(batches, batch_size=batch_size, seed=seed, preprocessor=preprocessor, workers=None)


def create_default_trainer(
    callback: Callback, compile: Switch = "auto", pixel_count: int = 0, **settings: Any
) -> Trainer:
    defaults = read_defaults("trainer/default.yaml")
    settings = {key: value for key, value in defaults.items() if key not in MODULE_TRAINER_KEYS} | settings
    acceleration = Acceleration(settings.pop("cuda_graph"), compile, pixel_count)
    return create_trainer(settings, SINGLE_PROCESS, [callback, acceleration])


class EpochTimer(Callback):
    """Times the first EPOCH_COUNT epochs of a run, and stops it."""

    capturable = True  # Otherwise the steps would run eagerly.

    def on_train_start(self, *_: Any) -> None:
        self.times = [read_clock()]

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self.times.append(read_clock())
        trainer.should_stop = len(self.times) > EPOCH_COUNT


def time_epochs(module: OpenSetModule, data: OpenSetData, **settings: Any) -> list[float]:
    timer = EpochTimer()
    create_default_trainer(timer, limit_val_batches=0, **settings).fit(module, datamodule=data)
    return np.diff(timer.times).tolist()


class ReleasedPROSER(PROSER):
    """The authors' release gets the dummy's logit from a second pass through the backbone, eagerly."""

    def loss(self, batch: Batch) -> Tensor:
        def run_late_twice(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
            # The logits depend on both passes, so that the backward pass also runs through both.
            features, first_logits = Network.forward_late(self.network, first)
            _, second_logits = Network.forward_late(self.network, second)
            return features, torch.cat([second_logits[:, :-1], first_logits[:, -1:]], dim=1)

        vars(self.network).update(
            forward_late=lambda hidden: run_late_twice(hidden, hidden),
            forward=lambda inputs: run_late_twice(self.network.early(inputs), self.network.early(inputs)),
        )
        return super().loss(batch)


def _create_resnet_module(module_class: type[OpenSetModule], **settings: Any) -> OpenSetModule:
    network = Network(build_resnet(50), 512, CLASS_COUNT)
    module = module_class(network, read_recipe("adam"), 0, **settings)
    if module.head_spec:
        network.set_head(module.head_spec)
    return module


def _time_ours(directory: Path, compile: Switch) -> Timing:
    with TemporaryDirectory() as store_root:
        data = create_datamodule(
            {"train": Batches(cache_images(directory, SAMPLE_COUNT, store_root), LABELS)}
        )
        epochs, peak = time_epochs(_create_resnet_module(Softmax), data, compile=compile), get_peak_gb()
        for limit in (WARMUP_BATCHES, None):  # As in a job, each extraction starts with a new module.
            module, pixel_count = _create_resnet_module(Softmax), SAMPLE_COUNT * CROP.size**2
            trainer = create_default_trainer(
                OutputCollector(), compile, pixel_count, limit_predict_batches=limit
            )
            start = read_clock()
            trainer.predict(module, datamodule=data, return_predictions=False)
        return Timing(epochs, peak, read_clock() - start)


def _time_peer(directory: Path, mixed: bool) -> Timing:
    recipe, files = plain_recipe.PlainRecipe(50, CLASS_COUNT, mixed), sample_files(directory, SAMPLE_COUNT)
    # Whole batches, so that cuDNN tunes no new shape during the timed epoch.
    labels = np.resize(LABELS, SAMPLE_COUNT - SAMPLE_COUNT % 64)
    train, ordered = (plain_recipe.create_loader(files, labels, CROP, shuffle) for shuffle in (True, False))
    recipe.train_epoch(islice(train, WARMUP_BATCHES))
    epoch, peak = measure_time(lambda: recipe.train_epoch(train))[0], get_peak_gb()
    recipe.predict_logits(islice(ordered, WARMUP_BATCHES))
    return Timing([epoch], peak, measure_time(lambda: recipe.predict_logits(ordered))[0])


def _describe_rate(sample_count: int, epochs: list[float]) -> str:
    return f"{sample_count / epochs[-1]:,.{0 if ON_GPU else 1}f} images/s"


def benchmark_training(options: Namespace) -> Iterator[Row]:
    mixed_name = "mixed precision" if plain_recipe.HAS_BFLOAT16 else "channels-last (no native bfloat16)"
    plain, mixed = (run_in_subprocess(_time_peer, options.images, mixed) for mixed in (False, True))
    peers = [("the plain recipe", plain, 3, 2.5), (mixed_name, mixed, 1.25, 1.25)]
    for compile in ("auto", True)[: 1 + options.compile]:
        ours = run_in_subprocess(_time_ours, options.images, compile)
        variant = ", `compile=true`" * (compile is True)
        for name, peer, target, _ in peers:
            rates = [_describe_rate(SAMPLE_COUNT, timing.epochs) for timing in (ours, peer)]
            notes = f"{rates[0]} against {rates[1]}; our first epoch takes {ours.epochs[0]:.0f} s"
            work = f"ResNet-50 epoch{variant}, against {name}"
            yield create_speedup_row(
                work, ours.epochs[-1], peer.epochs[-1], target, peak_gb=ours.peak_gb, notes=notes
            )
        for name, peer, _, target in peers:
            work = f"ResNet-50 extraction{variant}, against {name}"
            notes = _describe_rate(SAMPLE_COUNT, [ours.extraction])
            yield create_speedup_row(work, ours.extraction, peer.extraction, target, notes=notes)


def _create_random_split(sample_count: int, size: int, class_count: int) -> dict[str, Batches]:
    pixels = np.random.default_rng(0).integers(256, size=(sample_count, size, size, 3), dtype=np.uint8)
    return {"train": Batches(pixels, np.arange(sample_count) % class_count)}


def _time_wide_resnet(sample_count: int) -> list[float]:
    module = Softmax(Network(build_wide_resnet(40, 2), 128, 10), read_recipe("sgd"), 0)
    return time_epochs(module, create_datamodule(_create_random_split(sample_count, 32, 10), 128, size=32))


def benchmark_wide_resnet(options: Namespace) -> Iterator[Row]:
    sample_count = 391 * 128 if ON_GPU else 4 * 128  # CIFAR-10's training set, in whole batches.
    epochs = run_in_subprocess(_time_wide_resnet, sample_count)
    target, met = ("28,000 on an H100", sample_count / epochs[-1] >= 28_000) if ON_GPU else ("", True)
    rate, notes = _describe_rate(sample_count, epochs), f"the first epoch takes {epochs[0]:.0f} s"
    yield Row("WRN-40-2 epoch at 32 px, batch 128", epochs[-1], None, rate, target, met, notes=notes)


def _time_proser(module_class: type, sample_count: int) -> float:
    settings = read_defaults("config.yaml")["proser"]
    data = create_datamodule(_create_random_split(sample_count, 224, CLASS_COUNT), settings.pop("batch_size"))
    epoch_count = settings.pop("epochs")
    return time_epochs(_create_resnet_module(module_class, **settings), data, max_epochs=epoch_count)[-1]


def benchmark_proser(options: Namespace) -> Iterator[Row]:
    sample_count = 1024 if ON_GPU else 64
    ours, peer = (run_in_subprocess(_time_proser, cls, sample_count) for cls in (PROSER, ReleasedPROSER))
    notes = f"{_describe_rate(sample_count, [ours])}; both at the same precision"
    yield create_speedup_row("PROSER epoch, against its release's two passes", ours, peer, 1.5, notes=notes)
