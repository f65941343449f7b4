import numpy as np
import pytest
import torch
from harness import tiny_backbone
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from training.plugins import build_test_module

from osr_bench.data.datamodule import Batch
from osr_bench.training.incomplete_gamma import compute_log_gamma_tails
from osr_bench.training.methods.bcr import compute_inclusion_loss

MIXED, KNOWN, NEGATIVE = [2, -1, 0, -1, 3, 1, 1, -1, 0], [2, 1, 0, 3, 3, 1, 1, 2, 0], [-1] * 9


def compute_tails(width, distance):
    return [
        tail.item()
        for tail in compute_log_gamma_tails(width / 2, torch.tensor([distance / 2], dtype=torch.float64))
    ]


@given(st.sampled_from([1, 2, 7, 128, 129, 512, 2048]), st.floats(-1.5, 1))
def test_gamma_tails_match_scipy(width, magnitude):
    distance = width * 10**magnitude
    expected = stats.chi2.logcdf(distance, width), stats.chi2.logsf(distance, width)
    for actual, value in zip(compute_tails(width, distance), expected, strict=True):
        assert np.isfinite(actual)
        assert value < -700 or actual == pytest.approx(value, rel=1e-9, abs=1e-13)


@pytest.mark.parametrize(("width", "distance"), [(512, 1.0), (512, 1e4), (128, 1e-4), (128, 1e5)])
def test_gamma_tails_match_quadrature_where_float64_underflows(width, distance):
    def compute_relative_density(x):
        return np.exp(stats.chi2.logpdf(x, width) - stats.chi2.logpdf(distance, width))

    bounds = (0, distance) if distance < width else (distance, distance + 200)
    expected = stats.chi2.logpdf(distance, width) + np.log(
        integrate.quad(compute_relative_density, *bounds, epsabs=0)[0]
    )
    assert min(compute_tails(width, distance)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("width", [128, 512])
def test_inclusion_loss_has_exact_gradients_at_extreme_distances(width):
    nearest = width * torch.tensor([0.02, 0.5, 1.0, 1.02, 4, 50], dtype=torch.float64).repeat(2)
    distances = torch.stack([nearest, 2 * nearest], dim=1).requires_grad_()
    labels = torch.tensor([0] * 6 + [-1] * 6)
    assert torch.autograd.gradcheck(lambda d: compute_inclusion_loss(d, labels, width), distances, atol=1e-6)
    single = distances.detach().float().requires_grad_()
    compute_inclusion_loss(single, labels, width).backward()
    assert single.grad[5, 0] > 0.05  # Descent reduces a distant known's distance,
    assert single.grad[6, 0] < -1  # and increases a close negative's.


def compute_mean(values):
    return np.mean(values) if len(values) else 0


def compute_cross_entropy(z, y):
    return special.logsumexp(z) - z[y]


def compute_uniformity(z):
    return special.logsumexp(z) - z.mean()


def compute_eos_loss(module, knowns, negatives):
    return compute_mean(
        [compute_cross_entropy(z, y) for _, z, y in knowns]
        + [0.5 * compute_uniformity(z) for _, z in negatives]
    )


def compute_objectosphere_loss(module, knowns, negatives):
    known_terms = [
        compute_cross_entropy(z, y) + 0.1 * max(3 - np.linalg.norm(f), 0) ** 2 for f, z, y in knowns
    ]
    return compute_mean(known_terms + [compute_uniformity(z) + 0.1 * f @ f for f, z in negatives])


def compute_outlier_exposure_loss(module, knowns, negatives):
    return compute_mean([compute_cross_entropy(z, y) for _, z, y in knowns]) + 0.5 * compute_mean(
        [compute_uniformity(z) for _, z in negatives]
    )


def compute_energy_loss(module, knowns, negatives):
    known_terms = [
        compute_cross_entropy(z, y) + 0.1 * max(-special.logsumexp(z) + 5, 0) ** 2 for _, z, y in knowns
    ]
    return compute_mean(known_terms) + 0.1 * compute_mean(
        [max(-1 + special.logsumexp(z), 0) ** 2 for _, z in negatives]
    )


def compute_distances(module, f):
    return ((f - module.network.head.points.numpy()) ** 2).sum(1)


def compute_distance_loss(module, knowns, negatives):
    return compute_mean([compute_cross_entropy(-0.5 * compute_distances(module, f), y) for f, _, y in knowns])


def compute_bcr_loss(module, knowns, negatives):
    known_distances = [(compute_distances(module, f), y) for f, _, y in knowns]
    inside = [-stats.chi2.logsf(d.min(), 16) * (d.argmin() == y) for d, y in known_distances]
    outside = [-stats.chi2.logcdf(compute_distances(module, f).min(), 16) for f, _ in negatives]
    return compute_distance_loss(module, knowns, negatives) + 5 * (
        compute_mean(inside) + compute_mean(outside)
    )


def compute_arpl_loss(module, knowns, negatives):
    points = module.network.head.points.numpy()
    logits = [(compute_distances(module, f) / 16 - points @ f) / 2 for f, _, _ in knowns]
    excess = [max(compute_distances(module, f)[y] / 16 + 1, 0) for f, _, y in knowns]
    cross_entropies = [compute_cross_entropy(z, y) for z, (_, _, y) in zip(logits, knowns, strict=True)]
    return compute_mean(cross_entropies) + 0.1 * compute_mean(excess)


def compute_logitnorm_loss(module, knowns, negatives):
    return compute_mean([compute_cross_entropy(z / np.linalg.norm(z) / 0.04, y) for _, z, y in knowns])


def compute_garbage_loss(module, knowns, negatives):
    samples = [(z, y) for _, z, y in knowns] + [(z, 4) for _, z in negatives]
    return np.average(
        [compute_cross_entropy(*sample) for sample in samples], weights=[y + 1 for _, y in samples]
    )


@pytest.mark.parametrize("labels", [MIXED, KNOWN, NEGATIVE])
@pytest.mark.parametrize(
    ("name", "settings", "oracle"),
    [
        ("eos", {"negative_weight": 0.5}, compute_eos_loss),
        ("objectosphere", {"radius": 3, "weight": 0.1}, compute_objectosphere_loss),
        ("oe", {"weight": 0.5}, compute_outlier_exposure_loss),
        ("energy", {"weight": 0.1, "known_margin": -5, "negative_margin": -1}, compute_energy_loss),
        ("garbage", {}, compute_garbage_loss),
        ("distance", {"scale": 0.5}, compute_distance_loss),
        ("bcr", {"scale": 0.5, "weight": 5}, compute_bcr_loss),
        ("arpl", {"weight": 0.1, "temperature": 2}, compute_arpl_loss),
        ("logitnorm", {"temperature": 0.04}, compute_logitnorm_loss),
    ],
)
@torch.no_grad()
def test_each_loss_equals_its_formula(name, settings, oracle, labels):
    torch.manual_seed(0)
    module = build_test_module(tiny_backbone(), (name, settings)).eval()
    module.class_weights = torch.arange(1.0, 6)
    labels, images = labels if module.negatives else KNOWN, 5 * torch.randn(9, 3, 8, 8)
    rows = list(zip(*(part.double().numpy() for part in module(images)), labels, strict=True))
    expected = oracle(module, [row for row in rows if row[2] >= 0], [row[:2] for row in rows if row[2] < 0])
    actual = module.loss(Batch(images, torch.tensor(labels), torch.arange(9), 1.0))
    assert actual.item() == pytest.approx(expected, rel=1e-5)
