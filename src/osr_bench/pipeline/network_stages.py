"""The stages of a trained network: its weights, and its features and logits."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.torch import load_file

from osr_bench.config.identity import compute_model_checksum, get_architecture_code_version
from osr_bench.config.job import TrainingSpec, get_plugin_key_fields
from osr_bench.config.registry import resolve_component
from osr_bench.config.revisions import get_training_revision
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.source_hash import get_code_version
from osr_bench.data.sources import Source
from osr_bench.pipeline.backbone_stage import WEIGHTS_FILE, BackboneStage, build_seeded_backbone
from osr_bench.pipeline.dataset import Dataset
from osr_bench.pipeline.embeddings import EmbeddingCache
from osr_bench.pipeline.stage import Runtime, Stage
from osr_bench.protocols.protocol import Features
from osr_bench.storage.store import Store
from osr_bench.utils.tensors import save_tensors

if TYPE_CHECKING:
    from torch import Tensor, nn

    from osr_bench.data.datamodule import OpenSetData
    from osr_bench.data.preprocessing import Preprocessor
    from osr_bench.training import OpenSetModule

log = logging.getLogger(__name__)

CHECKPOINT_FILE = "last.ckpt"
HISTORY_FILE = "history.json"
OUTPUTS_FILE = "outputs.safetensors"


@dataclass
class TrainingStage(Stage):
    """One trained network.

    Attributes:
        backbone: The pretrained weights, if any.
        previous: The network that this one fine-tunes, if any.
        probe: The logistic regression that a network with an `Adapter` starts from.
    """

    config: PipelineConfig
    dataset: Dataset
    training: TrainingSpec
    backbone: BackboneStage | None
    previous: "TrainingStage | None" = None
    probe: "TrainingStage | None" = None
    kind = "networks"

    def __post_init__(self) -> None:
        self.parents = [parent for parent in (self.backbone, self.probe, self.previous) if parent]

    def get_key_fields(self) -> dict[str, Any]:
        config, training = self.config, self.training
        module_spec = training.network.modules[-1]
        module = resolve_component("module", module_spec.name)
        others = (
            resolve_component("scorer", training.scorer.name),
            resolve_component("backbone", training.network.backbone.name),
        )
        return {
            **self.get_input_key_fields(),
            **get_training_revision(module, config.optimizer.schedule),
            **get_code_version(module, *others),
            "module": [module_spec.name, module_spec.arguments],
            "scorer": [training.scorer.name, training.scorer.arguments],
            "samples": self.dataset.get_sample_key(config, "train", "val"),
            "data": config.get_data_key_fields() | {"batch_size": training.batch_size},
            "optimizer": config.optimizer.get_key_fields(),
            "trainer": config.trainer.get_key_fields() | get_plugin_key_fields(config) | {"max_epochs": None},
            "epochs": training.epochs,
            "seed": config.seed,
        }

    def get_input_key_fields(self) -> dict[str, Any]:
        """Return the key fields of the model and of the weights that this network starts from."""
        model, parent = self.config.model, self.parents[-1].entry if self.parents else None
        fields: dict[str, Any] = {"parent": parent and [parent.path.name, parent.files[WEIGHTS_FILE]]}
        if self.config.has_stored_features:
            return fields
        # Pretrained weights, with what their config says, are in the parent's checksum.
        files = self.backbone.get_definition_fields() if self.backbone else compute_model_checksum(model)
        code = get_architecture_code_version(model) if model.backbone == "torch" else {}
        return fields | {"model": model.get_network_key_fields() | files | code}

    def get_output_key_fields(self) -> dict[str, Any]:
        """Return what determines the trained network's outputs, besides its inputs."""
        return {
            "network": self.entry.path.name,
            "weights": self.entry.files[WEIGHTS_FILE],  # A network that is trained again may have others.
            "precision": self.config.trainer.precision,
        }

    def describe_entry(self, runtime: Runtime) -> dict[str, Any]:
        return {
            "device_count": runtime.distributed.size,
            "protocol": self.config.protocol.name,
            "approach": self.training.name,
            "trained_by": {"job": runtime.tracker.job_reference, "wandb_run": runtime.tracker.run_reference},
        }

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        from osr_bench.training.checkpoints import is_valid_checkpoint
        from osr_bench.training.loops import Loops

        training, distributed, checkpoint = (
            self.training,
            runtime.distributed,
            output_directory / CHECKPOINT_FILE,
        )
        module, data = self.build_module(["train", "val"], runtime, for_training=True)

        def log_epoch(history: list[dict[str, float | None]]) -> None:
            names = dict.fromkeys(["train/loss", "val/accuracy", "val/ccr_at_fpr/0.1", module.monitor])
            metrics = (
                f"{name} {value:.4f}" for name in names if (value := history[-1].get(name)) is not None
            )
            log.info(f"{training.name}, epoch {len(history)}/{training.epochs}: {', '.join(metrics)}")
            runtime.tracker.log_epochs(history, training.name)

        candidates = chain([checkpoint], self._find_stored_checkpoints(runtime.store))
        start = distributed.run_on_rank_zero(lambda: next(filter(is_valid_checkpoint, candidates), None))
        loops = Loops(self.config, distributed)
        best = loops.fit_network(training.name, module, data, training.epochs, checkpoint, start, log_epoch)
        if distributed.is_rank_zero:
            save_tensors(best.weights, output_directory / WEIGHTS_FILE)
            (output_directory / HISTORY_FILE).write_text(json.dumps(best.history), encoding="utf-8")
            if start and not checkpoint.exists():  # No epoch was left to run.
                shutil.copyfile(start, checkpoint)
        selection = {
            "monitor": module.monitor,
            "best_epoch": best.epoch,
            "precision": ", ".join(best.precisions),
        }
        return selection | self.describe_entry(runtime)

    def load_embeddings(self, split: str, runtime: Runtime) -> np.ndarray:
        """Return the fixed vectors that the network reads, shape (N, D)."""
        if self.backbone:
            self.backbone.get_or_build_entry(runtime)
            return EmbeddingCache(self.backbone, runtime).load_embeddings(split)
        inputs = self.dataset.protocol.splits[split].inputs
        assert isinstance(inputs, Features)
        return inputs.features.astype(np.float32, copy=False)

    def build_module(
        self, splits: Sequence[str], runtime: Runtime, for_training: bool = False
    ) -> tuple["OpenSetModule", "OpenSetData"]:
        """Return the module and its data, with the initial weights `for_training`, else the trained ones."""
        import torch

        from osr_bench.models.backbones.identity import build_identity_backbone
        from osr_bench.training.loops import build_module

        config, dataset = self.config, self.dataset
        encoded: Any = None
        if config.has_fixed_embeddings:
            encoded = {split: self.load_embeddings(split, runtime) for split in splits}
            torch.manual_seed(config.seed)
            backbone = build_identity_backbone(encoded[splits[0]].shape[1])
        elif self.backbone:
            self.backbone.get_or_build_entry(runtime)
            backbone, encoded = self.backbone.load_backbone(), self.backbone.encode_texts(splits)
        else:
            backbone = build_seeded_backbone(config, dataset)
        preprocessor = None
        if config.model.has_frozen_layers and self.backbone:
            encoded, preprocessor = self._run_frozen_layers(backbone.early, encoded, runtime, for_training)
            backbone = backbone._replace(early=torch.nn.Identity())
        parent_weights = self.previous.load_weights() if self.previous and for_training else None
        module = build_module(
            self.training.network,
            backbone,
            dataset.protocol.num_known,
            config.seed,
            parent_weights,
            config.trainer.label_smoothing,
        )
        module.monitor = config.trainer.monitor or module.monitor
        options: dict[str, Any] = {"preprocessor": preprocessor} if preprocessor else {}
        if for_training:
            if self.probe:
                probe, knowns = self.probe.load_head(), encoded["train"][dataset.labels["train"] >= 0]
                adapter: Any = module.network.feature_layer
                adapter.start_from_probe(module.network.head, **probe, embeddings=torch.from_numpy(knowns))
            scorer = resolve_component("scorer", self.training.scorer.name).instantiate(
                self.training.scorer.arguments
            )
            module.scorer = module.scorer if scorer.needs_training_set else scorer
            options |= {
                "batch_size": self.training.batch_size,
                "negatives": module.negatives,
                "calibrate": module.calibrates,
            }
        else:
            module.load_state_dict(self.load_weights())
        return module, dataset.create_datamodule(config, splits, runtime.distributed, encoded, **options)

    def compute_outputs(self, split: str, runtime: Runtime) -> tuple["Tensor", "Tensor"]:
        """Return the trained network's features and logits."""
        from osr_bench.training.loops import Loops

        module, data = self.build_module([split], runtime)
        # Of all splits, because one compilation serves them all.
        sample_count = 0 if self.config.has_fixed_embeddings else sum(map(len, self.dataset.labels.values()))
        loops = Loops(self.config, runtime.distributed)
        return loops.extract_outputs(module, data, f"Extracting {split} features", sample_count)[:2]

    def load_weights(self) -> dict[str, Any]:
        return load_file(self.entry.path / WEIGHTS_FILE)

    def load_head(self) -> dict[str, Any]:
        """Return the known classes' `weight` and any `bias`, or nothing if the head is not linear."""
        from osr_bench.models.network import get_linear_head

        return get_linear_head(self.load_weights(), self.dataset.protocol.num_known)

    def read_history(self) -> list[dict[str, Any]]:
        return json.loads((self.entry.path / HISTORY_FILE).read_bytes())

    def _run_frozen_layers(
        self, layers: "nn.Module", tokens: Mapping[str, Source], runtime: Runtime, is_cached: bool
    ) -> tuple[Mapping[str, Source], "Preprocessor | None"]:
        """Return the cached outputs of `layers`, or else the `tokens` and a preprocessor that runs them."""
        from osr_bench.training.frozen_layers import FrozenLayerPreprocessor
        from osr_bench.training.trainer import choose_device, resolve_precision

        trainer, settings = self.config.trainer, self.config.model.arguments["last_layer"]
        precision = resolve_precision(trainer.precision, trainer.accelerator)
        preprocessor = FrozenLayerPreprocessor(layers, precision, settings["frozen_dropout"])
        device = choose_device(trainer.accelerator, trainer.devices, runtime.distributed)
        counts = {split: len(self.dataset.labels[split]) for split in tokens}
        outputs = preprocessor.precompute_outputs(tokens, counts, device) if is_cached else None
        return (outputs, None) if outputs else (tokens, preprocessor)

    def _find_stored_checkpoints(self, store: Store) -> Iterator[Path]:
        """Yield the checkpoints of the shorter runs that this one begins with, the longest first.

        A corrupt entry of the same length counts too: its checkpoint holds all that the entry has lost.
        """
        key_fields, epochs = self.get_key_fields(), self.training.epochs
        # A cosine depends on the number of epochs. So may a callback, or it stopped the shorter run.
        is_extensible = self.config.optimizer.schedule in ("constant", "step", "cosine_restarts")
        shortest = 1 if is_extensible and not self.config.callbacks else epochs
        entries = [
            entry
            for entry in store.list_entries(self.kind)
            if entry.key_fields | {"epochs": epochs} == key_fields
            and shortest <= entry.key_fields["epochs"] <= epochs
        ]
        entries.sort(key=lambda entry: -entry.key_fields["epochs"])
        yield from (entry.path / CHECKPOINT_FILE for entry in entries if entry.verify_file(CHECKPOINT_FILE))


@dataclass
class FeatureStage(Stage):
    """A trained network's features and logits on one split."""

    network: TrainingStage
    split: str
    kind = "features"

    def __post_init__(self) -> None:
        self.parents = [self.network]

    def get_key_fields(self) -> dict[str, Any]:
        config = self.network.config
        return self.network.get_output_key_fields() | {
            "samples": self.network.dataset.get_sample_key(config, self.split),
            "data": config.get_data_key_fields(),
        }

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        features, logits = self.network.compute_outputs(self.split, runtime)
        if runtime.distributed.is_rank_zero:
            save_tensors({"features": features, "logits": logits}, output_directory / OUTPUTS_FILE)
        protocol, approach = self.network.config.protocol.name, self.network.training.name
        return {"protocol": protocol, "split": self.split, "approach": approach}
