"""Reference implementations of the scorers, written from the formulas with NumPy and SciPy."""

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax


def make_clusters(seed, sizes=(40, 25, 33), width=8, spread=1.0, query_count=60, dtype=np.float32):
    """Return features, labels and logits, then query features and logits, also of 2 unknown classes."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(len(sizes) + 2, width))
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    features = (centers[labels] + spread * rng.normal(size=(len(labels), width))).astype(dtype)
    query_features = centers[rng.integers(len(centers), size=query_count)] + spread * rng.normal(
        size=(query_count, width)
    )
    head = (centers[: len(sizes)].T * 4 / width).astype(dtype)
    return (
        features,
        labels,
        features @ head,
        query_features.astype(dtype),
        query_features.astype(dtype) @ head,
    )


def fit_weibull(x):
    logs = np.log(x)
    shape = np.exp(brentq(lambda u: softmax(np.exp(u) * logs) @ logs - logs.mean() - np.exp(-u), -9, 30))
    return shape, (logsumexp(shape * logs) - np.log(len(x))) / shape


def compute_log_hazard(x, shape, log_scale):
    with np.errstate(divide="ignore"):
        return shape * (np.log(np.maximum(x, 0)) - log_scale)


def compute_cdf(h):
    return -np.expm1(-np.exp(np.minimum(h, 700)))


def compute_evm_log_hazards(features, labels, queries, tail_size, multiplier, distance):
    """Return shape (queries, training vectors)."""
    between, to_queries = cdist(features, features, distance), cdist(queries, features, distance)
    columns = []
    for i, label in enumerate(labels):
        tail = np.sort(between[i, labels != label])[:tail_size]
        fit = fit_weibull(1 + multiplier * (tail[-1] - tail))
        columns.append(compute_log_hazard(1 + multiplier * tail[-1] - to_queries[:, i], *fit))
    return np.stack(columns, axis=1)


def compute_openmax_logits(
    features, labels, logits, queries, query_logits, tail_size, multiplier, alpha, distance
):
    """Return the revised logits, with the unknown logit last."""
    outlier_probability = np.ones(query_logits.shape)
    for c in range(logits.shape[1]):
        class_features = features[(labels == c) & (logits.argmax(1) == c)].astype(float)
        if len(class_features):
            mean = class_features.mean(0, keepdims=True)
            tail = np.sort(multiplier * cdist(class_features, mean, distance)[:, 0])[-tail_size:]
            x = cdist(queries, mean, distance)[:, 0] - tail[0] + 1
            outlier_probability[:, c] = compute_cdf(compute_log_hazard(x, *fit_weibull(tail - tail[0] + 1)))
    rank = (-query_logits).argsort(1).argsort(1) + 1
    removed = query_logits * np.maximum(alpha - rank, 0) / alpha * outlier_probability
    return np.column_stack([query_logits - removed, removed.sum(1)])
