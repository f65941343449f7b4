"""The module that is traced, and its example inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from osr_bench.data.tokenization import PADDING
from osr_bench.deploy.artifact import Description, Tensors
from osr_bench.deploy.inference import NetworkRunner
from osr_bench.deploy.onnx_export.operators import ExactOperators
from osr_bench.posthoc import Scorer
from osr_bench.posthoc.samples import Samples

OUTPUT_NAMES = ("class_index", "score", "accepted")
SCORER_INPUT_NAMES = ("scorer_features", "scorer_logits")  # Outputs only until the graph is verified.


class DecisionGraph(nn.Module):
    """Maps the inputs of `create_example_inputs` to `OUTPUT_NAMES` and, with a network, `SCORER_INPUT_NAMES`.

    Args:
        network: On the CPU. None if the inputs are the scorer's.
        scorer: A native scorer, on the CPU.
        threshold: The lowest accepted score, which may be infinite.
    """

    threshold: Tensor

    def __init__(self, network: NetworkRunner | None, scorer: Scorer, threshold: float) -> None:
        super().__init__()
        self.network, self.scorer = network, scorer
        self.module = network.module if network else None  # Registers the weights.
        self.register_buffer("threshold", torch.tensor(threshold, dtype=torch.float64))

    def forward(self, inputs: Tensors) -> tuple[Tensor, ...]:
        if self.network:
            features, logits = self.network.module(
                self.network.preprocessor.transform_batch(get_encoded_samples(inputs))
            )
            # Without the copy, the exporter renames an input that is also an output.
            samples = Samples(features.clone(), logits[:, : self.network.logit_count])
        else:
            samples = Samples(inputs["features"], inputs.get("logits", inputs["features"]))
        with ExactOperators():
            label, score = self.scorer.score_dense(samples)
        label = label if self.scorer.classes_ is None else self.scorer.classes_[label]
        return label, score.double(), score.double() >= self.threshold, *(samples if self.network else ())


def get_encoded_samples(inputs: Tensors) -> Tensor:
    """Return the graph's inputs in the encoding of the classifier's preprocessor."""
    if "input_ids" not in inputs:
        return next(iter(inputs.values()))
    tokens = torch.where(inputs["attention_mask"] != 0, inputs["input_ids"] + 1, PADDING)
    # As in `SubwordPreprocessor`, a text without tokens gets the id 0.
    return torch.cat([tokens[:, :1].clamp(min=1), tokens[:, 1:]], dim=1)


def create_example_inputs(description: Description, needs_logits: bool, batch_size: int) -> Tensors:
    """Return the graph's inputs by name. The texts differ in length, and a larger batch has longer ones."""
    generator = torch.Generator().manual_seed(batch_size)
    if description.images:
        shape = (batch_size, *description.images.crop.shape)
        colors = torch.randint(192, (batch_size, 1, 1, 3), generator=generator)
        return {"images": (colors + torch.randint(64, shape, generator=generator)).to(torch.uint8)}
    if description.texts:
        texts = ["what is this " + "one more example " * index for index in range(batch_size)]
        tokens = torch.from_numpy(description.texts.encode_samples(texts).astype(np.int64))
        return {"input_ids": (tokens - 1).clamp(min=0), "attention_mask": (tokens != PADDING).long()}
    widths = {"features": description.feature_width or 0}
    if needs_logits and not description.network:
        widths["logits"] = len(description.classes)
    return {name: torch.randn(batch_size, width, generator=generator) for name, width in widths.items()}
