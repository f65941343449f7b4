"""The stage that scores. The first job of a sweep to reach it computes every point of its scoring group."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors.torch import load_file

from osr_bench.config.job import ComponentSpec
from osr_bench.config.registry import resolve_component
from osr_bench.config.revisions import get_scorer_revision
from osr_bench.config.schema import PipelineConfig
from osr_bench.config.sections import Approach
from osr_bench.config.source_hash import get_code_version
from osr_bench.errors import describe_error
from osr_bench.labels import UNKNOWN
from osr_bench.pipeline.dataset import Dataset
from osr_bench.pipeline.network_stages import OUTPUTS_FILE, FeatureStage, TrainingStage
from osr_bench.pipeline.stage import Runtime, Stage
from osr_bench.pipeline.synthetic_stages import create_unknown_stages
from osr_bench.posthoc import Head, Prediction, Scorer
from osr_bench.protocols.protocol import SPLITS, Features
from osr_bench.storage.job_directory import FEATURES_FILE
from osr_bench.storage.store import Entry, Store
from osr_bench.utils.hashing import compute_digest
from osr_bench.utils.tensors import as_tensor

if TYPE_CHECKING:
    from osr_bench.posthoc.callback import Outputs

log = logging.getLogger(__name__)

PREDICTIONS_FILE = "predictions.npz"
PLOTTED_SAMPLE_COUNT = 1500
MAX_POINT_COUNT = 128  # Computed at once, which bounds memory on any grid.

Point = dict[str, Any]  # One scorer's settings.


@dataclass
class ScoreStage(Stage):
    """The validation and test predictions of one scorer. Its entry is built with those of its sweep.

    Attributes:
        network: None if the protocol has features instead of samples.
        logit_count: How many logits the scorer gets. None means all.
        has_linear_head: Whether the scorer may get the network's last layer.
        sweep_scorer_params: The settings of the sweep's other scorers on the same features.
    """

    config: PipelineConfig
    dataset: Dataset
    approach: Approach
    scorer: ComponentSpec
    network: TrainingStage | None
    logit_count: int | None
    has_linear_head: bool
    sweep_scorer_params: Sequence[Point] = ()
    kind = "scores"

    def __post_init__(self) -> None:
        self.parents = [self.network] if self.network else []
        self.component = resolve_component("scorer", self.scorer.name)
        self.scorer_class: type[Scorer] = self.component.load()
        self.synthetic_stages = create_unknown_stages(self.network) if self.network else {}
        # Synthetic unknowns are scored last and separately, so they cannot change another score.
        self.splits = (*SPLITS[0 if self.scorer_class.needs_training_set else 1 :], *self.synthetic_stages)
        self.stores_features = bool(self.network and self.approach.module)  # For the report's figures.

    def create_feature_stage(self, split: str) -> Stage:
        """Return the stage of a split, or of the synthetic unknowns of this name."""
        assert self.network is not None
        return self.synthetic_stages.get(split) or FeatureStage(self.network, split)

    @cached_property
    def group_key_fields(self) -> dict[str, Any]:
        """The key holds the features' key fields, not their entries, so stored scores outlive features."""
        inputs = [
            self.create_feature_stage(split).get_key_fields()
            if self.network
            else self.dataset.fingerprints[split]
            for split in self.splits
        ]
        fields = {"inputs": compute_digest(inputs), "logits": self.logit_count, "scorer": self.scorer.name}
        code = get_code_version(self.component) | self.scorer_class.get_library_versions()
        return fields | {"pictured": self.stores_features} | code

    def get_key_fields(self, point: Point | None = None) -> dict[str, Any]:
        point = self.scorer.arguments if point is None else point
        return self.group_key_fields | {"settings": point} | get_scorer_revision(self.component, point)

    def get_or_build_entry(self, runtime: Runtime) -> Entry:
        store, distributed = runtime.store, runtime.distributed
        if self.network:
            self.network.get_or_build_entry(runtime)
        find_own_entry = partial(store.find_entry, self.kind, self.get_key_fields())
        self._entry = distributed.run_on_rank_zero(find_own_entry)
        if self._entry is None:
            outputs = {split: self.load_outputs(split, runtime) for split in self.splits}
            with store.lock_entry(store.get_path(self.kind, self.group_key_fields), distributed):
                if points := distributed.run_on_rank_zero(lambda: self._list_missing_points(store)):
                    self._score_with_retries(points, outputs, runtime)
            self._entry = distributed.run_on_rank_zero(find_own_entry)
        return self.entry

    def load_outputs(self, split: str, runtime: Runtime) -> "Outputs":
        """Return what the scorer gets for one split. Without logits, `logits` has no columns."""
        from osr_bench.posthoc.callback import Outputs

        if self.network:
            stored = load_file(
                self.create_feature_stage(split).get_or_build_entry(runtime).path / OUTPUTS_FILE
            )
            features, logits = stored["features"], stored["logits"][:, : self.logit_count]
        else:
            inputs = self.dataset.protocol.splits[split].inputs
            assert isinstance(inputs, Features)
            features = as_tensor(inputs.features)
            logits = features[:, :0] if inputs.logits is None else as_tensor(inputs.logits)
        is_synthetic = split in self.synthetic_stages
        labels = np.full(len(features), UNKNOWN) if is_synthetic else self.dataset.labels[split]
        return Outputs(features, logits, as_tensor(labels), torch.arange(len(features)))

    def _list_missing_points(self, store: Store) -> list[Point]:
        """Return this job's point first, or nothing if another job has computed it meanwhile."""
        if store.find_entry(self.kind, self.get_key_fields()):
            return []
        points = {
            compute_digest(point): point for point in [self.scorer.arguments, *self.sweep_scorer_params]
        }
        return [p for p in points.values() if not store.find_entry(self.kind, self.get_key_fields(p))][
            :MAX_POINT_COUNT
        ]

    def _score_with_retries(
        self, points: list[Point], outputs: Mapping[str, "Outputs"], runtime: Runtime
    ) -> None:
        """Only an error of the first point, which is this job's, is raised."""
        if len(points) > 1:
            log.info(f"Scoring {len(points)} points of the sweep together.")
            try:
                self._score_points(points, outputs, runtime)
                return
            except Exception as error:
                log.warning(f"Scoring them together failed, so they are split up: {describe_error(error)}")
        self._score_points(points[:1], outputs, runtime)
        # Bisect the rest to isolate the failing points. Each fails again in its own job.
        pending = [points[1:]]
        while pending and (group := pending.pop()):
            try:
                self._score_points(group, outputs, runtime)
            except Exception:
                pending += [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []

    def _score_points(self, points: list[Point], outputs: Mapping[str, "Outputs"], runtime: Runtime) -> None:
        from osr_bench.training.loops import Loops

        with (
            runtime.distributed.propagate_errors()
        ):  # So that all ranks retry with fewer points, or none does.
            scorers, head = [self.scorer_class(**point) for point in points], {}
            if self.network and self.has_linear_head and any(scorer.needs_head for scorer in scorers):
                head = self.network.load_head()
            torch.manual_seed(self.config.seed)  # A third-party scorer may draw random numbers.
            loops = Loops(self.config, runtime.distributed)
            predictions = loops.score_outputs(scorers, outputs, Head(**head) if head else None)
            for index, point in enumerate(points if runtime.distributed.is_rank_zero else []):
                own = {split: results[index] for split, results in predictions.items()}
                write = partial(self._write_predictions, own, outputs["test"])
                runtime.store.get_or_build_entry(self.kind, self.get_key_fields(point), write)

    def _write_predictions(
        self, predictions: Mapping[str, Prediction], test: "Outputs", output_directory: Path
    ) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        for split, (label, score) in predictions.items():
            columns = {
                "label": label.int(),
                "score": score,
                "probability": self.scorer_class.score_to_probability(score),
            }
            arrays |= {f"{split}_{name}": column.cpu().numpy() for name, column in columns.items()}
        np.savez(output_directory / PREDICTIONS_FILE, **arrays)
        if self.stores_features:
            rows = np.sort(np.random.default_rng(0).permutation(len(test.rows))[:PLOTTED_SAMPLE_COUNT])
            magnitudes = torch.linalg.vector_norm(test.features, dim=1)
            np.savez(
                output_directory / FEATURES_FILE,
                rows=rows,
                features=test.features[rows],
                magnitudes=magnitudes,
            )
        device = torch.cuda.get_device_name(score.device) if score.is_cuda else "cpu"
        return {"protocol": self.config.protocol.name, "approach": self.approach.name, "device": device}
