"""The native detectors against their papers' formulas in NumPy, scikit-learn and pytorch-ood."""

import numpy as np
import oracles
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.covariance import empirical_covariance, ledoit_wolf, shrunk_covariance
from sklearn.preprocessing import normalize

from osr_bench.errors import InputError
from osr_bench.posthoc import (
    ASH,
    FDBD,
    GEN,
    KNN,
    NCI,
    OOD,
    SCALE,
    Grid,
    Head,
    Mahalanobis,
    MahalanobisPlusPlus,
    NNGuide,
    ReAct,
    RelativeMahalanobis,
    ViM,
    product_search,
    quantile,
)
from osr_bench.posthoc.samples import check_training_set

SIGNED, LABELS, _, SIGNED_QUERIES, _ = oracles.make_clusters(0, (300, 200, 250, 150), 80, dtype=np.float64)
FEATURES, QUERIES = np.logaddexp(0, SIGNED), np.logaddexp(0, SIGNED_QUERIES)
WEIGHT = np.stack([SIGNED[label == LABELS].mean(axis=0) for label in range(4)]) / 10
BIAS = np.array([0.3, -0.2, 0.1, 0])
LOGITS, QUERY_LOGITS = FEATURES @ WEIGHT.T + BIAS, QUERIES @ WEIGHT.T + BIAS


def compute_scores(scorer, features=FEATURES, queries=QUERIES, weight=WEIGHT, bias=BIAS):
    scorer.fit(features, LABELS[: len(features)], features @ weight.T + bias, Head(weight, bias))
    label, score = scorer.predict(queries, logits := queries @ weight.T + bias)
    assert label.tolist() == logits.argmax(axis=1).tolist()
    return score.numpy()


def compute_energy(features):
    return logsumexp(features @ WEIGHT.T + BIAS, axis=1)


def compute_mahalanobis(features, queries, labels=LABELS, estimate=empirical_covariance):
    means = np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)])
    precision = np.linalg.pinv(estimate(features - means[labels]), 1e-10, hermitian=True)
    return -(cdist(queries, means, "mahalanobis", VI=precision).min(axis=1) ** 2)


def compute_vim(dimension):
    origin = -np.linalg.pinv(WEIGHT) @ BIAS
    basis = np.linalg.svd(FEATURES - origin, full_matrices=False).Vh[dimension:].T
    train, query = (np.linalg.norm((each - origin) @ basis, axis=1) for each in (FEATURES, QUERIES))
    return compute_energy(QUERIES) - LOGITS.max(axis=1).mean() / train.mean() * query


def compute_shaped_energy(variant, k):
    is_kept = np.sort(QUERIES)[:, [-k]] <= QUERIES
    total, pruned = QUERIES.sum(axis=1, keepdims=True), QUERIES * is_kept
    scale = np.exp(total / pruned.sum(axis=1, keepdims=True))
    shaped = {"s": pruned * scale, "b": is_kept * total / k, "p": pruned, "scale": QUERIES * scale}
    return compute_energy(shaped[variant])


def compute_gen(gamma, top_classes):
    largest = np.sort(softmax(QUERY_LOGITS, axis=1))[:, -top_classes:]
    return -np.log(((largest * (1 - largest)) ** gamma).sum(axis=1))


def compute_nnguide(k):
    products = normalize(QUERIES) @ normalize(FEATURES).T * compute_energy(FEATURES)
    return compute_energy(QUERIES) * np.sort(products)[:, -k:].mean(axis=1)


def compute_fdbd(center):
    totals = [
        sum((z[top] - z[c]) / np.linalg.norm(WEIGHT[top] - WEIGHT[c]) for c in range(4) if c != top)
        for z, top in zip(QUERY_LOGITS, QUERY_LOGITS.argmax(axis=1), strict=True)
    ]
    return totals / np.linalg.norm(QUERIES - center, axis=1)


def compute_nci(alpha):
    projections = normalize(QUERIES - FEATURES.mean(axis=0)) * WEIGHT[QUERY_LOGITS.argmax(axis=1)]
    return projections.sum(axis=1) + alpha * QUERIES.sum(axis=1)


