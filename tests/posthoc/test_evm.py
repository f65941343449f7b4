from dataclasses import dataclass, replace

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from osr_bench.errors import InputError
from osr_bench.posthoc import EVM, Prediction, evm, evm_fit, neighbors
from osr_bench.posthoc.extreme_vectors import (
    BLOCK_SIZE,
    BLOCKS_PER_BAND,
    ExtremeVectors,
    SearchTable,
    compute_block_minima,
)
from osr_bench.posthoc.samples import check_samples
from osr_bench.posthoc.set_cover import find_greedy_cover


def to_log_hazard(score):
    return score.where(score > evm.OUTSIDE_SUPPORT, -torch.inf)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(2, 45), min_size=2, max_size=5),
    width=st.sampled_from([3, 16, 96]),
    tail=st.sampled_from([3, 10, 60, 1000]),
    multiplier=st.sampled_from([0.1, 0.5, 1.0]),
    distance=st.sampled_from(["cosine", "euclidean"]),
)
def test_equals_the_dense_oracle(seed, sizes, width, tail, multiplier, distance):
    features, labels, _, queries, _ = oracles.make_clusters(seed, sizes, width)
    hazards = oracles.compute_evm_log_hazards(features, labels, queries, tail, multiplier, distance)
    model = EVM(tail, multiplier, distance=distance).fit(features, labels)

    label, score = model.predict(queries)

    nearest = cdist(queries, features, distance).argmin(1)
    assert label.tolist() == labels[np.where(hazards.max(1) > -np.inf, hazards.argmax(1), nearest)].tolist()
    np.testing.assert_allclose(to_log_hazard(score), hazards.max(1), rtol=1e-3, atol=1e-3)
    by_class = np.stack([hazards[:, labels == c].max(1) for c in range(len(sizes))], axis=1)
    np.testing.assert_allclose(model.predict_proba(queries), oracles.compute_cdf(by_class), atol=1e-4)


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_block_size_does_not_affect_scores(distance, monkeypatch, device):
    features, labels, _, queries, _ = oracles.make_clusters(1, (70, 3, 50, 90))
    hazards = oracles.compute_evm_log_hazards(features, labels, queries, 20, 0.9, distance)
    for module, name, size in [
        (evm, "TILE_ROWS", 7),
        (evm_fit, "TILE_ROWS", 7),
        (neighbors, "TILE_ROWS", 7),
        (neighbors, "TILE_COLUMNS", 11),
        (neighbors, "SEARCH_COLUMNS", 30),
    ]:
        monkeypatch.setattr(module, name, size)
    model = EVM(20, 0.9, distance=distance).fit(torch.tensor(features, device=device), labels)
    np.testing.assert_allclose(
        to_log_hazard(model.predict(queries).score.cpu()), hazards.max(1), rtol=1e-7, atol=1e-7
    )


def test_features_far_from_the_origin_keep_their_precision():
    features, labels, _, queries, _ = oracles.make_clusters(2, width=128)
    features, queries = features + 30, queries + 30
    hazards = oracles.compute_evm_log_hazards(features, labels, queries, 10, 1.0, "cosine")
    score = EVM(10, 1.0).fit(features, labels).predict(queries).score
    np.testing.assert_allclose(
        oracles.compute_cdf(score.numpy()), oracles.compute_cdf(hazards.max(1)), atol=1e-4
    )


@given(st.integers(0, 999), st.sampled_from([0.0, 0.01, 1.0]), st.sampled_from([0.3, 1.0, 4.0]))
def test_pruned_search_equals_dense_search(seed, variation, distance_scale):
    # With no variation all vectors tie, and nothing can be pruned.
    generator = torch.Generator().manual_seed(seed)

    def sample_noise(*shape):
        return 1 + variation * (torch.rand(*shape, generator=generator, dtype=torch.float64) - 0.5)

    size = 2 * BLOCKS_PER_BAND * BLOCK_SIZE
    vectors = ExtremeVectors(0.6 * sample_noise(size), 50 * sample_noise(size) ** 3, 0.1 * sample_noise(size))
    blocks = (
        vectors.build_blocks()
        if seed % 2
        else torch.randperm(size, generator=generator).view(-1, BLOCK_SIZE).sort().values
    )
    table, distances = (
        SearchTable(vectors, blocks, torch.float32),
        (distance_scale * sample_noise(size, 40)).float(),
    )

    best = table.find_best_vectors(
        distances, compute_block_minima(distances, blocks), torch.randint(size, (2, 40), generator=generator)
    )

    top, dense = table.compute_log_hazard(distances.T, torch.arange(size)).max(dim=1)
    assert best.tolist() == dense.masked_fill(top == -torch.inf, -1).tolist()


