"""The adapter, against pytorch-ood called as documented, and against independent formulas."""

import sys

import numpy as np
import oracles
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from osr_bench.errors import InputError
from osr_bench.posthoc import OOD, Head, ood, ood_fits
from osr_bench.posthoc.ood_detectors import SUPPORTED_DETECTORS, UNSUPPORTED_DETECTORS

library = pytest.importorskip("pytorch_ood.detector")
api = pytest.importorskip("pytorch_ood.api")

FEATURES, LABELS, _, QUERIES, _ = oracles.make_clusters(2, (80, 60, 70), width=12)
FEATURES, QUERIES = np.abs(FEATURES + 1), np.abs(QUERIES + 1)
MEANS = np.stack([FEATURES[c == LABELS].mean(0) for c in range(3)])
HEAD = Head(MEANS / 2, -(MEANS**2).sum(1) / 4)
LOGITS, QUERY_LOGITS = (values @ HEAD.weight.T + HEAD.bias for values in (FEATURES, QUERIES))


def compute_scores(detector, **arguments):
    scorer = OOD(detector, arguments).fit(FEATURES, LABELS, LOGITS, HEAD)
    return scorer.predict(QUERIES, QUERY_LOGITS).score.numpy()


def build_library_detector(name):
    """Return the library's detector for a network with an identity encoder."""
    head, encoder = nn.Linear(12, 3), nn.Identity()
    head.load_state_dict({"weight": torch.tensor(HEAD.weight), "bias": torch.tensor(HEAD.bias)})
    detector = getattr(library, name)
    if issubclass(detector, api.LogitsDetector):
        return detector(head)
    if name in ("DICE", "ViM"):
        return detector(encoder, w=head.weight, b=head.bias, **({"d": 6} if name == "ViM" else {"p": 0.7}))
    if name in ("ASH", "ReAct", "SCALE", "VRA"):
        settings = {"percentile": 0.85} if name == "SCALE" else {}
        return detector(nn.Unflatten(1, (12, 1, 1)), nn.Sequential(nn.Flatten(), head), **settings)
    return detector(encoder) if name in ("GMM", "KNN", "Mahalanobis", "RMD") else detector(encoder, head)


def compute_plain_scatter(features, labels, means):
    """Return the library's scatter matrix, without shrinkage."""
    residuals = features - means[labels]
    return residuals.T @ residuals + 1e-6 * torch.eye(features.shape[1])


def test_every_library_detector_is_listed():
    assert sorted([*SUPPORTED_DETECTORS, *UNSUPPORTED_DETECTORS]) == sorted(
        set(library.__all__) - {"odin_preprocessing"}
    )


@pytest.mark.parametrize("name", SUPPORTED_DETECTORS)
def test_score_equals_negated_library_score_for_small_blocks(name, monkeypatch):
    monkeypatch.setattr(ood_fits, "estimate_scatter", compute_plain_scatter)
    monkeypatch.setattr(ood, "MAX_ROWS", 2)
    loader = DataLoader(TensorDataset(torch.tensor(FEATURES), torch.tensor(LABELS)), batch_size=64)
    expected = build_library_detector(name).to("cpu").fit(loader)(torch.tensor(QUERIES)).detach()
    np.testing.assert_allclose(compute_scores(name), -expected, rtol=1e-3, atol=1e-5)


def test_knn():
    # Between unit vectors, the squared distance is twice the cosine distance.
    distances = np.sqrt(2 * cdist(QUERIES, FEATURES, "cosine"))
    np.testing.assert_allclose(compute_scores("KNN", k=7), -np.sort(distances)[:, 6], rtol=1e-5)


