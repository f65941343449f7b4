import numpy as np
import oracles
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from osr_bench.posthoc import OpenMax


def assert_equals_oracle(data, *point):
    features, labels, logits, queries, query_logits = data
    revised = oracles.compute_openmax_logits(*data, *point)
    model = OpenMax(*point).fit(features, labels, logits)

    label, score = model.predict(queries, query_logits)

    np.testing.assert_allclose(
        model.predict_proba(queries, query_logits), softmax(revised, 1)[:, :-1], atol=1e-7
    )
    assert label.tolist() == revised[:, :-1].argmax(1).tolist()
    odds = [row[best] - logsumexp(np.delete(row, best)) for row, best in zip(revised, label, strict=True)]
    np.testing.assert_allclose(score, odds, atol=1e-6)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(20, 60), min_size=2, max_size=7),
    shift=st.sampled_from([0, -9]),
    tail=st.sampled_from([3, 30, 1000]),
    multiplier=st.sampled_from([0.7, 1.0, 2.0]),
    alpha=st.integers(1, 9),
    distance=st.sampled_from(["cosine", "euclidean"]),
)
def test_equals_the_oracle(seed, sizes, shift, tail, multiplier, alpha, distance):
    features, labels, logits, queries, query_logits = oracles.make_clusters(seed, sizes, width=24)
    data = features, labels, logits + shift, queries, query_logits + shift
    assert_equals_oracle(data, tail, multiplier, alpha, distance)


def test_class_without_correct_samples_has_only_outliers(caplog):
    features, labels, logits, queries, query_logits = oracles.make_clusters(0)
    logits[:, 1] = -99
    assert_equals_oracle((features, labels, logits, queries, query_logits), 10, 1.0, 3, "cosine")
    assert "without correctly classified training samples: 1." in caplog.text
