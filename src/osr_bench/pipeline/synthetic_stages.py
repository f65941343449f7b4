"""The stages of synthetic images: their pixels, and a network's outputs on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from osr_bench.config.registry import Component
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.source_hash import get_code_version
from osr_bench.config.synthetic import GENERATOR_NAMES, GeneratorName, GeneratorSettings, Role
from osr_bench.data.sources import CachedImages, Source
from osr_bench.labels import UNKNOWN
from osr_bench.pipeline.dataset import Dataset, create_image_preprocessor
from osr_bench.pipeline.network_stages import OUTPUTS_FILE, TrainingStage
from osr_bench.pipeline.shards import PIXELS
from osr_bench.pipeline.stage import Runtime, Stage
from osr_bench.utils.progress import create_progress_bar
from osr_bench.utils.tensors import as_tensor, save_tensors

if TYPE_CHECKING:
    from osr_bench.data.preprocessing import ImagePreprocessor
    from osr_bench.data.sampling import Rows
    from osr_bench.training.inference_module import InferenceModule
    from osr_bench.training.synthetic_images import PixelAttack

ROWS_FILE = "rows.npy"
MAX_DEFAULT_COUNT = 10_000  # It resolves an FPR of 0.0001, and takes 1.5 GB at 224 pixels.
KNOWNS_PER_NEGATIVE = 4  # For each generator.
# A network that is trained for these scorers rejects by the level of its logits, which log-odds ignore.
LOGIT_SCORERS = ("maxlogit", "energy_score")


class _GeneratorCode(Component):
    """The generators as a built-in component, so that an edit of their source misses the store."""

    @property
    def import_path(self) -> str:
        return self.location


GENERATOR_CODE = _GeneratorCode("module", "synthetic", "osr_bench.training.synthetic_images:PixelAttack")


@dataclass
class SyntheticImageStage(Stage):
    """One generator's images, at the size of the network's inputs.

    Attributes:
        role: Unknowns start from test unknowns, and negatives from training knowns. Their noise differs.
        network: The attacked network. None for noise.
    """

    config: PipelineConfig
    dataset: Dataset
    role: Role
    name: GeneratorName
    network: TrainingStage | None
    kind = "synthetic"

    def __post_init__(self) -> None:
        self.parents = [self.network] if self.network else []
        self.settings: GeneratorSettings = getattr(self.config.synthetic, self.role)
        self.split = "test" if self.role == "unknowns" else "train"
        self.entropy = [GENERATOR_NAMES.index(self.name), int(self.role == "negatives"), self.config.seed]

    @cached_property
    def rows(self) -> "Rows":
        """For adversarial images, each original's row in its split. Otherwise, the images' indices."""
        labels, is_negative = self.dataset.labels[self.split], self.role == "negatives"
        candidates = np.flatnonzero(labels >= 0 if is_negative else labels == UNKNOWN)
        default_count = -(-len(candidates) // KNOWNS_PER_NEGATIVE) if is_negative else len(candidates)
        count = self.settings.count or min(MAX_DEFAULT_COUNT, default_count or int((labels >= 0).sum()))
        if self.name != "adversarial":
            return np.arange(count)
        return np.sort(np.random.default_rng(self.entropy).permutation(candidates)[:count])

    @cached_property
    def preprocessor(self) -> "ImagePreprocessor":
        return create_image_preprocessor(self.config, self.dataset.photos, self.dataset.bit_depth)

    def get_key_fields(self) -> dict[str, Any]:
        config = self.config
        fields = {
            "generator": [self.role, self.name],
            "count": len(self.rows),
            "size": config.data.image_size,
            "seed": config.seed,
            **get_code_version(GENERATOR_CODE),
        }
        if self.network:
            fields |= self.network.get_output_key_fields() | {"steps": self.settings.steps}
        if self.name == "adversarial":
            samples = self.dataset.get_sample_key(config, self.split), config.get_decoding_key_fields()
            fields |= {"epsilon": self.settings.epsilon, "samples": list(samples)}
        return fields

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        """Each rank makes one whole batch at a time, which bounds memory, and rank 0 appends them."""
        distributed, batch_size = runtime.distributed, self.config.data.batch_size
        create_batch, file = self._create_generator(runtime), output_directory / PIXELS
        batches = np.split(self.rows, range(batch_size, len(self.rows), batch_size))
        starts = range(0, len(batches), distributed.size)
        with distributed.propagate_errors():
            for start in create_progress_bar(starts, f"Generating {self.name} {self.role}", unit="batch"):
                index = start + distributed.rank
                blocks = distributed.gather(create_batch(batches[index]) if index < len(batches) else b"")
                if distributed.is_rank_zero:
                    with file.open("ab" if start else "wb") as stream:
                        stream.writelines(blocks)
            if distributed.is_rank_zero and self.name == "adversarial":
                np.save(output_directory / ROWS_FILE, self.rows)
        return {"protocol": self.config.protocol.name, "generator": self.name, "images": len(self.rows)}

    def load_source(self, runtime: Runtime) -> Source:
        """Return the images, which are read from the disk a batch at a time. Every rank calls this."""
        file, indices = self.get_or_build_entry(runtime).path / PIXELS, np.arange(len(self.rows))
        crop = replace(self.preprocessor.crop, size=self.preprocessor.size)
        return CachedImages([file], np.zeros_like(indices), indices, crop)

    def _create_generator(self, runtime: Runtime) -> Callable[["Rows"], bytes]:
        from osr_bench.training.synthetic_images import draw_noise
        from osr_bench.training.trainer import choose_device

        config, dataset, size = self.config, self.dataset, self.preprocessor.size
        noise_arguments = size, dataset.protocol.num_known
        if not self.network:
            return lambda rows: draw_noise(self.entropy, rows, *noise_arguments)[0].tobytes()
        device = choose_device(config.trainer.accelerator, config.trainer.devices, runtime.distributed)
        attack = self._create_attack(self.network, device, runtime)

        def create_fooling_batch(rows: "Rows") -> bytes:
            noise, targets = (as_tensor(a, device) for a in draw_noise(self.entropy, rows, *noise_arguments))
            return attack.create_fooling_images(noise, targets).cpu().numpy().tobytes()

        if self.name == "fooling":
            return create_fooling_batch
        source = runtime.distributed.run_on_rank_zero(lambda: dataset.get_sources(config))[self.split]
        start = round((self.preprocessor.crop.size - size) / 2)

        def create_adversarial_batch(rows: "Rows") -> bytes:
            pixels = as_tensor(source[rows][:, start : start + size, start : start + size], device)
            labels = as_tensor(dataset.labels[self.split][rows], device)
            images = attack.create_adversarial_images(pixels, labels, self.settings.epsilon)
            return images.cpu().numpy().tobytes()

        return create_adversarial_batch

    def _create_attack(self, network: TrainingStage, device: torch.device, runtime: Runtime) -> "PixelAttack":
        from osr_bench.training.frozen_layers import AUTOCAST_DTYPES
        from osr_bench.training.synthetic_images import PixelAttack
        from osr_bench.training.trainer import resolve_precision

        trainer = self.config.trainer
        return PixelAttack(
            load_image_module(network, runtime).to(device).eval().requires_grad_(False),
            self.preprocessor.transform_batch,
            self.dataset.protocol.num_known,
            "logit" if network.training.scorer.name in LOGIT_SCORERS else "log_odds",
            self.settings.steps,
            AUTOCAST_DTYPES.get(resolve_precision(trainer.precision, trainer.accelerator)),
        )


@dataclass
class SyntheticFeatureStage(Stage):
    """A network's features and logits on synthetic images."""

    images: SyntheticImageStage
    network: TrainingStage
    kind = "features"

    def __post_init__(self) -> None:
        self.parents = [self.network, *self.images.parents]

    def get_key_fields(self) -> dict[str, Any]:
        """The key holds the images' key fields, not their entry, so stored features outlive the images."""
        return {"synthetic": self.images.get_key_fields()} | self.network.get_output_key_fields()

    def load_module(self, runtime: Runtime) -> "InferenceModule":
        return load_image_module(self.network, runtime)

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        from osr_bench.data.datamodule import OpenSetData
        from osr_bench.data.loading import Batches
        from osr_bench.training.loops import Loops

        images, config, count = self.images, self.images.config, len(self.images.rows)
        data = OpenSetData(
            {images.name: Batches(images.load_source(runtime), np.full(count, UNKNOWN))},
            batch_size=config.data.batch_size,
            seed=config.seed,
            preprocessor=images.preprocessor,
            workers=config.data.workers,
        )
        outputs = Loops(config, runtime.distributed).extract_outputs(
            self.load_module(runtime), data, f"Extracting {images.name} features", count
        )
        if runtime.distributed.is_rank_zero:
            tensors = {"features": outputs.features, "logits": outputs.logits}
            save_tensors(tensors, output_directory / OUTPUTS_FILE)
        return {"protocol": config.protocol.name, "split": f"{images.name} {images.role}"}


def load_image_module(network: TrainingStage, runtime: Runtime) -> "InferenceModule":
    """Return the trained module from pixels to logits, which includes a frozen backbone."""
    from osr_bench.training.loops import build_module

    if not (network.backbone and network.config.has_fixed_embeddings):
        return network.build_module([], runtime)[0]
    network.backbone.get_or_build_entry(runtime)
    backbone, known_count = network.backbone.load_backbone(), network.dataset.protocol.num_known
    module = build_module(network.training.network, backbone, known_count, network.config.seed)
    prefixes = "network.early.", "network.late."
    frozen = {name: tensor for name, tensor in module.state_dict().items() if name.startswith(prefixes)}
    module.load_state_dict(frozen | network.load_weights())
    return module


def create_unknown_stages(network: TrainingStage) -> dict[str, SyntheticFeatureStage]:
    """Return a stage for each name in `protocol.synthetic_unknowns`."""
    config, stages = network.config, {}
    for name in config.protocol.synthetic_unknowns:
        attacked = None if name == "noise" else network
        images = SyntheticImageStage(config, network.dataset, "unknowns", name, attacked)
        stages[str(name)] = SyntheticFeatureStage(images, network)
    return stages
