import numpy as np
import pytest
from harness import read_result, read_scores
from sklearn.metrics import f1_score

from osr_bench.config.composition import compose_config
from osr_bench.pipeline.evaluation import compute_mean_metrics

FEATURES = ["protocol=features", "data.root=features.npz"]


@pytest.fixture
def features(workspace):
    rng, arrays = np.random.default_rng(0), {}
    for split in ("train", "val", "test"):
        labels = np.repeat([0, 1, 2, -2] if split == "test" else [0, 1, 2], 41)
        arrays |= {f"{split}_features": rng.normal(size=(len(labels), 5)) + 2 * np.eye(5)[labels]}
        arrays |= {f"{split}_labels": labels}
    np.savez("features.npz", **arrays)


@pytest.mark.parametrize("rule", ["tpr", "probability"])
def test_threshold_needs_no_negatives(workspace, features, rule):
    job = workspace.run(*FEATURES, f"threshold.{rule}=0.8")
    result, scores = read_result(job), {name: np.array(values) for name, values in read_scores(job).items()}
    threshold, column = 0.8, "test_probability"
    if rule == "tpr":  # 99 of 123 is the first count of at least 80%.
        threshold, column = np.sort(scores["val_score"])[-99], "test_score"
    predicted = np.where(scores[column] >= threshold, scores["test_label"], -2)
    assert result["threshold"] == {"rule": rule, "value": threshold}
    assert result["settings"][f"threshold.{rule}"] == 0.8
    expected = f1_score(scores["test_target"], predicted, average="macro")
    assert result["test"]["macro_f1"] == pytest.approx(expected)


def test_adb_accepts_half_of_each_class_without_dropout(workspace, features):
    with np.load("features.npz") as file:
        arrays = dict(file)
    job = workspace.run(*FEATURES, "approach=adb", "adb.epochs=60", "data.batch_size=123")
    result, scores = read_result(job), read_scores(job)
    train = arrays["train_features"].reshape(3, 41, 5)
    centroids = train.mean(axis=1)
    distances = np.linalg.norm(arrays["test_features"][:, None] - centroids, axis=2)
    label = distances.argmin(axis=1)
    assert scores["test_label"] == label.tolist()
    radii = scores["test_score"] + distances.min(axis=1)
    medians = np.median(np.linalg.norm(train - centroids[:, None], axis=2), axis=1)
    for index, median in enumerate(medians):
        assert np.ptp(radii[label == index]) < 1e-5
        assert radii[label == index][0] == pytest.approx(median, rel=0.15)
    assert result["threshold"] == {"rule": "approach", "value": 0}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["threshold.probability=0.5", "approach=maxlogit"], "maxlogit has none"),
        (["threshold.probability=0.5", "threshold.tpr=0.9"], "got both"),
    ],
)
def test_invalid_threshold_is_refused(workspace, features, overrides, message):
    with pytest.raises(SystemExit, match=message):
        workspace.run(*FEATURES, *overrides)


def test_tpr_replaces_the_default_probability_of_the_textoir_recipes():
    threshold = compose_config(["protocol=intent", "recipe=textoir_msp", "threshold.tpr=0.9"]).threshold
    assert (threshold.tpr, threshold.probability) == (0.9, None)


def test_group_mean_is_unweighted_and_undefined_if_a_source_lacks_the_metric():
    sections = [
        {"auroc": 0.5, "oosa": None, "ccr_at_fpr": {"0.1": 0.25}},
        {"auroc": 1.0, "oosa": 0.5, "ccr_at_fpr": {"0.1": 0.75}},
    ]
    assert compute_mean_metrics(sections) == {"auroc": 0.75, "oosa": None, "ccr_at_fpr": {"0.1": 0.5}}
