"""A classifier that rejects unknown inputs, loaded from a job or an export."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from osr_bench.config.registry import resolve_component
from osr_bench.deploy.artifact import MANIFEST_FILE, Description, ModelArtifact, OperatingPoint
from osr_bench.deploy.calibration import calibrate_threshold
from osr_bench.deploy.finished_job import FinishedJob
from osr_bench.deploy.image_arrays import is_pixel_array
from osr_bench.deploy.inference import NetworkRunner
from osr_bench.deploy.inputs import find_images, find_texts, read_features, stream_pixels
from osr_bench.deploy.onnx_export.files import create_onnx_files
from osr_bench.deploy.packing import build_artifact, build_description
from osr_bench.deploy.trust import ImportAllowlist
from osr_bench.errors import InputError, format_list
from osr_bench.labels import NEGATIVE
from osr_bench.posthoc.samples import check_samples
from osr_bench.storage.job_directory import RESULT_FILE, STARTED_FILE
from osr_bench.training.allocator import keep_freed_memory_temporarily
from osr_bench.training.trainer import choose_accelerator
from osr_bench.utils.blocks import list_slices
from osr_bench.utils.paths import expand_path
from osr_bench.utils.progress import create_progress_bar
from osr_bench.utils.tensors import Array


class Decision(NamedTuple):
    """The result for one input.

    Attributes:
        input: The path, the text, or the index of an image or a row that has no name.
        name: The class. It is None for an unknown, so that no class name can be mistaken for that.
        closest: The best known class, accepted or not.
        score: A higher score indicates a known class.
        error: Why an image could not be read. It then has no class, and its score is NaN.
    """

    input: str
    name: str | None
    closest: str | None
    score: float
    error: str | None = None


class Classifier:
    """A preprocessor, a network, a scorer and a threshold. [`load`][osr_bench.load] returns one.

    Attributes:
        calibration (Calibration): The `threshold`, and the rates that were measured at it.
    """

    def __init__(self, artifact: ModelArtifact, device: torch.device, **calibration: Any) -> None:
        self._artifact, self._device, self.description = artifact, device, artifact.description
        self._scorer = artifact.create_scorer(device)
        self._learned_negatives = self._scorer.needs_negatives
        if self.description.network:
            self._network = NetworkRunner(artifact, device)
            modules = self.description.network.modules
            self._learned_negatives |= any(
                resolve_component("module", module.name).load().negatives for module in modules
            )
        self._threshold = math.inf  # Calibrating on `negatives` predicts before there is a threshold.
        self.calibrate(**calibration)

    def __str__(self) -> str:
        description = self.description
        qualifiers = ", pretrained" * bool(description.pretrained) + ", partial data" * description.partial
        title = f"{description.approach} on protocol {description.protocol}{qualifiers}"
        lines = [f"{title}: {len(description.classes):,} known classes.", str(self.calibration)]
        is_trained_elsewhere = description.pretrained or (
            description.inputs == "features" and not description.held_out_negatives
        )
        if is_trained_elsewhere and self.calibration.false_positives:
            lines.append("It also assumes that the feature extractor was not trained on their classes.")
        return "\n".join(lines)

    def calibrate(
        self,
        *,
        fpr: float | None = None,
        accept: float | None = None,
        confidence: float | None = None,
        negatives: Any = None,
    ) -> None:
        """Set the threshold. Without `fpr` and `accept`, an export's stored operating point applies.

        Args:
            fpr: The bound on the expected fraction of new negatives that are accepted.
            accept: Instead of `fpr`, the fraction of the validation knowns to accept.
            confidence: The probability with which `fpr` or `accept` must hold on new samples.
            negatives: Inputs of unseen classes, as for `predict`. They replace the validation negatives,
                also in later calls and exports.

        Raises:
            InputError: If there are too few samples for the rate, or a negative is unreadable.
        """
        if fpr is None and accept is None:
            stored = self.description.operating_point
            fpr, accept = stored.fpr, stored.accept
            confidence = stored.confidence if confidence is None else confidence
        artifact = self._artifact if negatives is None else self._replace_negatives(negatives)
        self.calibration = calibrate_threshold(
            artifact.parts["validation"],
            fpr,
            accept,
            confidence,
            trained_on_negatives=self._learned_negatives and not artifact.description.held_out_negatives,
            unknown_score=artifact.parts.get("unknowns", {}).get("score"),
        )
        self._artifact, self.description = artifact, artifact.description
        self._threshold = self.calibration.threshold
        self._operating_point = OperatingPoint(fpr=fpr, accept=accept, confidence=confidence)

    def _replace_negatives(self, inputs: Any) -> ModelArtifact:
        decisions, old = self.predict(inputs), self._artifact.parts["validation"]
        if errors := [decision.error for decision in decisions if decision.error]:
            raise InputError(f"Cannot read {len(errors):,} of the negatives: {format_list(errors)}.")
        score = torch.tensor([decision.score for decision in decisions], dtype=torch.float64)
        new = {"label": torch.zeros(len(score)), "score": score, "target": torch.full(score.shape, NEGATIVE)}
        validation = {name: torch.cat([t[old["target"] >= 0], new[name].to(t)]) for name, t in old.items()}
        description = self.description.model_copy(update={"held_out_negatives": True})
        return ModelArtifact(description, self._artifact.parts | {"validation": validation})

    def export(self, directory: str | Path, *, onnx: bool = False) -> None:
        """Write an export, which `load` reads without the data or the store.

        It stores the `fpr`, `accept` and `confidence` that set the current threshold.

        Args:
            directory: A new or empty directory.
            onnx: Whether to add `model.onnx`: the network, the scorer and the threshold as one graph.

        Raises:
            InputError: If `directory` is not empty or not writable, or a setting is a path. With `onnx`,
                also if the classifier has no ONNX form, or the graph disagrees with it.
        """
        path = expand_path(str(directory))
        description = self.description.model_copy(update={"operating_point": self._operating_point})
        artifact = ModelArtifact(description, self._artifact.parts)
        artifact.check_export(path)  # Before the slow tracing.
        artifact.write_export(path, create_onnx_files(artifact, self.calibration) if onnx else {})

    def predict(self, inputs: Any, logits: Array | None = None) -> list[Decision]:
        """Return a decision for each input.

        Args:
            inputs: One or many image files, directories, PIL images, or arrays and tensors of images (uint8,
                or floats in [0, 1]); texts or files of texts; or features of shape (N, D) or `.npz` files.
            logits: Shape (N, C), with an array of features, if the scorer needs them.

        Returns:
            The decisions, in the order of the inputs.

        Raises:
            InputError: If the inputs are of another kind than the job's, or an array is no valid image.
        """
        return list(self.stream(inputs, logits))

    def stream(self, inputs: Any, logits: Array | None = None) -> Iterator[Decision]:
        """Compute the decisions of `predict` lazily, one batch at a time.

        Args:
            inputs: As for `predict`.
            logits: As for `predict`.

        Returns:
            An iterator over the decisions.
        """
        if self.description.inputs != "features" and logits is not None:
            raise InputError(f"This classifier reads {self.description.inputs}, and computes its own logits.")
        if isinstance(inputs, str | Path | Image.Image) or (
            self.description.images and is_pixel_array(inputs)
        ):
            inputs = [inputs]
        if self.description.images:
            return self._predict_images(list(find_images(inputs)))
        if self.description.texts:
            return self._predict_texts(list(find_texts(inputs)))
        if isinstance(inputs, np.ndarray | torch.Tensor):
            return self._predict_features("", inputs, logits)
        return self._predict_feature_files(inputs)

    def _predict_images(self, images: Sequence[str | Image.Image]) -> Iterator[Decision]:
        assert self.description.images
        names = [image if isinstance(image, str) else str(index) for index, image in enumerate(images)]
        results = stream_pixels(images, self.description.images)
        with closing(results), keep_freed_memory_temporarily():
            for rows in self._iterate_batches(len(images)):
                batch = list(zip(names[rows], islice(results, rows.stop - rows.start), strict=True))
                readable = [(name, pixels) for name, pixels in batch if isinstance(pixels, np.ndarray)]
                outputs = self._network(np.stack([pixels for _, pixels in readable])) if readable else ()
                decisions = self._decide_samples([name for name, _ in readable], *outputs)
                for name, result in batch:
                    if isinstance(result, np.ndarray):
                        yield next(decisions)
                    else:
                        yield Decision(name, None, None, math.nan, str(result))

    def _predict_texts(self, texts: Sequence[str]) -> Iterator[Decision]:
        assert self.description.texts
        for rows in self._iterate_batches(len(texts)):
            tokens = self.description.texts.encode_samples(texts[rows])
            yield from self._decide_samples(texts[rows], *self._network(tokens))

    def _predict_feature_files(self, files: Iterable[str | Path]) -> Iterator[Decision]:
        for file in files:
            if not isinstance(file, str | Path):
                raise InputError(f"This classifier reads arrays and .npz files, not {type(file).__name__}.")
            yield from self._predict_features(f"{file}:", *read_features(file))

    def _predict_features(self, prefix: str, features: Array, logits: Array | None) -> Iterator[Decision]:
        description, samples = self.description, check_samples(features, logits, self._device)
        if (width := samples.features.shape[1]) != description.feature_width:
            raise InputError(
                f"The inputs have {width} features, and the job's had {description.feature_width}."
            )
        if (width := samples.logits.shape[1]) not in (0, len(description.classes)):
            raise InputError(
                f"The inputs have {width} logits, and there are {len(description.classes)} classes."
            )
        names = [f"{prefix}{row}" for row in range(len(samples.features))]
        if not description.network:
            return self._decide_samples(names, samples.features, samples.logits if width else None)
        embeddings = samples.features.float().cpu().numpy()
        batches = list_slices(len(names), self._network.batch_size)
        return chain.from_iterable(
            self._decide_samples(names[rows], *self._network(embeddings[rows])) for rows in batches
        )

    def _iterate_batches(self, count: int) -> Iterator[slice]:
        with create_progress_bar(None, "Predicting", total=count, unit=self.description.inputs[:-1]) as bar:
            for rows in list_slices(count, self._network.batch_size):
                yield rows
                bar.update(rows.stop - rows.start)

    def _decide_samples(self, names: Sequence[str], *outputs: Any) -> Iterator[Decision]:
        labels, scores = self._scorer.predict(*outputs)
        for name, label, score in zip(names, labels.tolist(), scores.tolist(), strict=True):
            closest = self.description.classes[label]
            yield Decision(name, closest if score >= self._threshold else None, closest, score)


def load(
    folder: str | Path,
    *,
    fpr: float | None = None,
    accept: float | None = None,
    confidence: float | None = None,
    negatives: Any = None,
    trust: str | Iterable[str] = (),
    cache_dir: str | Path | None = None,
    device: str | torch.device = "auto",
) -> Classifier:
    """Return the calibrated classifier of a finished job or an export.

    Without `fpr` and `accept`, an export's stored operating point applies.

    Args:
        folder: A finished job's directory, or an export.
        fpr: The bound on the expected fraction of new negatives that are accepted.
        accept: Instead of `fpr`, the fraction of the validation knowns to accept.
        confidence: The probability with which `fpr` or `accept` must hold on new samples.
        negatives: Inputs of unseen classes, as for `predict`. They replace the validation negatives.
        trust: The packages, besides osr_bench, whose code `folder` may name.
        cache_dir: The job's store, if it has moved.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The classifier, with its threshold set.

    Raises:
        InputError: If `folder` is neither, names untrusted code, or cannot be calibrated as requested.

    Examples:
        >>> classifier = load("multirun/my_job", fpr=0.1)  # doctest: +SKIP
        >>> [decision.name for decision in classifier.predict("new_photos")]  # doctest: +SKIP
        ['cat', None, 'dog']
    """
    artifact, torch_device = load_artifact(folder, trust=trust, cache_dir=cache_dir, device=device)
    return Classifier(
        artifact, torch_device, fpr=fpr, accept=accept, confidence=confidence, negatives=negatives
    )


def load_artifact(
    folder: str | Path,
    *,
    trust: str | Iterable[str],
    cache_dir: str | Path | None,
    device: str | torch.device,
    check_description: Callable[[Description], None] | None = None,
) -> tuple[ModelArtifact, torch.device]:
    """Return the artifact and the device for `load`. `check_description` may raise before any fit."""
    check_description = check_description or (lambda _: None)
    directory, allowlist = expand_path(str(folder)), ImportAllowlist(trust)
    torch_device = _resolve_device(str(device))
    if (directory / MANIFEST_FILE).is_file():
        artifact = ModelArtifact.read_export(directory)
        allowlist.check_description(artifact.description)
        check_description(artifact.description)
    elif (directory / RESULT_FILE).is_file():
        job = FinishedJob(directory, allowlist, cache_dir)
        check_description(description := build_description(job))
        artifact = build_artifact(job, description, torch_device)
    else:
        raise InputError(_describe_missing_classifier(directory))
    return artifact, torch_device


def _resolve_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if choose_accelerator(name) not in available:
        raise InputError(f"This machine has no device {name}. Choose from {', '.join(available)}.")
    return torch.device(choose_accelerator(name))


def _describe_missing_classifier(directory: Path) -> str:
    if not directory.is_dir():
        return f"{directory} is not a directory. Expected a finished job's directory, or an export."
    if (directory / STARTED_FILE).exists():
        return f"The job in {directory} did not finish: it has no {RESULT_FILE}."
    if jobs := sorted(file.parent for file in directory.glob(f"*/{RESULT_FILE}")):
        return f"{directory} contains several jobs. Pass one of them: {format_list(jobs, 3)}."
    return f"{directory} contains neither a job's {RESULT_FILE} nor an export's {MANIFEST_FILE}."
