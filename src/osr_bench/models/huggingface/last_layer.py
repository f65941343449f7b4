"""TEXTOIR's classifier: a BERT-like encoder of which only the last layer trains, then a dense layer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from osr_bench.data.tokenization import PADDING
from osr_bench.errors import InputError
from osr_bench.models.huggingface.encoders import LastLayer, TokenEncoder
from osr_bench.models.network import Backbone

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


class FrozenLayers(nn.Module):
    """Maps tokens, shape (N, at most L), to shape (N, L, H + 1): each position's state, and then its mask."""

    def __init__(self, model: Any, padding_id: int, length: int) -> None:
        super().__init__()
        self.model, self.padding_id, self.length = model.requires_grad_(False), padding_id, length

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = F.pad(tokens, (0, self.length - tokens.shape[1]), value=PADDING)
        mask = tokens != PADDING
        input_ids = torch.where(mask, tokens.long() - 1, self.padding_id)
        states = self.model(input_ids=input_ids, attention_mask=mask.long()).last_hidden_state
        return torch.cat([states.float(), mask[..., None].float()], dim=2)


class TrainedLayers(nn.Module):
    """Maps an output of `FrozenLayers` to shape (N, H)."""

    def __init__(self, layer: nn.Module, config: Any, activation: str) -> None:
        super().__init__()
        self.layer, self.dense = layer, nn.Linear(config.hidden_size, config.hidden_size)
        self.activation, self.dropout = ACTIVATIONS[activation](), nn.Dropout(config.hidden_dropout_prob)
        nn.init.normal_(self.dense.weight, std=config.initializer_range)
        nn.init.zeros_(self.dense.bias)

    def compute_states(self, hidden: Tensor) -> Tensor:
        """Return the last layer's output, shape (N, L, H)."""
        # -10,000 removes a key from the softmax in every precision, and overflows in none.
        outputs = self.layer(hidden[..., :-1], (hidden[:, None, None, :, -1] - 1) * 1e4)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    def forward(self, hidden: Tensor) -> Tensor:
        # The mean includes the padding, as TEXTOIR's does, so the length is part of the model.
        return self.dropout(self.activation(self.dense(self.compute_states(hidden).mean(dim=1))))


def split_last_layer(encoder: TokenEncoder, settings: LastLayer) -> Backbone:
    """Return a backbone whose early half is frozen. It takes over `encoder`'s layers.

    Raises:
        InputError: If the model is not built like BERT.
    """
    model, padding_id = encoder.model.eval(), encoder.definition.padding_id
    error = InputError(
        f"model.last_layer needs an encoder that is built like BERT, got {type(model).__name__}. "
        "Use model=transformers with model.weights=finetune."
    )
    layers = getattr(getattr(model, "encoder", None), "layer", None)
    if not (isinstance(layers, nn.ModuleList) and hasattr(model.config, "hidden_dropout_prob")):
        raise error
    early, example = FrozenLayers(model, padding_id, settings.length), torch.tensor([[2, 3]])
    expected = early(example)[..., :-1]
    late = TrainedLayers(layers.pop(-1), model.config, settings.activation).eval()
    # Other models pass further inputs to their layers, such as relative positions.
    if not torch.allclose(late.compute_states(early(example)), expected, atol=1e-4):
        raise error
    return Backbone(early.train(), late.train().requires_grad_(), model.config.hidden_size)
