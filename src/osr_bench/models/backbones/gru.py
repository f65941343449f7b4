"""A recurrent text encoder."""

import torch
from torch import Tensor, nn

from osr_bench.models.network import Backbone


class TextEncoder(nn.Module):
    """The top layer's state after each text's last word. Token 0 pads the end, and has no effect.

    Maps tokens of shape (N, L) to shape (N, width).

    Args:
        vocabulary_size: The number of distinct tokens.
        embedding_dim: The size of a token's embedding.
        width: The size of the hidden state.
        layers: The number of GRU layers.
    """

    capturable = False  # The longest text's length is read on the host.

    def __init__(self, vocabulary_size: int, embedding_dim: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding_dim, padding_idx=0)
        self.gru = nn.GRU(embedding_dim, width, layers, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        lengths = (tokens != 0).sum(dim=1)
        states, _ = self.gru(self.embedding(tokens[:, : int(lengths.max())]))
        return states[torch.arange(len(tokens), device=tokens.device), lengths - 1]


def build_gru(vocabulary_size: int, embedding_dim: int, width: int, layers: int) -> Backbone:
    return Backbone(TextEncoder(vocabulary_size, embedding_dim, width, layers), nn.Identity(), width)
