"""A frozen backbone's outputs, stored by sample so that all seeds, class splits and losses share them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from safetensors import safe_open

from osr_bench.data.decoding import UnreadableImageError
from osr_bench.pipeline.backbone_stage import WEIGHTS_FILE, BackboneStage
from osr_bench.pipeline.dataset import create_image_preprocessor
from osr_bench.pipeline.shards import get_crop_key_fields
from osr_bench.pipeline.stage import Runtime
from osr_bench.storage.store import Store
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.tensors import save_tensors

KIND = "embeddings"
EMBEDDINGS_FILE = "embeddings.safetensors"

Indices = NDArray[np.int64]


class _Match(NamedTuple):
    file: Path
    stored_rows: Indices
    rows: Indices  # The same samples, in the split.


@dataclass(frozen=True)
class EmbeddingCache:
    """Each entry holds the samples that no earlier one with the same backbone and preprocessing had."""

    backbone: BackboneStage
    runtime: Runtime

    def load_embeddings(self, split: str) -> NDArray[np.float32]:
        """Return shape (N, D), running the backbone on the samples that the store lacks, on every rank."""
        store, distributed = self.runtime.store, self.runtime.distributed
        key_fields = distributed.run_on_rank_zero(self._get_key_fields)
        hashes = distributed.run_on_rank_zero(
            lambda: self.backbone.dataset.hash_inputs(self.backbone.config, split).view(np.int64)
        )
        find_matches = partial(distributed.run_on_rank_zero, lambda: _find_matches(store, key_fields, hashes))
        matches, missing = find_matches()
        if len(missing):
            with store.lock_entry(store.get_path(KIND, key_fields), distributed):
                _, missing = find_matches()  # Another job may have held the lock.
                if len(missing):
                    rows = np.sort(missing[np.unique(hashes[missing], return_index=True)[1]])
                    own_fields = key_fields | {"samples": xxhash.xxh3_128_hexdigest(hashes[rows].data)}
                    store.get_or_build_entry(
                        KIND, own_fields, partial(self._build_entry, split, rows, hashes[rows]), distributed
                    )
            matches, missing = find_matches()
        assert not len(missing)
        embeddings = None
        for match in matches:
            stored = _read_array(match.file, "embeddings")
            embeddings = (
                np.empty((len(hashes), stored.shape[1]), np.float32) if embeddings is None else embeddings
            )
            embeddings[match.rows] = stored[match.stored_rows]
        assert embeddings is not None
        return embeddings

    def _get_key_fields(self) -> dict[str, Any]:
        from osr_bench.training.trainer import resolve_precision

        backbone, config, dataset = self.backbone, self.backbone.config, self.backbone.dataset
        # Resolved, so that no split mixes the rounding of two machines.
        precision = resolve_precision(config.trainer.precision, config.trainer.accelerator)
        fields = {"weights": backbone.entry.files[WEIGHTS_FILE], "precision": precision}
        if config.protocol.inputs == "images":
            fields["crop"] = compute_digest(
                get_crop_key_fields(create_image_preprocessor(config, dataset.photos, dataset.bit_depth).crop)
            )
        return backbone.get_architecture_fields() | backbone.get_definition_fields() | fields

    def _build_entry(
        self, split: str, rows: Indices, hashes: Indices, output_directory: Path
    ) -> dict[str, Any]:
        from osr_bench.models.network import to_channels_last
        from osr_bench.training.inference_module import FrozenBackbone
        from osr_bench.training.loops import Loops

        config, dataset, distributed = self.backbone.config, self.backbone.dataset, self.runtime.distributed
        module = FrozenBackbone(to_channels_last(self.backbone.frozen_backbone.to_sequential()))
        data = dataset.create_datamodule(
            config, [split], distributed, self.backbone.encode_texts([split]), rows
        )
        try:
            outputs = Loops(config, distributed).extract_outputs(
                module, data, f"Running the backbone on {split}", len(rows)
            )
        except UnreadableImageError:
            dataset.check_images()  # Only now, because it decodes every image once more.
            raise
        if distributed.is_rank_zero:
            tensors = {"embeddings": outputs.features, "hashes": torch.from_numpy(hashes)}
            save_tensors(tensors, output_directory / EMBEDDINGS_FILE)
        return {
            "protocol": config.protocol.name,
            "backbone": self.backbone.entry.path.name,
            "samples": len(rows),
        }


def _find_matches(store: Store, key_fields: dict[str, Any], hashes: Indices) -> tuple[list[_Match], Indices]:
    """Return where the samples with `hashes` are stored, and the indices of the others."""
    matches, missing = [], np.arange(len(hashes))
    for entry in store.list_entries(KIND):
        is_compatible = entry.key_fields | {"samples": None} == key_fields | {"samples": None}
        if is_compatible and len(missing) and store.find_entry(KIND, entry.key_fields):
            stored = _read_array(file := entry.path / EMBEDDINGS_FILE, "hashes")
            order = stored.argsort()
            candidates = order[stored.searchsorted(hashes[missing], sorter=order) % len(stored)]
            if (is_found := stored[candidates] == hashes[missing]).any():
                matches.append(_Match(file, candidates[is_found], missing[is_found]))
                missing = missing[~is_found]
    return matches, missing


def _read_array(file: Path, name: str) -> np.ndarray:
    with safe_open(file, "numpy") as tensors:
        return tensors.get_tensor(name)