def test_mahalanobis_also_on_features_of_low_rank(monkeypatch):
    monkeypatch.setattr(ood_fits, "estimate_scatter", compute_plain_scatter)
    covariance = np.cov((FEATURES - MEANS[LABELS]).T, ddof=0)
    nearest = cdist(QUERIES, MEANS, "mahalanobis", VI=np.linalg.inv(covariance)).min(1)
    # The library does not divide the scatter by the number of samples.
    expected = -(nearest**2) / 2 / len(FEATURES)
    np.testing.assert_allclose(compute_scores("Mahalanobis"), expected, rtol=1e-5)
    widen = np.random.default_rng(0).normal(size=(12, 40)).astype(np.float32)
    wide = OOD("Mahalanobis").fit(FEATURES @ widen, LABELS, LOGITS).predict(QUERIES @ widen, QUERY_LOGITS)
    np.testing.assert_allclose(wide.score, expected, rtol=1e-3)


@pytest.mark.parametrize(("arguments", "d"), [({}, 6), ({"d": np.int64(3)}, 3)])
def test_vim(arguments, d):
    origin = -np.linalg.pinv(HEAD.weight.astype(float)) @ HEAD.bias
    residual = np.linalg.svd(FEATURES - origin)[2][d:].T
    train, query_norms = (
        np.linalg.norm((values - origin) @ residual, axis=1) for values in (FEATURES, QUERIES)
    )
    expected = logsumexp(QUERY_LOGITS, 1) - LOGITS.max(1).mean() / train.mean() * query_norms
    np.testing.assert_allclose(compute_scores("ViM", **arguments), expected, atol=1e-3)


def test_vim_dimension_is_below_feature_rank():
    duplicated, head = np.tile(FEATURES, 2), Head(np.tile(HEAD.weight, 2) / 2, HEAD.bias)
    assert OOD("ViM").fit(duplicated, LABELS, LOGITS, head).detector_.d == 6
    with pytest.raises(InputError, match=r"below 12.*got 12"):
        OOD("ViM", {"d": 12}).fit(duplicated, LABELS, LOGITS, head)


def test_gen():
    p = np.sort(softmax(QUERY_LOGITS.astype(float), 1))[:, -2:]
    np.testing.assert_allclose(
        compute_scores("GEN", gamma=0.3, M=2), -((p * (1 - p)) ** 0.3).mean(1), rtol=1e-9
    )


def test_logit_detectors_run_in_float64_and_saturation_is_reported(caplog):
    logits = np.array([[20, 0, 0], [21, 0, 0], [22, 0, 0]], np.float32)
    grid = OOD.grid(detector=["MaxSoftmax", "GEN"], arguments={}).fit(FEATURES, LABELS, LOGITS)
    assert (grid.predict(QUERIES[:3], logits)[0].score.diff() > 0).all()
    assert caplog.messages == ["GEN saturates: 3 of 3 samples share its highest score."]


def test_signed_features_are_reported(caplog):
    OOD("ReAct").fit(FEATURES, LABELS, LOGITS, HEAD)
    assert not caplog.messages
    OOD("ReAct").fit(-FEATURES, LABELS, LOGITS, Head(-HEAD.weight, HEAD.bias))
    assert "non-negative features" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OOD("ODIN"), "ODIN cannot run on stored features: it needs gradients"),
        (lambda: OOD("vim"), "one of .*ViM.*got 'vim'"),
        (lambda: OOD("KNN", {"K": 3}), r"KNN \(k, normalize\), got `K`"),
        (lambda: OOD("GEN", {"M": -1}), ">= 0, got -1"),
        (lambda: OOD("ViM").fit(FEATURES, LABELS, LOGITS), "ViM.* needs the linear layer"),
        (lambda: OOD("RMD").fit(FEATURES, LABELS % 2, LOGITS), "got none of 2"),
        (lambda: compute_scores("KNN", k=1000), "k=1000 exceeds"),
        (lambda: compute_scores("GEN", gamma="high"), "cannot run .*gamma"),
        (lambda: compute_scores("NNGuide", k=0), "NaN for every sample"),
    ],
)
def test_invalid_usage_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_missing_library_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_ood.detector", None)
    with pytest.raises(InputError, match=r"\[ood\] extra"):
        OOD("KNN")
