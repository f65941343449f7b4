"""Networks that are one linear layer on fixed embeddings, and that no optimizer trains."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from osr_bench.config.job import TrainingSpec
from osr_bench.config.registry import resolve_component
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.source_hash import get_code_version
from osr_bench.models.probe import fit_probe
from osr_bench.pipeline.backbone_stage import HEAD_FILE, WEIGHTS_FILE, BackboneStage
from osr_bench.pipeline.class_mapping import ClassMapping
from osr_bench.pipeline.dataset import Dataset
from osr_bench.pipeline.network_stages import TrainingStage
from osr_bench.pipeline.stage import Runtime
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.tensors import as_tensor, save_tensors

log = logging.getLogger(__name__)


class HeadStage(TrainingStage):
    """A subclass defines the head, and the key fields that determine it."""

    def get_head_key_fields(self) -> dict[str, Any]:
        raise NotImplementedError

    def create_head(self, runtime: Runtime) -> dict[str, Tensor]:
        """Return the `weight` and any `bias`. Every rank calls this."""
        raise NotImplementedError

    def get_key_fields(self) -> dict[str, Any]:
        code = get_code_version(resolve_component("module", "softmax"))
        return self.get_input_key_fields() | self.get_head_key_fields() | code

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        from osr_bench.training.trainer import resolve_precision

        head, trainer = self.create_head(runtime), self.config.trainer
        if runtime.distributed.is_rank_zero:
            head = {"bias": torch.zeros(len(head["weight"]))} | head
            save_tensors(
                {f"network.head.{name}": t for name, t in head.items()}, output_directory / WEIGHTS_FILE
            )
        # The precision of the backbone. A head always runs in float32.
        precision = resolve_precision(trainer.precision, trainer.accelerator) if self.backbone else "32-true"
        return {"monitor": None, "best_epoch": None, "precision": precision} | self.describe_entry(runtime)

    def compute_outputs(self, split: str, runtime: Runtime) -> tuple[Tensor, Tensor]:
        features = as_tensor(self.load_embeddings(split, runtime))
        return features, F.linear(features, **self.load_head())

    def read_history(self) -> list[dict[str, Any]]:
        return []


class ProbeStage(HeadStage):
    """A logistic regression on the known training samples."""

    def get_head_key_fields(self) -> dict[str, Any]:
        config = self.config
        fields: dict[str, Any] = {"probe": self.dataset.get_sample_key(config, "train", "val")}
        data = config.get_decoding_key_fields()
        return fields | ({"data": data, "precision": config.trainer.precision} if self.backbone else {})

    def create_head(self, runtime: Runtime) -> dict[str, Tensor]:
        from osr_bench.training.trainer import choose_device

        embeddings = {split: self.load_embeddings(split, runtime) for split in ("train", "val")}

        def fit_head() -> dict[str, Tensor]:
            device, arguments = (
                choose_device(
                    self.config.trainer.accelerator, self.config.trainer.devices, runtime.distributed
                ),
                [],
            )
            for split, values in embeddings.items():
                labels = self.dataset.labels[split]
                arguments += [as_tensor(array[labels >= 0], device) for array in (values, labels)]
            train, train_labels, val, val_labels = arguments
            probe = fit_probe(train, train_labels, val, val_labels, self.dataset.protocol.num_known)
            log.info(
                "Fitted a logistic regression on the embeddings. Validation chose "
                f"C={probe.inverse_penalty:g}."
            )
            return {"weight": probe.weight.cpu(), "bias": probe.bias.cpu()}

        return runtime.distributed.run_on_rank_zero(fit_head)


class PretrainedHeadStage(HeadStage):
    """The rows of a pretrained head that belong to the known classes."""

    def get_head_key_fields(self) -> dict[str, Any]:
        assert self.backbone is not None
        fields = {"head": self.backbone.entry.files[HEAD_FILE], "precision": self.config.trainer.precision}
        return fields | {"outputs": compute_digest(self._outputs)}

    def create_head(self, runtime: Runtime) -> dict[str, Tensor]:
        return {name: tensor[self._outputs] for name, tensor in self._head.items()}

    @cached_property
    def _head(self) -> dict[str, Tensor]:
        assert self.backbone is not None
        return load_file(self.backbone.entry.path / HEAD_FILE)

    @cached_property
    def _outputs(self) -> list[int]:
        assert self.backbone is not None
        return create_class_mapping(self.backbone).map_known_classes(len(self._head["weight"]))


class StoredHeadStage(HeadStage):
    """The `head_weight` and `head_bias` of a features file."""

    def get_head_key_fields(self) -> dict[str, Any]:
        assert self.dataset.stored_features is not None
        return {
            "head": [
                xxhash.xxh3_128_hexdigest(array.data) for array in self.dataset.stored_features.head.values()
            ]
        }

    def create_head(self, runtime: Runtime) -> dict[str, Tensor]:
        assert self.dataset.stored_features is not None
        return {name: as_tensor(array) for name, array in self.dataset.stored_features.head.items()}


def create_class_mapping(backbone: BackboneStage) -> ClassMapping:
    return ClassMapping(
        backbone.dataset.protocol.classes, backbone.info.labels, backbone.config.model.class_map
    )


def create_training_stage(
    config: PipelineConfig, dataset: Dataset, trainings: Sequence[TrainingSpec]
) -> TrainingStage:
    """Return the stage of the last training, with the earlier ones and any backbone as its ancestors."""
    has_backbone = config.model.weights != "scratch" and not config.has_stored_features
    backbone, first = BackboneStage(config, dataset) if has_backbone else None, trainings[0]
    stage_class, probe = TrainingStage, None
    if config.has_pretrained_head:
        stage_class = PretrainedHeadStage
    elif first.is_probe:
        stage_class = (
            StoredHeadStage if dataset.stored_features and dataset.stored_features.head else ProbeStage
        )
    elif first.network.feature_dim == "auto":
        probe = ProbeStage(config, dataset, replace(first, name="softmax"), backbone)
    stage = stage_class(config, dataset, first, backbone, probe=probe)
    for training in trainings[1:]:
        stage = TrainingStage(config, dataset, training, backbone, stage)
    return stage
