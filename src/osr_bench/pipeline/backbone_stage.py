"""The stage of a pretrained backbone's weights."""

import inspect
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.torch import load_file

from osr_bench.config.identity import compute_model_checksum, get_architecture_code_version
from osr_bench.config.job import ComponentSpec
from osr_bench.config.registry import resolve_component
from osr_bench.config.schema import PipelineConfig
from osr_bench.data.sources import Source, TrimmedTokens
from osr_bench.errors import InputError
from osr_bench.pipeline.dataset import Dataset
from osr_bench.pipeline.stage import Runtime, Stage
from osr_bench.storage.json_files import read_model, write_json
from osr_bench.storage.migrations import get_unverified_backbone_key_fields
from osr_bench.storage.schemas import ModelInfo
from osr_bench.storage.store import Entry, Store
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.paths import expand_path
from osr_bench.utils.tensors import save_tensors

if TYPE_CHECKING:
    from osr_bench.models.network import Backbone
    from osr_bench.models.pretrained import PretrainedModel

log = logging.getLogger(__name__)

WEIGHTS_FILE = "weights.safetensors"
HEAD_FILE = "head.safetensors"
MODEL_FILE = "model.json"


def build_seeded_backbone(config: PipelineConfig, dataset: Dataset, **options: Any) -> "Backbone":
    import torch

    from osr_bench.models.network import build_backbone

    torch.manual_seed(config.seed)
    spec = ComponentSpec(name=config.model.backbone, arguments=config.model.arguments)
    return build_backbone(spec, len(dataset.vocabulary), **options)


def read_model_info(entry: Entry) -> ModelInfo:
    return read_model(entry.path / MODEL_FILE, ModelInfo) if MODEL_FILE in entry.files else ModelInfo()


@dataclass
class BackboneStage(Stage):
    """Pretrained weights are downloaded or converted once, and every later key holds their checksum."""

    config: PipelineConfig
    dataset: Dataset
    kind = "backbones"

    @cached_property
    def info(self) -> ModelInfo:
        return read_model_info(self.entry)

    def get_architecture_fields(self) -> dict[str, Any]:
        model = self.config.model
        return {"backbone": [model.backbone, model.arguments], **get_architecture_code_version(model)}

    def get_key_fields(self) -> dict[str, Any]:
        model = self.config.model
        options = {"head": self.config.has_pretrained_head, "prefix": model.checkpoint_prefix}
        given = {name: value for name, value in options.items() if value}
        return self.get_architecture_fields() | compute_model_checksum(model) | given

    def get_definition_fields(self) -> dict[str, Any]:
        """Return the key fields of what affects the outputs, besides the settings and the weights."""
        definition = self.info.model_dump(include={"arguments", "tokenizer"})
        return {"definition": compute_digest(definition)} if any(definition.values()) else {}

    def build_entry(self, output_directory: Path, runtime: Runtime) -> dict[str, Any]:
        def write_model() -> None:
            model = self._load_pretrained_model()
            save_tensors(model.backbone.to_sequential().state_dict(), output_directory / WEIGHTS_FILE)
            if self.config.has_pretrained_head:
                save_tensors(model.head, output_directory / HEAD_FILE)
            info = ModelInfo(labels=model.labels, arguments=model.arguments, tokenizer=model.tokenizer)
            write_json(output_directory / MODEL_FILE, info)
            if self.config.has_fixed_embeddings:
                self.frozen_backbone = model.backbone

        runtime.distributed.run_on_rank_zero(write_model)
        return self.config.model.arguments

    def find_entry(self, store: Store) -> Entry | None:
        if self._entry is None and (entry := super().find_entry(store)):
            self._entry = self._prefer_earlier_entry(entry, store)
        return self._entry

    def get_or_build_entry(self, runtime: Runtime) -> Entry:
        if self._entry is None:
            entry = super().get_or_build_entry(runtime)
            self._entry = runtime.distributed.run_on_rank_zero(
                lambda: self._prefer_earlier_entry(entry, runtime.store)
            )
        return self.entry

    def load_backbone(self) -> "Backbone":
        backbone = build_seeded_backbone(self.config, self.dataset, **self.info.arguments)
        backbone.to_sequential().load_state_dict(load_file(self.entry.path / WEIGHTS_FILE))
        return backbone

    @cached_property
    def frozen_backbone(self) -> "Backbone":
        """One instance for all splits, because building a large model takes seconds."""
        return self.load_backbone()

    def encode_texts(self, splits: Sequence[str]) -> dict[str, Source] | None:
        """Return the tokens of `splits`, if the model has its own tokenizer."""
        from osr_bench.data.preprocessing import SubwordPreprocessor

        if not self.info.tokenizer:
            return None
        preprocessor, sources = SubwordPreprocessor(self.info.tokenizer), {}
        limit = json.loads(self.info.tokenizer)["truncation"]["max_length"]
        for split in splits:
            sources[split] = TrimmedTokens(
                preprocessor.encode_samples(self.dataset.get_original_texts(split))
            )
            if long_count := int((sources[split].lengths == limit).sum()):
                log.warning(f"{long_count:,} {split} texts are truncated after the model's {limit} tokens.")
        return dict(sources)

    def _load_pretrained_model(self) -> "PretrainedModel":
        import torch

        from osr_bench.models.checkpoint import Checkpoint
        from osr_bench.models.pretrained import PretrainedModel

        model, needs_head = self.config.model, self.config.has_pretrained_head
        component = resolve_component("backbone", model.backbone)
        if load := component.find_companion("load_pretrained_model"):
            checkpoint = (
                Checkpoint(expand_path(model.checkpoint), model.checkpoint_prefix)
                if model.checkpoint
                else None
            )
            torch.manual_seed(0)  # A weight that is never used, and not loaded, still enters the checksum.
            pretrained = component.call_function(load, model.arguments, checkpoint, needs_head)
        elif model.checkpoint or needs_head:
            setting = "model.checkpoint" if model.checkpoint else "model.weights=pretrained"
            raise InputError(
                f"model={model.name} does not support {setting}. Use model=torch, timm or transformers."
            )
        elif "pretrained" not in inspect.signature(component.load()).parameters:
            raise InputError(f"model={model.name} has no pretrained weights. Use model=timm.")
        else:
            pretrained = PretrainedModel(build_seeded_backbone(self.config, self.dataset, pretrained=True))
        if needs_head and "weight" not in pretrained.head:
            raise InputError(
                f"{model.checkpoint or model.arguments.get('architecture')} has no head of one linear layer, "
                "which model.weights=pretrained needs. model.weights=frozen fits one."
            )
        return pretrained

    def _prefer_earlier_entry(self, entry: Entry, store: Store) -> Entry:
        """Stored networks name their backbone's entry, so one with equal weights takes precedence."""
        earlier = store.find_entry(self.kind, get_unverified_backbone_key_fields(entry.key_fields))
        return earlier if earlier and earlier.files[WEIGHTS_FILE] == entry.files[WEIGHTS_FILE] else entry
