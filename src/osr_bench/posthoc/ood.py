"""The detectors of pytorch-ood on stored features: `score = -outlier_score`.

Kirchheim, Filax and Ortmeier, "PyTorch-OOD: A Library for Out-of-Distribution Detection based on PyTorch",
CVPR Workshops 2022.
"""

import inspect
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any, Self

import torch
from torch import Tensor, nn

from osr_bench.errors import InputError, format_list
from osr_bench.posthoc.ood_detectors import SUPPORTED_DETECTORS, UNSUPPORTED_DETECTORS
from osr_bench.posthoc.ood_fits import CUSTOM_FITS
from osr_bench.posthoc.samples import Samples, TrainingSet
from osr_bench.posthoc.scorer import Prediction, Scorer
from osr_bench.utils.blocks import list_slices, map_blocks
from osr_bench.utils.distributed import DistributedContext
from osr_bench.utils.extras import import_extra

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
MAX_ROWS, MAX_VALUES = 1024, 2**24  # Per block. DICE and GMM allocate rows x classes x features values.
RESERVED_ARGUMENTS = {"model", "encoder", "backbone", "head", "w", "b", "detector", "knn_kwargs"}


@dataclass(eq=False)
class OOD(Scorer):
    """A detector of pytorch-ood, fitted on the known training samples and run on the CPU.

    The predicted class is that of the largest logit, and the score is the negated outlier score.

    Args:
        detector: The name of a class in `pytorch_ood.detector`.
        arguments: Arguments of its constructor.

    Raises:
        InputError: If pytorch-ood is not installed, the detector cannot run on stored features, or an
            argument is invalid.

    Examples:
        >>> features = torch.tensor([[2.0, 0], [0, 3]])
        >>> scorer = OOD("MaxLogit").fit(features, torch.tensor([0, 1]), logits=features)
        >>> scorer.predict(features, logits=features).score.tolist()
        [2.0, 3.0]
    """

    detector: str = "ViM"
    arguments: dict[str, Any] = field(default_factory=dict)

    score_name = "negative outlier score"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._detector_class = _find_detector(self.detector)
        self._requirements, self._custom_fit = (
            SUPPORTED_DETECTORS[self.detector],
            CUSTOM_FITS.get(self.detector),
        )
        self._parameters = set(inspect.signature(self._detector_class).parameters)
        self.needs_head = self._requirements.head
        for name, value in self.arguments.items():
            if name not in (allowed := self._parameters - RESERVED_ARGUMENTS):
                raise InputError(
                    f"Expected `arguments` of {self.detector} ({format_list(sorted(allowed)) or 'none'}), "
                    f"got `{name}`."
                )
            if isinstance(value, Real) and not 0 <= float(value) < math.inf:
                raise InputError(f"Expected `{name}` of {self.detector} to be finite and >= 0, got {value}.")

    @staticmethod
    def get_library_versions() -> dict[str, str]:
        """Return the version of pytorch-ood."""
        return {"pytorch-ood": version("pytorch-ood")}

    def use_revision(self, revision: int) -> None:
        """Use the library's fit instead of the one in `CUSTOM_FITS` if `revision` is 0."""
        self._custom_fit = self._custom_fit if revision else None

    def learn(self, train: TrainingSet) -> None:
        """Construct the detector, and fit it on the knowns."""
        known = train.labels >= 0
        samples, labels = Samples(train.features, train.logits), train.labels[known]
        samples = samples if known.all() else samples.take(known)
        if (
            self._requirements.every_class
            and not (counts := labels.bincount(minlength=len(train.classes))).all()
        ):
            raise InputError(
                f"Expected training samples of every class for {self.detector}, got none of "
                f"{format_list(train.classes[counts == 0].tolist())}."
            )
        if self._requirements.non_negative and samples.features.min() < 0:
            log.warning(
                f"{self.detector} was designed for non-negative features, and these are signed: "
                "its results are not comparable with its paper's."
            )
        settings = {**self._requirements.defaults, **self.arguments}
        if self.detector == "ViM":
            settings["d"] = _select_vim_dimension(samples.features.cpu(), settings.get("d"))
        with self._enter_library_context():
            self.detector_ = self._detector_class(**self._get_network_arguments(train), **settings)
            if self._custom_fit:
                self._custom_fit(self.detector_, samples.features.cpu(), labels.cpu())
            elif self.detector_.requires_fit:
                getattr(self.detector_, f"fit_{self._requirements.reads}")(
                    self._prepare_inputs(samples), labels.cpu().clone()
                )

    @classmethod
    def score_group(
        cls, scorers: Sequence[Self], queries: Samples, distributed: DistributedContext
    ) -> list[Prediction]:
        """Return each scorer's prediction, computed in blocks that the ranks share."""
        label = queries.logits.argmax(dim=1)
        return [Prediction(label, scorer._score_in_blocks(queries, distributed)) for scorer in scorers]

    def _score_in_blocks(self, queries: Samples, distributed: DistributedContext) -> Tensor:
        features, logits = queries
        row_values = logits.shape[1] * (features.shape[1] if self._requirements.reads == "features" else 1)
        size = min(MAX_ROWS, max(1, MAX_VALUES // row_values))
        (score,) = map_blocks(
            lambda rows: [-self._compute_outlier_score(queries.take(rows))],
            list_slices(len(features), size),
            f"Scoring with {self.detector}",
            distributed,
            features.device,
        )
        if (undefined := score.isnan()).all():
            raise InputError(f"{self} gives NaN for every sample.")
        if undefined.any():
            log.warning(f"{self.detector} gives NaN for {int(undefined.sum())} samples. They score -inf.")
            score = score.masked_fill(undefined, -math.inf)
        if (tied := int((score == score.max()).sum())) > max(1, len(score) / 100):
            log.warning(f"{self.detector} saturates: {tied} of {len(score)} samples share its highest score.")
        return score

    def _compute_outlier_score(self, queries: Samples) -> Tensor:
        with self._enter_library_context():
            inputs = self._prepare_inputs(queries)
            if self.detector == "OpenMax":
                # It computes distances only to classes predicted in the batch, so add a row for each.
                inputs = torch.cat([inputs, torch.eye(inputs.shape[1])])
            score = getattr(self.detector_, f"predict_{self._requirements.reads}")(inputs)
            return score.detach()[: len(queries.features)].double()

    @torch.inference_mode(False)
    def _prepare_inputs(self, samples: Samples) -> Tensor:
        values = samples.logits if self._requirements.reads == "logits" else samples.features
        values = values.to(CPU, self._requirements.dtype, copy=True)
        return values[:, :, None, None] if self._requirements.reads == "feature_maps" else values

    def _get_network_arguments(self, train: TrainingSet) -> dict[str, Any]:
        """Return the constructor arguments that describe the network, of which only the head is available."""
        arguments: dict[str, Any] = dict.fromkeys(["model", "encoder", "backbone"])
        if self.needs_head:
            layer = nn.utils.skip_init(nn.Linear, *train.weight.T.shape).requires_grad_(False)
            layer.load_state_dict({"weight": train.weight, "bias": train.bias})
            head = nn.Sequential(nn.Flatten(), layer) if self._requirements.reads == "feature_maps" else layer
            arguments |= {"head": head, "w": layer.weight, "b": layer.bias}
        return {name: value for name, value in arguments.items() if name in self._parameters}

    @contextmanager
    def _enter_library_context(self) -> Iterator[None]:
        # Mahalanobis inverts its covariance in the default dtype, and TemperatureScaling needs autograd.
        previous_dtype = torch.get_default_dtype()
        torch.set_default_dtype(self._requirements.dtype)
        try:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                yield
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"pytorch-ood cannot run {self}: {str(error) or 'an assertion failed'}"
            ) from error
        finally:
            torch.set_default_dtype(previous_dtype)


def _find_detector(name: str) -> type:
    if name in UNSUPPORTED_DETECTORS:
        raise InputError(f"{name} cannot run on stored features: it needs {UNSUPPORTED_DETECTORS[name]}.")
    if name not in SUPPORTED_DETECTORS:
        raise InputError(f"Expected `detector` to be one of {', '.join(SUPPORTED_DETECTORS)}, got {name!r}.")
    return getattr(import_extra("pytorch_ood.detector", "ood"), name)


def _select_vim_dimension(features: Tensor, requested: object) -> int:
    """Return ViM's d, by default half the features' rank. At the rank, the residual is rounding error."""
    moments = sum(block.double().T @ block.double() for block in features.split(MAX_ROWS))
    rank = int(torch.linalg.matrix_rank(moments, rtol=torch.finfo(torch.float32).eps, hermitian=True))
    dimensions = rank // 2 if requested is None else requested
    if not isinstance(dimensions, Integral) or not 0 < int(dimensions) < rank:
        raise InputError(
            f"Expected `d` of ViM to be an integer above 0 and below {rank}, the rank of the training "
            f"features, got {dimensions}."
        )
    return int(dimensions)