def test_reduction_covers_every_sample_and_scores_with_kept_vectors():
    features, labels, _, queries, _ = oracles.make_clusters(3, spread=0.5)
    order = labels.argsort(kind="stable")
    features, labels, queries = features[order], labels[order], np.vstack([queries, 50 * queries])
    model = EVM(10, 0.7, 0.6, "euclidean").fit(features, labels)
    kept = model.weibulls_.margin.isfinite().numpy()
    assert 3 <= kept.sum() < len(kept) / 2

    inclusion = oracles.compute_cdf(
        oracles.compute_evm_log_hazards(features, labels, features, 10, 0.7, "euclidean")
    )
    assert (kept | ((inclusion >= 0.6) & (labels[:, None] == labels) & kept).any(1)).all()
    hazards = oracles.compute_evm_log_hazards(features, labels, queries, 10, 0.7, "euclidean")[:, kept]
    label, score = model.predict(queries)
    score = to_log_hazard(score)
    np.testing.assert_allclose(score, hazards.max(1), rtol=1e-7)
    best = np.where(score.isinf(), cdist(queries, features[kept]).argmin(1), hazards.argmax(1))
    assert score.isinf().any()
    assert label.tolist() == labels[kept][best].tolist()


@given(st.integers(0, 999), st.floats(0, 1))
def test_set_cover_size_equals_naive_greedy_loop(seed, density):
    covers = np.random.default_rng(seed).random((25, 25)) < density**3
    np.fill_diagonal(covers, True)
    uncovered, selected_count = np.ones(25, bool), 0
    while uncovered.any():
        uncovered, selected_count = (
            uncovered & ~covers[covers[:, uncovered].sum(1).argmax()],
            selected_count + 1,
        )
    kept = find_greedy_cover(torch.tensor(covers)).numpy()
    assert covers[kept].any(0).all()
    assert kept.sum() == selected_count


def test_duplicates_and_zero_vectors_give_defined_scores():
    features = np.array([[1, 0], [1, 0], [0, 1], [0, 1], [0, 0]], np.float32)
    label, score = EVM(2, 0.5).fit(features, np.array([0, 0, 1, 1, 1])).predict(features)
    assert label[:4].tolist() == [0, 0, 1, 1]
    assert EVM.score_to_probability(score).tolist() == [1, 1, 1, 1, 0]


def test_queries_outside_every_support_keep_their_order():
    rng = np.random.default_rng(0)
    means, labels = rng.normal(size=(6, 128)), np.repeat(np.arange(4), 50)
    target = np.r_[labels, [-2] * 100]
    features, queries = (means[each] + rng.normal(size=(len(each), 128)) for each in (labels, target))
    score = EVM(distance="euclidean").fit(features, labels).predict(queries).score
    assert (EVM.score_to_probability(score) == 0).double().mean() > 0.9
    assert roc_auc_score(target >= 0, score) > 0.99


def test_subclass_may_add_a_setting_and_override_score_and_learn():
    @dataclass(eq=False)
    class Shifted(EVM):
        offset: float = 0

        def learn(self, train):
            super().learn(train)
            self.sample_count_ = len(train.labels)

        def score(self, queries):
            label, score = super().score(queries)
            return Prediction(label, score + self.offset + self.sample_count_)

    features, labels, _, queries, _ = oracles.make_clusters(0)
    expected = EVM(10).fit(features, labels).predict(queries).score + len(labels)
    predictions = Shifted.grid(tail_size=10, offset=[1, 2]).fit(features, labels).predict(queries)
    torch.testing.assert_close([score for _, score in predictions], [expected + 1, expected + 2])


