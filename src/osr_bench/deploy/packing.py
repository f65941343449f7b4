"""The artifact of a finished job, built in memory."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from osr_bench.config.registry import resolve_component
from osr_bench.config.revisions import get_scorer_revision
from osr_bench.config.source_hash import get_code_version
from osr_bench.data.preprocessing import SubwordPreprocessor
from osr_bench.deploy.artifact import PARTS, Description, ModelArtifact, Tensors, get_part_file
from osr_bench.deploy.finished_job import FinishedJob
from osr_bench.errors import InputError
from osr_bench.labels import UNKNOWN
from osr_bench.models.network import get_linear_head
from osr_bench.pipeline.dataset import create_image_preprocessor
from osr_bench.posthoc import Scorer
from osr_bench.utils.tensors import save_tensors

log = logging.getLogger(__name__)

CHECKED_SAMPLE_COUNT = 512


def build_description(job: FinishedJob) -> Description:
    """Return the description of the job's classifier.

    Raises:
        InputError: If the job names untrusted code, or has no held-out samples to set a threshold on.
    """
    if job.result.validates_on_train:
        raise InputError(
            f"The val samples of {job.directory.path} are training samples, so a threshold from them would "
            "reject too many new knowns. Run the job again with protocol.val_share=0.1, and use that."
        )
    description = Description.check(_describe_job(job))
    job.allowlist.check_description(description)
    return description


def build_artifact(job: FinishedJob, description: Description, device: torch.device) -> ModelArtifact:
    """Return the artifact of the job with this `description`. Any fit of its scorer runs on `device`."""
    scorer = resolve_component("scorer", description.scorer.name)
    description.scorer_revision = get_scorer_revision(scorer, description.scorer.arguments).get("revision", 0)
    recorded = job.read_scores("val", "label", "score", "target")
    parts = {"validation": recorded} | ({"network": job.weights} if description.network else {})
    if scorer.load().needs_training_set:
        parts |= _get_fitted_parts(job, description, recorded, device)
    # If the validation scores differ, the stored test scores are those of another fit.
    if torch.equal(parts["validation"]["score"], recorded["score"]):
        test = job.read_scores("test", "score", "target")
        parts["unknowns"] = {"score": test["score"][test["target"] == UNKNOWN]}
    return ModelArtifact(description, parts)


def _describe_job(finished: FinishedJob) -> dict[str, Any]:
    job, config, result, origin = finished.job, finished.job.config, finished.result, finished.origin
    fields = result.model_dump(include={"pretrained", "partial", "device", "held_out_negatives"}) | {
        "protocol": config.protocol.name,
        "approach": config.approach.name,
        "classes": [entry.name for entry in result.classes if entry.label >= 0],
        "scorer": job.scorer,
    }
    # The config decides which code the stages run, so it must also decide which names are checked.
    fields["feature_width"] = origin.feature_width
    if not finished.has_network:
        return fields
    assert result.network is not None
    network: dict[str, Any] = job.trainings[-1].network.model_dump() | {
        "own_outputs": job.scores_extra_outputs,
        "precision": result.network.precision.split(", ")[-1],
        "batch_size": config.data.batch_size,
    }
    fields["network"] = network
    backbone, info = network["backbone"], finished.model_info
    if config.has_stored_features:
        backbone["arguments"] = {"width": origin.feature_width}
        return fields
    backbone["arguments"] |= info.arguments
    if info.tokenizer:
        return fields | {"texts": SubwordPreprocessor(info.tokenizer)}
    if origin.vocabulary:
        max_length = config.protocol.arguments.get("max_length")
        return fields | {"texts": {"vocabulary": origin.vocabulary, "max_length": max_length}}
    return fields | {"images": create_image_preprocessor(config, origin.photos, origin.bit_depth)}


def _get_fitted_parts(
    job: FinishedJob, description: Description, recorded: Tensors, device: torch.device
) -> dict[str, Tensors]:
    """A job stores no fitted scorer, so the first load fits one and caches its state in the store."""
    component = resolve_component("scorer", description.scorer.name)
    key_fields = {
        "fitted": description.scorer.model_dump(),
        "network": job.origin.networks and job.origin.networks.model_dump(),
        "data": job.result.data_fingerprint,
        "job": job.origin.scores,
        **get_code_version(component),
        **get_scorer_revision(component, description.scorer.arguments),
    }
    if entry := job.store.find_entry("scores", key_fields):
        files = {part: get_part_file(entry.path, part) for part in PARTS}
        return {part: load_file(file) for part, file in files.items() if file.name in entry.files}

    parts = {"training": job.load_scorer_inputs("train")}
    if description.network and job.job.head == "linear":
        parts["training"] |= get_linear_head(job.weights, len(description.classes))
    scorer = ModelArtifact(description, parts).create_scorer(device)
    if state := scorer.get_state():
        parts = {"scorer": state}
        scorer = ModelArtifact(description, parts).create_scorer(device)
    parts["validation"] = _verify_validation_scores(scorer, job.load_scorer_inputs("val"), recorded)

    def write_parts(output_directory: Path) -> dict[str, Any]:
        for part, tensors in parts.items():
            save_tensors(tensors, get_part_file(output_directory, part))
        return {"protocol": description.protocol, "approach": description.approach, "holds": "fitted scorer"}

    if state and job.store.root.is_dir():
        with suppress(InputError):  # With a read-only or full store, the next load fits again.
            job.store.get_or_build_entry("scores", key_fields, write_parts)
    return parts


def _verify_validation_scores(scorer: Scorer, outputs: Tensors, recorded: Tensors) -> Tensors:
    """Return the `recorded` scores, or this fit's if they differ: a threshold is valid for one fit only."""

    def predict_rows(rows: slice) -> Tensors:
        logits = outputs["logits"][rows] if "logits" in outputs else None
        label, score = scorer.predict(outputs["features"][rows], logits)
        return {"label": label.cpu(), "score": score.cpu()}

    checked = slice(None, None, max(1, len(recorded["score"]) // CHECKED_SAMPLE_COUNT))
    if torch.allclose(predict_rows(checked)["score"], recorded["score"][checked], rtol=1e-4, atol=1e-4):
        return recorded
    log.warning(
        f"Refitted, {scorer} does not reproduce the job's validation scores: its features were computed on "
        "other hardware, its code has changed, or its fit is not deterministic. The threshold is set on its "
        "new scores, and the job's test metrics may not apply."
    )
    return recorded | predict_rows(slice(None))
