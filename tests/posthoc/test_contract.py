"""The contract that every scorer implements."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import oracles
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from osr_bench import posthoc
from osr_bench.errors import InputError
from osr_bench.posthoc import (
    COSTARR,
    EVM,
    OOD,
    Grid,
    Head,
    MaxSoftmax,
    OpenMax,
    OpenSetClassifier,
    Prediction,
    Scorer,
)
from osr_bench.posthoc.ood_detectors import SUPPORTED_DETECTORS

FEATURES, LABELS, LOGITS, QUERIES, QUERY_LOGITS = oracles.make_clusters(
    0, (90, 70, 120, 40), 96, query_count=150
)
HEAD = Head(np.linalg.lstsq(FEATURES, LOGITS)[0].T)
NATIVE = [
    name
    for name, each in vars(posthoc).items()
    if isinstance(each, type) and issubclass(each, Scorer) and each not in (Scorer, OOD)
]


@pytest.fixture(params=[*NATIVE, *(f"OOD-{detector}" for detector in SUPPORTED_DETECTORS)])
def create_scorer(request):
    name, _, detector = request.param.partition("-")
    if not detector:
        return getattr(posthoc, name)
    pytest.importorskip("pytorch_ood")
    # Each of OpenMax's alpha classes costs a call into SciPy for each query.
    return partial(OOD, detector, {"alpha": 2} if detector == "OpenMax" else {})


def fit_and_predict(scorer, features=FEATURES, labels=LABELS, logits=LOGITS, head=HEAD):
    return scorer.fit(features, labels, logits, head).predict(QUERIES, QUERY_LOGITS)


def assert_predictions_equal(left, right):
    assert torch.equal(left.label, right.label)
    assert torch.equal(left.score, right.score)


def test_runs_on_input_device(create_scorer, device):
    label, score = fit_and_predict(create_scorer(), torch.tensor(FEATURES, device=device, requires_grad=True))
    expected = fit_and_predict(create_scorer())
    assert (score.device.type, score.dtype, score.requires_grad) == (device.type, torch.float64, False)
    assert label.tolist() == expected.label.tolist()
    torch.testing.assert_close(score.cpu(), expected.score, atol=1e-3, rtol=1e-4)


def test_accepts_read_only_views_and_does_not_modify_inputs(create_scorer):
    reversed_view = FEATURES[::-1].copy()[::-1]
    reversed_view.flags.writeable = False
    inputs = FEATURES, LOGITS, QUERIES, QUERY_LOGITS, HEAD.weight
    before = [values.copy() for values in inputs]
    assert_predictions_equal(
        fit_and_predict(create_scorer(), reversed_view), fit_and_predict(create_scorer())
    )
    assert all(map(np.array_equal, before, inputs))


def test_supports_clone_set_params_pickle_and_open_set_classifier(create_scorer):
    scorer = create_scorer().fit(FEATURES, LABELS, LOGITS, HEAD)
    copy = clone(scorer)
    assert (type(copy), copy.get_params(), copy.classes_) == (type(scorer), scorer.get_params(), None)

    names = np.array(["ant", "bee", "cat", "dog"])
    classifier = OpenSetClassifier(copy, head=HEAD).fit(FEATURES, names[LABELS])
    classifier = pickle.loads(pickle.dumps(classifier))
    label, score = scorer.predict(QUERIES[:20], QUERY_LOGITS[:20])
    assert classifier.predict(QUERIES[:20]).tolist() == names[label].tolist()
    np.testing.assert_allclose(classifier.score_samples(QUERIES[:20]), score, rtol=1e-3, atol=1e-3)
    assert copy.classes_ is None

    if params := scorer.get_params():
        assert scorer.set_params(**params) is scorer
        assert vars(scorer).keys() == vars(copy).keys()
        assert scorer.classes_ is None


@pytest.mark.parametrize(
    "scorer",
    [EVM(np.int64(7), distance_multiplier=1, use_negatives=np.True_), OpenMax(alpha=np.int32(2))],
    ids=repr,
)
def test_clone_accepts_values_that_validation_converts(scorer):
    assert repr(clone(scorer)) == repr(scorer)


def test_set_params_updates_derived_attributes_and_is_atomic():
    scorer = EVM().fit(FEATURES, LABELS)
    expected = scorer.predict(QUERIES)
    for params in [{"tail_size": 1}, {"tail": 5}, {"distance__p": 1}]:
        with pytest.raises(InputError, match=next(iter(params))):
            scorer.set_params(distance_multiplier=0.9, **params)
    assert scorer.distance_multiplier == 0.5
    assert_predictions_equal(scorer.set_params().predict(QUERIES), expected)
    assert scorer.set_params(use_negatives=True).needs_negatives


def test_third_party_dataclass_supports_nested_and_mutable_params():
    @dataclass
    class Custom(EVM):
        model: object = None
        options: dict = field(default_factory=dict)
        call_count: int = field(default=0, init=False)

    model = LogisticRegression()
    scorer = Custom(tail_size=7, model=model, options={"k": [1]}).set_params(model__C=3)
    copy = clone(scorer)
    assert (copy.tail_size, copy.get_params()["model__C"], model.C) == (7, 3, 1)
    assert copy.options == scorer.options
    assert copy.options["k"] is not scorer.options["k"]
    assert not {"model__C", "call_count"} & copy.get_params(deep=False).keys()
    assert_predictions_equal(fit_and_predict(copy), fit_and_predict(EVM(7)))


def test_negatives_are_ignored(create_scorer):
    with_negatives = (
        np.vstack([FEATURES, QUERIES]),
        np.append(LABELS, [-1] * 150),
        np.vstack([LOGITS, QUERY_LOGITS]),
    )
    assert_predictions_equal(
        fit_and_predict(create_scorer(), *with_negatives), fit_and_predict(create_scorer())
    )


def test_predict_returns_non_consecutive_labels(create_scorer):
    assert (
        fit_and_predict(create_scorer(), labels=10 * LABELS + 3).label.tolist()
        == (10 * fit_and_predict(create_scorer()).label + 3).tolist()
    )


def test_autocast_and_inference_mode_do_not_affect_results(create_scorer):
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        inside = fit_and_predict(create_scorer(), torch.tensor(FEATURES))
    assert torch.get_default_dtype() == torch.float32
    assert_predictions_equal(inside, fit_and_predict(create_scorer()))


def test_score_is_independent_of_batch_size(create_scorer):
    scorer = create_scorer().fit(FEATURES, LABELS, LOGITS, HEAD)
    is_float32 = isinstance(scorer, OOD) and SUPPORTED_DETECTORS[scorer.detector].dtype == torch.float32
    single_prediction = scorer.predict(QUERIES[7:8], QUERY_LOGITS[7:8])
    assert single_prediction.score.item() == pytest.approx(
        scorer.predict(QUERIES, QUERY_LOGITS).score[7].item(), rel=1e-4 if is_float32 else 1e-9
    )


def test_float64_inputs_match_float32_and_are_not_modified(create_scorer):
    features, logits, queries = (values.astype(float) for values in (FEATURES, LOGITS, QUERIES))
    score = (
        create_scorer().fit(features, LABELS, logits, HEAD).predict(queries, QUERY_LOGITS.astype(float)).score
    )
    torch.testing.assert_close(score, fit_and_predict(create_scorer()).score, atol=1e-3, rtol=1e-3)
    assert all(map(np.array_equal, (features, logits, queries), (FEATURES, LOGITS, QUERIES)))


def test_zero_features_do_not_score_nan(create_scorer):
    features, logits = FEATURES.copy(), LOGITS.copy()
    features[0] = logits[0] = 0
    assert (
        not create_scorer()
        .fit(features, LABELS, logits, HEAD)
        .predict(features[:9], logits[:9])
        .score.isnan()
        .any()
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features": np.where(np.arange(320)[:, None] == 5, np.nan, FEATURES)}, "NaN.*row 5"),
        ({"labels": LABELS[1:]}, "320 rows"),
        ({"labels": LABELS + 0.5}, "whole numbers"),
        ({"labels": LABELS - 2}, "never unknowns"),
        ({"labels": 0 * LABELS}, "two known classes"),
        ({"features": FEATURES[:, :5], "head": None}, "5 features.*got 96|linear layer"),
    ],
)
def test_invalid_data_raises_input_error(create_scorer, overrides, message):
    with pytest.raises(InputError, match=message):
        fit_and_predict(create_scorer(), **overrides)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EVM().predict(QUERIES), "not fitted"),
        (lambda: OpenMax().fit(FEATURES, LABELS), "needs the network's logits"),
        (lambda: fit_and_predict(COSTARR(), head=None), r"COSTARR\(\) needs the linear layer"),
        (lambda: fit_and_predict(COSTARR(), head=Head(HEAD.weight.T)), r"shape \(4, 96\).*got \(96, 4\)"),
        (lambda: fit_and_predict(COSTARR(), head=Head(HEAD.weight, np.zeros(1))), r"and \(1,\)"),
        (lambda: fit_and_predict(COSTARR(), head=Head(HEAD.weight[::-1])), "map `features` to `logits`"),
        (lambda: fit_and_predict(COSTARR(), head=Head(HEAD.weight * np.nan)), "map `features` to `logits`"),
        (lambda: fit_and_predict(COSTARR(), logits=LOGITS + 0.5), "error of up to 0.5"),
        (lambda: MaxSoftmax(extra_outputs=-1), "extra_outputs=-1"),
        (lambda: EVM(tail_size=0), "tail_size=0"),
        (lambda: EVM(cover_threshold=1.5), "cover_threshold=1.5"),
        (lambda: EVM(distance_multiplier=float("nan")), "distance_multiplier=nan"),
        (lambda: OpenMax(distance="cosinus"), "'cosine' or 'euclidean'"),
    ],
)
def test_invalid_usage_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_grid_predictions_equal_individual_predictions():
    shared = {"tail_size": np.array([5, 60, 1000]), "distance": ["cosine", "euclidean"]}
    grid = Grid(
        [
            *EVM.grid(**shared, distance_multiplier=[0.2, 0.9], cover_threshold=[0.5, 1]),
            *OpenMax.grid(**shared, distance_multiplier=1.5, alpha=[2, 3, 10]),
        ]
    )
    predictions = grid.fit(FEATURES, LABELS, LOGITS).predict(QUERIES, QUERY_LOGITS)
    assert len(predictions) == 24 + 18
    for scorer, grid_prediction in zip(grid, predictions, strict=True):
        assert_predictions_equal(fit_and_predict(scorer), grid_prediction)


def test_grid_handles_separately_refitted_scorer():
    grid = EVM.grid(tail_size=[5, 9]).fit(FEATURES, LABELS)
    grid[1].fit(FEATURES[:100], LABELS[:100])
    assert_predictions_equal(grid.predict(QUERIES)[1], grid[1].predict(QUERIES))


def test_max_softmax_ranks_where_probabilities_saturate():
    logits = np.array([[900, 0, 0], [0, 800, 0], [1, 2, 3]], np.float32)
    label, score = MaxSoftmax(extra_outputs=1).predict(logits, logits)
    assert label.tolist() == [0, 1, 1]
    assert score[0] > score[1]
    np.testing.assert_allclose(score.sigmoid(), softmax(logits.astype(float), 1)[:, :2].max(1))


def test_import_does_not_load_slow_libraries():
    code = "import sys, osr_bench.posthoc, osr_bench.metrics; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"matplotlib", "pytorch_ood", "scipy", "sklearn", "torchmetrics"} & set(loaded.stdout.split())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_queries_move_to_device_of_fitted_state():
    @dataclass(eq=False)
    class Projection(Scorer):
        needs_logits = False

        def learn(self, train):
            self.direction_ = torch.ones(train.features.shape[1])

        def score(self, queries):
            return Prediction(queries.features.argmax(dim=1), queries.features @ self.direction_)

    features = torch.eye(2, device="cuda")
    label, score = Projection().fit(features, torch.tensor([3, 5])).predict(2 * features)
    assert (label.tolist(), score.tolist()) == ([3, 5], [2, 2])