def test_negatives_enter_tails_but_are_not_extreme_vectors():
    features, labels, _, queries, _ = oracles.make_clusters(4)
    hazards = oracles.compute_evm_log_hazards(features, labels, queries, 30, 0.6, "cosine")[:, labels > 0]
    label, score = EVM(30, 0.6, use_negatives=True).fit(features, labels - 1).predict(queries)
    score = to_log_hazard(score)
    np.testing.assert_allclose(score, hazards.max(1), rtol=1e-7)
    assert (
        label[score.isfinite()].tolist()
        == (labels[labels > 0] - 1)[hazards.argmax(1)][score.isfinite()].tolist()
    )
    with pytest.raises(InputError, match="no negatives"):
        EVM(use_negatives=True).fit(features, labels)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(2, 45), min_size=3, max_size=5),
    tail=st.sampled_from([3, 10, 1000]),
    multiplier=st.sampled_from([0.5, 1.0]),
    distance=st.sampled_from(["cosine", "euclidean"]),
)
def test_negative_class_equals_the_dense_oracle(seed, sizes, tail, multiplier, distance):
    features, labels, _, queries, _ = oracles.make_clusters(seed, sizes)
    # The oracle fits class 0 like any other class, and the model gets it as the negatives.
    hazards = oracles.compute_evm_log_hazards(features, labels, queries, tail, multiplier, distance)
    by_class = np.stack([hazards[:, labels == c].max(1) for c in range(len(sizes))], axis=1)
    negative, known = by_class[:, 0], by_class[:, 1:].max(1)
    expected = np.where(by_class[:, 1:] >= negative[:, None], by_class[:, 1:], -np.inf)
    model = EVM(tail, multiplier, 1, distance, use_negatives=True, negative_class=True)

    label, score = model.fit(features, labels - 1).predict(queries)

    np.testing.assert_allclose(to_log_hazard(score), expected.max(1), rtol=1e-3, atol=1e-3)
    is_included = known > -np.inf
    assert label[is_included].tolist() == by_class[is_included, 1:].argmax(1).tolist()
    is_rejected = is_included & (negative > known)
    margins = np.expm1(score[is_rejected].numpy() / evm.OUTSIDE_SUPPORT - 1)
    np.testing.assert_allclose(margins, negative[is_rejected] - known[is_rejected], rtol=1e-3, atol=1e-3)
    assert label.min() >= 0
    np.testing.assert_allclose(model.predict_proba(queries), oracles.compute_cdf(expected), atol=1e-4)
    torch.testing.assert_close(model.score_dense(check_samples(queries, None)), Prediction(label, score))


def test_negative_class_scores_do_not_saturate():
    features, labels, _, queries, _ = oracles.make_clusters(5, width=96, query_count=200)
    model = EVM(10, 1.0, use_negatives=True, negative_class=True).fit(features, labels - 1)
    score = model.predict(queries).score
    assert len(EVM.score_to_probability(score).unique()) < 180
    assert score.isfinite().all() and len(score.unique()) == 200


@pytest.mark.parametrize("multiplier", [0.2, 1.0])
def test_negative_class_rejects_negatives_at_any_inclusion_probability(multiplier):
    features, labels, _, _, _ = oracles.make_clusters(7, (60, 60, 60), width=32)
    model = EVM(10, multiplier, use_negatives=True, negative_class=True).fit(features[:120], labels[:120] - 1)
    is_rejected = model.predict(features[120:]).score.numpy() <= evm.OUTSIDE_SUPPORT
    assert (is_rejected == (labels[120:] == 0)).mean() > 0.95


@pytest.mark.parametrize("cover_threshold", [0.5, 1.0])
def test_negative_class_grid_equals_single_fits(cover_threshold, monkeypatch):
    features, labels, _, queries, _ = oracles.make_clusters(6)
    grid = EVM.grid(
        tail_size=[5, 1000], cover_threshold=cover_threshold, use_negatives=True, negative_class=[False, True]
    )
    expected = [replace(scorer).fit(features, labels - 1).predict(queries) for scorer in grid]
    monkeypatch.setattr(evm_fit, "TILE_ROWS", 2)  # Several blocks of negatives.
    torch.testing.assert_close(grid.fit(features, labels - 1).predict(queries), expected)
    tails_only, with_class = expected[:2]
    assert torch.equal(with_class.label, tails_only.label)
    assert (with_class.score <= tails_only.score).all() and (with_class.score < tails_only.score - 1).any()


def test_negative_class_needs_use_negatives():
    with pytest.raises(InputError, match="negative_class=true needs use_negatives=true"):
        EVM(negative_class=True)
