"""Inference with an artifact's network, in its job's precision and batch size."""

import logging

import numpy as np
import torch
from torch import Tensor

from osr_bench.data.preprocessing import Preprocessor
from osr_bench.deploy.artifact import ModelArtifact
from osr_bench.errors import InputError
from osr_bench.models.network import build_backbone
from osr_bench.training.frozen_layers import AUTOCAST_DTYPES
from osr_bench.training.loops import build_module
from osr_bench.training.trainer import get_native_precision

log = logging.getLogger(__name__)


class NetworkRunner:
    """Maps a batch of encoded samples to the features and logits that the scorer expects."""

    def __init__(self, artifact: ModelArtifact, device: torch.device) -> None:
        description = artifact.description
        spec, preprocessor = description.network, description.images or description.texts or Preprocessor()
        assert spec is not None
        self.device, self.batch_size, self.preprocessor = device, spec.batch_size, preprocessor
        self.logit_count = None if spec.own_outputs else len(description.classes)
        self.dtype = _get_autocast_dtype(spec.precision, device)
        vocabulary_size = len(getattr(description.texts, "vocabulary", ()))
        with torch.random.fork_rng(devices=[]):  # The caller's random state stays unchanged.
            backbone = build_backbone(spec.backbone, vocabulary_size)
            self.module = build_module(spec, backbone, len(description.classes))
        try:
            self.module.load_state_dict(artifact.parts.get("network", {}))
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:400]
            raise InputError(f"The weights do not match {spec.backbone.name}: {cause}") from error
        self.module.to(device).eval()

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> tuple[Tensor, Tensor]:
        inputs = torch.from_numpy(samples).to(self.device)
        # Kernels are chosen by shape and round differently, so every batch is padded to the job's size.
        inputs = torch.cat([inputs, inputs[:1].expand(self.batch_size - len(inputs), *inputs.shape[1:])])
        inputs = self.preprocessor.transform_batch(inputs)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
            features, logits = self.module(inputs)
        return features[: len(samples)], logits[: len(samples), : self.logit_count]


def _get_autocast_dtype(precision: str, device: torch.device) -> torch.dtype | None:
    native_precision = get_native_precision(device.type)
    if precision in ("32-true", native_precision) or (precision == "16-mixed" and device.type == "cuda"):
        return AUTOCAST_DTYPES.get(precision)
    log.warning(
        f"The job ran in {precision}, which this device lacks. In float32, scores differ from the job's by "
        "that format's rounding."
    )
    return None