FORMULAS = [
    (KNN(), lambda: -cdist(normalize(QUERIES), normalize(FEATURES)).min(axis=1)),
    (KNN(50), lambda: -np.sort(cdist(normalize(QUERIES), normalize(FEATURES)))[:, 49]),
    (KNN(5000), lambda: -cdist(normalize(QUERIES), normalize(FEATURES)).max(axis=1)),
    (NNGuide(), lambda: compute_nnguide(10)),
    (NNGuide(100), lambda: compute_nnguide(100)),
    (Mahalanobis(), lambda: compute_mahalanobis(FEATURES, QUERIES)),
    (
        Mahalanobis(0.3),
        lambda: compute_mahalanobis(
            FEATURES, QUERIES, estimate=lambda x: shrunk_covariance(empirical_covariance(x), 0.3)
        ),
    ),
    (MahalanobisPlusPlus(), lambda: compute_mahalanobis(normalize(FEATURES), normalize(QUERIES))),
    (
        RelativeMahalanobis(),
        lambda: compute_mahalanobis(FEATURES, QUERIES) - compute_mahalanobis(FEATURES, QUERIES, 0 * LABELS),
    ),
    (ViM(), lambda: compute_vim(40)),
    (ViM(7), lambda: compute_vim(7)),
    (ViM(1000), lambda: compute_vim(79)),
    (ReAct(), lambda: compute_energy(QUERIES.clip(max=np.percentile(FEATURES, 90)))),
    (ASH(), lambda: compute_shaped_energy("s", 8)),
    (ASH(65, "b"), lambda: compute_shaped_energy("b", 28)),
    (ASH(65, "p"), lambda: compute_shaped_energy("p", 28)),
    (SCALE(), lambda: compute_shaped_energy("scale", 12)),
    (GEN(), lambda: compute_gen(0.1, 4)),
    (GEN(2, 2), lambda: compute_gen(2, 2)),
    (GEN(1, 1), lambda: compute_gen(1, 1)),
    (FDBD(), lambda: compute_fdbd(FEATURES.mean(axis=0))),
    (FDBD(False), lambda: compute_fdbd(0)),
    (NCI(), lambda: compute_nci(1e-4)),
    (NCI(0.1), lambda: compute_nci(0.1)),
]


@pytest.mark.parametrize(("scorer", "oracle"), FORMULAS, ids=[repr(scorer) for scorer, _ in FORMULAS])
def test_score_equals_formula(scorer, oracle):
    tolerance = 1e-7 if isinstance(scorer, KNN | NNGuide) else 1e-9  # Their banks are float32.
    np.testing.assert_allclose(compute_scores(scorer), oracle(), rtol=tolerance, atol=tolerance)


def test_grid_equals_individual_scorers():
    scorers = [*(type(scorer)(**scorer.get_params()) for scorer, _ in FORMULAS), NNGuide(3, 0.1)]
    grid = Grid(scorers).fit(FEATURES, LABELS, LOGITS, Head(WEIGHT, BIAS))
    assert grid[0].bank_ is grid[1].bank_
    for scorer, (_, score) in zip(grid, grid.predict(QUERIES, QUERY_LOGITS), strict=True):
        np.testing.assert_allclose(score, compute_scores(scorer), rtol=1e-12, err_msg=repr(scorer))


@pytest.mark.parametrize(
    ("scorer", "detector", "arguments", "convert"),
    [
        (KNN(50), "KNN", {}, np.positive),
        (NNGuide(), "NNGuide", {}, np.positive),
        (ViM(3), "ViM", {"d": 3}, np.positive),
        (ReAct(), "ReAct", {}, np.positive),
        (ASH(65), "ASH", {}, np.positive),
        (ASH(65, "b"), "ASH", {"variant": "ash-b"}, np.positive),
        (SCALE(), "SCALE", {}, np.positive),
        (GEN(), "GEN", {}, lambda score: -np.exp(-score) / 4),
        (FDBD(), "fDBD", {}, lambda score: score / 3),
        (NCI(0.01), "NCI", {"alpha": 0.01}, np.positive),
        (Mahalanobis(0), "Mahalanobis", {}, lambda score: score / len(LABELS) / 2),
        (RelativeMahalanobis(0), "RMD", {}, lambda score: score / len(LABELS)),
    ],
)
def test_score_equals_pytorch_ood(scorer, detector, arguments, convert):
    pytest.importorskip("pytorch_ood")
    reference = OOD(detector, arguments)
    reference.use_revision(0)  # The library's own fit.
    expected = compute_scores(reference)
    np.testing.assert_allclose(convert(compute_scores(scorer)), expected, atol=1e-4 * expected.std())


