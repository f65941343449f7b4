"""Third-party components that the stored jobs name. Do not edit: this file's hash is in their keys."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

from osr_bench.models.network import Backbone
from osr_bench.posthoc import Prediction, Scorer
from osr_bench.training import OpenSetModule


def build_backbone():
    early = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU())
    return Backbone(early, nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten()), 16)


class ScaledLogits(OpenSetModule):
    """Overrides `forward` and owns a parameter, so a prediction must construct this class."""

    def __init__(self, *args, initial_scale):
        super().__init__(*args)
        self.scale = nn.Parameter(torch.tensor(initial_scale))

    def forward(self, inputs):
        features, logits = self.network(inputs)
        return features, self.scale * logits

    def loss(self, batch):
        return F.cross_entropy(self(batch.inputs)[1], batch.labels)


@dataclass(eq=False)
class NearestMean(Scorer):
    norm: float = 2.0

    def learn(self, train):
        labels = range(len(train.classes))
        self.means_ = torch.stack([train.features[train.labels == label].mean(dim=0) for label in labels])

    def score(self, queries):
        distance, label = torch.cdist(queries.features, self.means_, self.norm).min(dim=1)
        return Prediction(label, -distance)
