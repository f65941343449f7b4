"""Losses, optimizers, callbacks and layers as a user would write them, with and without host access."""

import random

import torch
from pytorch_lightning import Callback
from torch import nn
from torch.nn import functional as F

from osr_bench.config.job import ComponentSpec, NetworkSpec
from osr_bench.models.network import Backbone
from osr_bench.training import Softmax
from osr_bench.training.loops import build_module
from osr_bench.training.recipe import TrainingRecipe

RECIPE = TrainingRecipe("sgd", 0.1)


def build_test_module(backbone, *modules, parent_weights=None):
    """Return the last of `modules`, each a name and its settings, with 16 features and 4 known classes."""
    spec = NetworkSpec(
        backbone=ComponentSpec(name="unused", arguments={}),
        feature_dim=16,
        modules=[ComponentSpec(name=name, arguments=settings) for name, settings in modules],
        optimizer={"name": "sgd", "lr": 0.1},
    )
    return build_module(spec, backbone, 4, parent_weights=parent_weights)


def build_backbone(*extra_layers):
    # Without a bias before batch norm: its gradient is rounding noise, which Adam would amplify.
    early = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU())
    return Backbone(early, nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Dropout(0.1), *extra_layers), 128)


class RandomGain(nn.Module):
    def forward(self, inputs):
        return inputs * random.uniform(0.9, 1.1)


def build_random_gain_backbone():
    return build_backbone(RandomGain())


class CachingGain(nn.Module):
    """In evaluation mode, it reuses a tensor that it derived from its weight, as LeViT does in timm 1.0."""

    capturable = use_cache = True

    def __init__(self):
        super().__init__()
        self.weight, self.cached_gain = nn.Parameter(torch.zeros(128)), None

    def train(self, mode=True):
        self.cached_gain = None if mode else self.cached_gain
        return super().train(mode)

    def forward(self, inputs):
        if self.training or not self.use_cache:
            return inputs * (20 * self.weight).exp()
        if self.cached_gain is None:
            self.cached_gain = (20 * self.weight).exp()
        return inputs * self.cached_gain


def build_caching_backbone():
    return build_backbone(CachingGain())


class EpochDependentLoss(Softmax):
    """A graph would freeze `current_epoch`."""

    def loss(self, batch):
        return F.cross_entropy(self(batch.inputs)[1] * (1 + self.current_epoch), batch.labels)


class StepScheduledLoss(Softmax):
    capturable = True

    def configure_optimizers(self):
        groups = [{"params": self.network.early.parameters(), "lr": 1e-4}]
        groups += [{"params": [*self.network.feature_layer.parameters(), *self.network.head.parameters()]}]
        optimizer = torch.optim.AdamW(groups, 1e-2, fused=True)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.7)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class InheritedDeclaration(StepScheduledLoss):
    pass


class CustomOptimizer(torch.optim.Adam):
    pass


class CustomOptimizerLoss(Softmax):
    capturable = True

    def configure_optimizers(self):
        return CustomOptimizer(self.parameters(), fused=True)


class UnfusedOptimizerLoss(Softmax):
    capturable = True

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class GradientHookLoss(Softmax):
    capturable = True

    def on_after_backward(self):
        self.network.head.bias.grad.zero_()


class HostReadingLoss(Softmax):
    """Its declaration is wrong: the capture fails after the forward pass."""

    capturable = True

    def loss(self, batch):
        loss = super().loss(batch)
        return loss / max(1, loss.item())


class EventWaitingLoss(Softmax):
    """Invalidates a CUDA capture with a call that torch does not check."""

    capturable = True

    def loss(self, batch):
        loss = super().loss(batch)
        torch.cuda.current_stream().record_event().synchronize()
        return loss


class LoggingLoss(Softmax):
    capturable = True

    def loss(self, batch):
        self.log("train/epoch_squared", float(self.current_epoch**2))
        return super().loss(batch)


class TwoRateLoss(Softmax):
    def configure_optimizers(self):
        backbone = {"params": self.network.early.parameters(), "lr": 1e-7}
        return torch.optim.Adam([backbone, {"params": self.network.head.parameters(), "lr": 1e-4}])


class UndeclaredCallback(Callback):
    pass


class GradientHookCallback(Callback):
    capturable = True

    def on_after_backward(self, trainer, module):
        module.network.head.bias.grad.zero_()


def build_tied_backbone():
    first, second = nn.Linear(128, 128), nn.Linear(128, 128)
    second.weight = first.weight
    return build_backbone(first, second)