@pytest.mark.parametrize("seed", range(20))
def test_search_equals_full_sort_for_any_shape(seed, monkeypatch):
    monkeypatch.setattr(product_search, "SEARCH_COLUMNS", 512)
    monkeypatch.setattr(product_search, "TILE_COLUMNS", 100)
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 2000)
    count = int(rng.integers(1, min(size, 8 if seed % 2 else size) + 1))
    # Small integers give exact products with many ties.
    queries, bank, offsets = (torch.tensor(rng.integers(-9, 9, s)).float() for s in [(5, 3), (size, 3), size])
    indices = product_search.find_largest_products(queries, bank, offsets, count)
    products = queries @ bank.T + offsets
    assert torch.equal(products.gather(1, indices), products.sort(descending=True).values[:, :count])
    assert all(len(row.unique()) == count for row in indices)


def test_knn_resolves_neighbors_in_a_narrow_cone():
    features, queries = (1 + 1e-4 * each for each in (SIGNED, SIGNED_QUERIES))
    expected = -np.sort(cdist(normalize(queries), normalize(features)))[:, 4]
    np.testing.assert_allclose(compute_scores(KNN(5), features, queries), expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_quantile_equals_numpy_with_ties_and_a_missed_bracket(seed, monkeypatch):
    monkeypatch.setattr(quantile, "INITIAL_MARGIN", 1)
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rng.integers(3, 700), 7)).round(rng.integers(5)).clip(min=0)
    labels, fraction = np.arange(len(features)) % 3 - 1, [0, 1, *rng.random(18)][seed]
    actual = quantile.compute_feature_quantile(check_training_set(features, labels, None, None), fraction)
    assert actual == pytest.approx(np.quantile(features[labels >= 0], fraction), abs=1e-12)


def test_mahalanobis_shrinks_the_covariance_of_few_samples():
    expected = compute_mahalanobis(FEATURES[:60], QUERIES, LABELS[:60], lambda x: ledoit_wolf(x)[0])
    np.testing.assert_allclose(compute_scores(Mahalanobis(), FEATURES[:60]), expected, rtol=1e-9)


@pytest.mark.parametrize("scorer", [Mahalanobis(0), RelativeMahalanobis(0), ViM(60)], ids=repr)
def test_float32_rounding_outside_the_features_span_is_ignored(scorer):
    projection = np.linalg.qr(np.random.default_rng(0).normal(size=(80, 20))).Q
    features, queries = (each @ projection @ projection.T for each in (SIGNED, SIGNED_QUERIES))
    rounded = (each.astype(np.float32) for each in (features, queries))
    expected = compute_scores(scorer, features, queries)
    np.testing.assert_allclose(compute_scores(scorer, *rounded), expected, atol=1e-3 * expected.std())


def test_mahalanobis_skips_a_class_without_samples():
    is_kept = LABELS != 1
    scorer = Mahalanobis(0).fit(FEATURES[is_kept], LABELS[is_kept], LOGITS[is_kept])
    queries, labels = np.vstack([QUERIES, np.zeros(80)]), np.unique(LABELS[is_kept], return_inverse=True)[1]
    expected = compute_mahalanobis(FEATURES[is_kept], queries, labels)
    np.testing.assert_allclose(scorer.predict(queries, queries @ WEIGHT.T).score, expected, rtol=1e-9)


