"""Training with synthetic negatives. They enter the training batches, and no split of the `Dataset`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from safetensors.numpy import load_file

from osr_bench.config.job import Job
from osr_bench.data.sources import Source
from osr_bench.pipeline.backbone_stage import WEIGHTS_FILE, BackboneStage
from osr_bench.pipeline.checks import choose_monitor, uses_synthetic_negatives
from osr_bench.pipeline.head_stages import create_training_stage
from osr_bench.pipeline.network_stages import OUTPUTS_FILE, TrainingStage
from osr_bench.pipeline.stage import Runtime
from osr_bench.pipeline.synthetic_stages import SyntheticFeatureStage, SyntheticImageStage

if TYPE_CHECKING:
    from osr_bench.data.datamodule import OpenSetData
    from osr_bench.training import OpenSetModule
    from osr_bench.training.inference_module import InferenceModule


class SyntheticEmbeddingStage(SyntheticFeatureStage):
    """The outputs of the network's frozen backbone on synthetic images, which all losses share."""

    def __post_init__(self) -> None:
        assert self.network.backbone is not None
        self.backbone: BackboneStage = self.network.backbone
        self.parents = [self.backbone, *self.images.parents]

    def get_key_fields(self) -> dict[str, Any]:
        return {
            "synthetic": self.images.get_key_fields(),
            "weights": self.backbone.entry.files[WEIGHTS_FILE],
            "precision": self.images.config.trainer.precision,
            **self.backbone.get_architecture_fields(),
            **self.backbone.get_definition_fields(),
        }

    def load_module(self, runtime: Runtime) -> "InferenceModule":
        from osr_bench.models.network import to_channels_last
        from osr_bench.training.inference_module import FrozenBackbone

        return FrozenBackbone(to_channels_last(self.backbone.frozen_backbone.to_sequential()))


@dataclass
class SyntheticTrainingStage(TrainingStage):
    """A network whose loss gets the `negatives`, which are generated only if it has to be trained."""

    negatives: Sequence[SyntheticImageStage] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        # The last parent remains the one whose weights this network starts from.
        self.parents = [*(parent for images in self.negatives for parent in images.parents), *self.parents]
        self.keeps_real_negatives = self.config.synthetic.negatives.mode != "replace"

    def get_key_fields(self) -> dict[str, Any]:
        return super().get_key_fields() | {
            "synthetic": [images.get_key_fields() for images in self.negatives],
            "real_negatives": self.keeps_real_negatives and bool(self.dataset.counts["train"]["negative"]),
        }

    def build_module(
        self, splits: Sequence[str], runtime: Runtime, for_training: bool = False
    ) -> tuple["OpenSetModule", "OpenSetData"]:
        from osr_bench.data.added_negatives import DataWithAddedNegatives

        if not for_training:
            return super().build_module(splits, runtime)
        # First, because generating them changes the random state that the module is built with.
        added = [(self._load_negatives(images, runtime), len(images.rows)) for images in self.negatives]
        module, data = super().build_module(splits, runtime, for_training)
        module.monitor = choose_monitor(module, self.config, self.dataset)
        return module, DataWithAddedNegatives(data, added, self.keeps_real_negatives)

    def _load_negatives(self, images: SyntheticImageStage, runtime: Runtime) -> Source:
        from osr_bench.data.added_negatives import PaddedImages

        if not self.config.has_fixed_embeddings:
            return PaddedImages(images.load_source(runtime), images.preprocessor.crop.size)
        entry = SyntheticEmbeddingStage(images, self).get_or_build_entry(runtime)
        return load_file(entry.path / OUTPUTS_FILE)["features"]


def add_synthetic_negatives(stage: TrainingStage, job: Job) -> TrainingStage:
    """Return `stage`, with synthetic negatives in each training of its chain whose loss takes negatives."""
    config, dataset = stage.config, stage.dataset
    if not (job.synthetic_negative_approaches and uses_synthetic_negatives(config, dataset)):
        return stage
    previous = stage.previous and add_synthetic_negatives(stage.previous, job)
    if stage.training.name not in job.synthetic_negative_approaches:
        return replace(stage, previous=previous)
    softmax = create_training_stage(config, dataset, [job.softmax_training])
    negatives = [
        SyntheticImageStage(config, dataset, "negatives", name, None if name == "noise" else softmax)
        for name in config.protocol.synthetic_negatives
    ]
    return SyntheticTrainingStage(
        config, dataset, stage.training, stage.backbone, previous, stage.probe, negatives
    )


def count_synthetic_negatives(stage: TrainingStage | None) -> dict[str, int]:
    """Return each generator's number of negatives in the training of `stage` or of its ancestors."""
    if isinstance(stage, SyntheticTrainingStage):
        return {images.name: len(images.rows) for images in stage.negatives}
    return count_synthetic_negatives(stage.previous) if stage else {}
