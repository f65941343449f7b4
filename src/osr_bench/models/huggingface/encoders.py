"""Modules that map a batch to one vector for each sample with a transformers model."""

import inspect
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from osr_bench.config.hyperparameters import Count, StrictModel
from osr_bench.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from osr_bench.data.tokenization import PADDING
from osr_bench.errors import InputError
from osr_bench.models.pretrained import ImageEncoder

Pooling = Literal["cls", "mean", "max", "last", "pooler"]
AutoClass = Literal["AutoModel", "AutoModelForImageClassification", "AutoModelForSequenceClassification"]


class LastLayer(StrictModel):
    """The config's `model.last_layer`. Every text is truncated or padded to `length` tokens."""

    length: Annotated[int, Field(ge=4)]
    activation: Literal["relu", "tanh"]
    frozen_dropout: bool


class Definition(StrictModel):
    """Everything that builds an encoder, besides its weights.

    Attributes:
        config: The model's config.
        pooling: `head` takes the inputs of the layer `head_name`, and `projection` a dual encoder's output.
        normalize: Whether the result has unit length.
        unused_parameters: They get no gradient, which DDP must know.
    """

    config: dict[str, Any]
    auto_class: AutoClass
    pooling: Pooling | Literal["head", "projection"]
    head_name: str | None = None
    normalize: bool = False
    padding_id: int = 0
    width: Count = 1
    unused_parameters: tuple[str, ...] = ()
    last_layer: LastLayer | None = None


class VisionEncoder(ImageEncoder):
    """Maps shape (N, 3, H, W) to (N, D)."""

    def __init__(
        self, model: Any, definition: Definition, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD
    ) -> None:
        super().__init__(model, mean, std)
        self.definition = definition
        # Without it, a vision transformer accepts only its own image size.
        has_option = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.own_size = (
            getattr(model.config, "vision_config", model.config).image_size if has_option else None
        )

    def forward(self, images: Tensor) -> Tensor:
        inputs: dict[str, Any] = {"pixel_values": self.normalize_images(images)}
        if self.own_size not in (None, images.shape[-1]):
            inputs["interpolate_pos_encoding"] = True
        is_dual = self.definition.pooling == "projection"
        return pool_outputs(
            (self.model.get_image_features if is_dual else self.model)(**inputs), None, self.definition
        )


class TokenEncoder(nn.Module):
    """Maps the tokens of a `SubwordPreprocessor`, shape (N, L), to (N, D)."""

    def __init__(self, model: Any, definition: Definition) -> None:
        super().__init__()
        self.model, self.definition = model, definition

    def forward(self, tokens: Tensor) -> Tensor:
        mask = tokens != PADDING
        input_ids = torch.where(mask, tokens.long() - 1, self.definition.padding_id)
        if self.definition.pooling == "projection":
            run = self.model.get_text_features
        else:
            is_encoder_only = (
                hasattr(self.model, "encoder")
                and hasattr(self.model, "decoder")
                and self.definition.pooling != "head"
            )
            run = self.model.get_encoder() if is_encoder_only else self.model
        return pool_outputs(run(input_ids=input_ids, attention_mask=mask.long()), mask, self.definition)


def pool_outputs(outputs: Any, mask: Tensor | None, definition: Definition) -> Tensor:
    """Return shape (N, D). `mask`, shape (N, L), is true at the tokens of a text, which come first."""
    if definition.pooling == "head":
        pooled = outputs.logits
    elif definition.pooling in ("pooler", "projection"):
        if getattr(outputs, "pooler_output", None) is None:
            raise InputError("This model has no pooler. Set model.pooling to cls, mean, max or last.")
        pooled = outputs.pooler_output.flatten(1)
    else:
        states = outputs.last_hidden_state.float()
        if states.ndim == 4 and definition.pooling in ("cls", "last"):
            raise InputError(
                f"model.pooling={definition.pooling} needs tokens, and this model has a feature map."
            )
        states = states.flatten(2).transpose(1, 2) if states.ndim == 4 else states  # A feature map.
        weights = torch.ones_like(states[..., :1]) if mask is None else mask[..., None].float()
        pooled = _pool_tokens(states, weights, definition.pooling)
    return F.normalize(pooled.float()) if definition.normalize else pooled


def _pool_tokens(states: Tensor, weights: Tensor, pooling: str) -> Tensor:
    if pooling == "cls":
        return states[:, 0]
    if pooling == "max":
        return states.masked_fill(weights == 0, -torch.inf).amax(dim=1)
    if pooling == "last":
        return states.gather(
            1, (weights.sum(dim=1, keepdim=True).long() - 1).expand(-1, -1, states.shape[2])
        )[:, 0]
    return (states * weights).sum(dim=1) / weights.sum(dim=1)