@pytest.mark.parametrize("scorer", [ASH(), ASH(99), ASH(65, "b"), ASH(65, "p"), SCALE(), SCALE(99)], ids=repr)
def test_activation_shaping_is_invariant_to_the_signs_of_features(scorer):
    signs = np.random.default_rng(0).choice([-1, 1], 80)
    queries = np.vstack([QUERIES, np.ones(80), np.zeros(80)])
    actual = compute_scores(scorer, FEATURES * signs, queries * signs, WEIGHT * signs)
    np.testing.assert_allclose(actual, compute_scores(scorer, queries=queries), rtol=1e-12)
    assert np.isfinite(actual).all() and actual[-1] == pytest.approx(logsumexp(BIAS))


def test_ash_divides_the_remaining_ranks_among_ties():
    queries = np.array([[5.0] * 6 + [2] * 4 + [1] * 70])  # k is 8.
    expected = compute_energy(queries * ([1] * 6 + [0.5] * 4 + [0] * 70))
    np.testing.assert_allclose(compute_scores(ASH(90, "p"), queries=queries), expected)


def test_gen_ranks_where_probabilities_saturate():
    gaps = np.array([20.0, 50, 800, 9000])
    logits = gaps[:, None] * [1, 0]
    np.testing.assert_allclose(GEN().predict(logits, logits).score, 0.1 * gaps - np.log(2))


def test_fdbd_skips_classes_with_equal_weights():
    weight = WEIGHT[[0, 0, 1, 1]]
    gaps = np.abs(QUERIES @ (WEIGHT[0] - WEIGHT[1])) / np.linalg.norm(WEIGHT[0] - WEIGHT[1])
    actual = compute_scores(FDBD(False), weight=weight, bias=0 * BIAS)
    np.testing.assert_allclose(actual, 2 * gaps / np.linalg.norm(QUERIES, axis=1))


@pytest.mark.parametrize("scorer", [KNN(), FDBD(False)], ids=repr)
def test_zero_feature_is_rejected(scorer):
    assert compute_scores(scorer, queries=np.zeros((1, 80))).tolist() == [-np.inf]


@pytest.mark.parametrize(
    ("sample_count", "k", "bank_size"), [(50_000, 50, 10_000), (1_281_167, 1000, 12_812)]
)
def test_default_neighbor_settings_are_the_papers(sample_count, k, bank_size):
    features, labels = torch.ones(sample_count, 2), torch.arange(sample_count) % 2
    knn, nnguide = Grid([KNN(), NNGuide()]).fit(features, labels, features)
    assert (knn.k_, len(nnguide.bank_)) == (k, bank_size)


@pytest.mark.parametrize(("class_count", "k"), [(10, 26), (100, 26), (200, 51)])
def test_default_ash_percentile_is_the_papers(class_count, k):
    features = torch.eye(class_count, 512)
    assert ASH().fit(features, torch.arange(class_count), torch.eye(class_count), Head(features)).k_ == k


@pytest.mark.parametrize(
    ("width", "rank", "expected"), [(2048, 2040, 1000), (768, 767, 512), (512, 512, 256), (512, 128, 64)]
)
def test_default_vim_dimension_is_the_papers(width, rank, expected):
    assert ViM()._select_dimension(width, rank) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KNN(0), "k=0"),
        (lambda: ReAct(0.9), "percentile=0.9"),
        (lambda: SCALE(100), "percentile=100"),
        (lambda: ASH(variant="ash-s"), "'s', 'b' or 'p'"),
        (lambda: Mahalanobis(2), "ledoit_wolf"),
        (lambda: compute_scores(ViM(), bias=BIAS - 99), "positive largest training logit"),
        (lambda: compute_scores(NNGuide(), bias=BIAS - 99), "positive logsumexp"),
        (lambda: compute_scores(ViM(), FEATURES[0 * LABELS], WEIGHT), "got rank 1"),
        (lambda: compute_scores(MahalanobisPlusPlus(), FEATURES[LABELS]), "vary within a class"),
        (lambda: GEN().predict(QUERIES, QUERY_LOGITS[:, :1]), "at least 2 classes"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
