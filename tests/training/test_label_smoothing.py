"""`trainer.label_smoothing`, against `F.cross_entropy`."""

import pytest
import torch
from harness import tiny_backbone
from torch.nn import functional as F
from training.plugins import EpochDependentLoss, TwoRateLoss
from training.test_host_access import TRAINED_APPROACHES, forbid_host_access_on
from training.test_modules import PROSER_SETTINGS

from osr_bench.config.job import ComponentSpec, NetworkSpec
from osr_bench.data.datamodule import Batch
from osr_bench.training import OpenSetModule, Softmax
from osr_bench.training.loops import build_module

SETTINGS = {
    "arpl": {"weight": 0.1, "temperature": 2},
    "bcr": {"scale": 1, "weight": 0.5},
    "distance": {"scale": 1},
    "energy": {"weight": 0.1, "known_margin": -2, "negative_margin": 0},
    "eos": {"negative_weight": 0.5},
    "logitnorm": {"temperature": 0.5},
    "objectosphere": {"radius": 1, "weight": 0.1},
    "oe": {"weight": 0.5},
    "proser": PROSER_SETTINGS,
}


def build_smoothed_module(name, label_smoothing, device):
    torch.manual_seed(0)
    spec = NetworkSpec(
        backbone=ComponentSpec(name="unused", arguments={}),
        feature_dim=16,
        modules=[ComponentSpec(name=name, arguments=SETTINGS.get(name, {}))],
        optimizer={"name": "sgd", "lr": 0.1},
    )
    module = build_module(spec, tiny_backbone(), 4, label_smoothing=label_smoothing).to(device)
    module.network.early.eval()  # Samples are then independent.
    module.class_weights = torch.tensor([1, 2, 3, 0.5, 0.25], device=device)  # Garbage's.
    return module


@pytest.mark.parametrize("name", [name for name in TRAINED_APPROACHES if name != "adb"])
@torch.no_grad()
def test_smoothing_changes_only_the_cross_entropy_of_knowns(device, name):
    smoothed, plain = (build_smoothed_module(name, value, device) for value in (0.2, 0))
    assert smoothed.applies_label_smoothing
    labels = torch.tensor([0, 1, 2, 3, 1, *([-1] * 3 if plain.negatives else [0, 2, 2])], device=device)
    batch = Batch(5 * torch.randn(8, 3, 8, 8, device=device), labels, labels, 1.0)
    torch.manual_seed(1)
    plain_loss = plain.loss(batch)
    torch.manual_seed(1)
    with forbid_host_access_on(device):
        actual = smoothed.loss(batch) - plain_loss

    rows = slice(4, None) if name == "proser" else labels >= 0
    logits = plain(batch.inputs)[1][rows] / (2 if name == "arpl" else 1)
    logits = 2 * F.normalize(logits) if name == "logitnorm" else logits
    weights = plain.class_weights if name == "garbage" else None
    with_smoothing, without = (
        F.cross_entropy(logits, labels[rows], weights, reduction="sum", label_smoothing=value)
        for value in (0.2, 0)
    )
    divisors = {"eos": 8, "objectosphere": 8, "garbage": plain.class_weights[labels].sum(), "proser": 4 / 0.7}
    expected = (with_smoothing - without) / divisors.get(name, len(logits))
    assert abs(expected) > 1e-3
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-5)


def test_declaration_is_inherited_only_with_its_loss():
    class LossMixin:
        def loss(self, batch):
            raise NotImplementedError

    class Mixed(LossMixin, Softmax):
        pass

    class Declared(LossMixin, OpenSetModule):
        applies_label_smoothing = True

    assert [cls.applies_label_smoothing for cls in (TwoRateLoss, Declared)] == [True, True]
    assert [cls.applies_label_smoothing for cls in (EpochDependentLoss, Mixed)] == [False, False]
