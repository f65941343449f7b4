"""A finished job's files, in its directory and in the store."""

import logging
from contextlib import chdir
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import load_file

from osr_bench.config.job import Job
from osr_bench.deploy.artifact import Tensors
from osr_bench.deploy.trust import ImportAllowlist
from osr_bench.errors import InputError
from osr_bench.pipeline.backbone_stage import WEIGHTS_FILE, read_model_info
from osr_bench.pipeline.dataset import Dataset, load_protocol
from osr_bench.pipeline.network_stages import OUTPUTS_FILE
from osr_bench.pipeline.run import create_stages
from osr_bench.pipeline.stage import Runtime
from osr_bench.storage.job_directory import ORIGIN_FILE, SCORES_FILE, JobDirectory
from osr_bench.storage.schemas import ModelInfo
from osr_bench.storage.store import Entry, Store, read_valid_entry
from osr_bench.utils.tensors import as_tensor

log = logging.getLogger(__name__)

RERUN_HINT = "run the job's command again into a new output directory, and use that"
ONE_DEVICE = {"accelerator": "auto", "devices": 1, "num_nodes": 1, "profiler": None, "cuda_graph": "auto"}


class FinishedJob:
    """Reads a job's weights and features, and its data only if the store no longer has those.

    Args:
        path: The job's directory.
        allowlist: The packages whose code the job may name.
        cache_dir: The job's store, if it has moved.
    """

    def __init__(self, path: Path, allowlist: ImportAllowlist, cache_dir: str | Path | None) -> None:
        self.directory, self.allowlist = JobDirectory(path.absolute()), allowlist
        if not self.directory.has_file(ORIGIN_FILE):
            raise InputError(f"{path} lacks {ORIGIN_FILE}, which locates its network: {RERUN_HINT}.")
        self.result, self.origin = self.directory.read_result(), self.directory.read_origin()
        self.job = Job(self.result.config | {"compile": "auto"}).with_trainer(**ONE_DEVICE)
        self.has_network = bool(self.result.network) or not self.job.config.has_stored_features
        if self.has_network and not (self.result.network and self.origin.networks):
            raise InputError(f"{path} is corrupt: its config has a network, but no network key is recorded.")
        self.store = Store(cache_dir or self.origin.store)

    def read_scores(self, split: str, *columns: str) -> Tensors:
        arrays = self.directory.read_arrays(SCORES_FILE, [f"{split}_{column}" for column in columns])
        return dict(zip(columns, map(as_tensor, arrays.values()), strict=True))

    @cached_property
    def weights(self) -> Tensors:
        """The module's state, including the frozen layers'."""
        weights = load_file(self._network_entry.path / WEIGHTS_FILE)
        config = self.job.config
        if self.origin.backbones and (config.has_fixed_embeddings or config.model.has_frozen_layers):
            for name, tensor in load_file(self._read_weights_entry("backbones").path / WEIGHTS_FILE).items():
                half, _, rest = name.partition(".")
                weights.setdefault(f"network.{('early', 'late')[int(half)]}.{rest}", tensor)
        return weights

    @cached_property
    def model_info(self) -> ModelInfo:
        return (
            read_model_info(self._read_weights_entry("backbones")) if self.origin.backbones else ModelInfo()
        )

    def load_scorer_inputs(self, split: str) -> Tensors:
        """Return the `features`, `logits` (if any) and `target` that the job's scorer got."""
        if not self.has_network:
            return self._compute_scorer_inputs(split)
        entry = read_valid_entry(self.store.root / "features" / self.origin.features[split])
        if not entry or entry.key_fields.get("weights") != self._network_entry.files[WEIGHTS_FILE]:
            log.info(f"The store no longer contains the job's {split} features. Extracting them again.")
            return self._compute_scorer_inputs(split)
        outputs = load_file(entry.path / OUTPUTS_FILE) | self.read_scores(split, "target")
        if not self.job.scores_extra_outputs:
            known_count = sum(class_info.label >= 0 for class_info in self.result.classes)
            outputs["logits"] = outputs["logits"][:, :known_count]
        return outputs

    @cached_property
    def _network_entry(self) -> Entry:
        return self._read_weights_entry("networks")

    def _read_weights_entry(self, kind: str) -> Entry:
        reference = getattr(self.origin, kind)
        entry = read_valid_entry(self.store.root / kind / reference.key)
        if entry is None or entry.files.get(WEIGHTS_FILE) != reference.weights:
            state = "has been replaced by another" if entry else "is missing or corrupt"
            raise InputError(
                f"The job's {kind.removesuffix('s')} {state} in the store at {self.store.root}. If the job's "
                f"store is elsewhere, pass it as --cache-dir (in Python, cache_dir=). Or {RERUN_HINT}."
            )
        return entry

    def _compute_scorer_inputs(self, split: str) -> Tensors:
        stage, runtime = create_stages(self.job, self._dataset), Runtime(self.store)
        # Stages seed the caller's generator.
        with self._enter_working_directory(), torch.random.fork_rng(devices=[]):
            if stage.network:
                stage.network.use_entry(self._network_entry)
                if stage.network.backbone and self.origin.backbones:
                    stage.network.backbone.use_entry(self._read_weights_entry("backbones"))
            features, logits, target, _ = stage.load_outputs(split, runtime)
        return {"features": features, "target": target} | ({"logits": logits} if logits.shape[1] else {})

    @cached_property
    def _dataset(self) -> Dataset:
        protocol = self.job.config.protocol
        self.allowlist.check_component("loader", protocol.loader)
        protocol = protocol.model_copy(update={"download": False} if "download" in protocol.arguments else {})
        requirement = f"Fitting {self.job.config.approach.name} again needs the job's data"
        try:
            with self._enter_working_directory():
                dataset = Dataset(load_protocol(protocol), self.store)
                fingerprint = dataset.fingerprint
        except (InputError, OSError) as error:
            raise InputError(f"{requirement}, at its original path. {error}") from error
        if fingerprint != self.result.data_fingerprint:
            raise InputError(f"{requirement}, which has changed since. Restore it, or {RERUN_HINT}.")
        return dataset

    def _enter_working_directory(self) -> chdir:
        """The job's paths are relative to its working directory."""
        directory = Path(self.origin.directory)
        return chdir(directory if directory.is_dir() else ".")
