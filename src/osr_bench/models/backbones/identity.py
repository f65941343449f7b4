"""The backbone of a network whose inputs are embeddings."""

from torch import nn

from osr_bench.models.network import Backbone


def build_identity_backbone(width: int) -> Backbone:
    return Backbone(nn.Identity(), nn.Identity(), width)
