import numpy as np
import pytest
import torch
from harness import read_history, read_result, read_scores
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional as F

import osr_bench
from osr_bench.cli.main import main
from osr_bench.models.adapter import Adapter
from osr_bench.models.probe import fit_probe, fit_probe_path

X, Y = load_digits(return_X_y=True)
TRAIN, VAL, TEST = slice(800), slice(800, 1200), slice(1200, None)
FEATURES = ["protocol=features", "data.root=digits.npz"]


def write_features(**arrays):
    """Digits 0 to 5 are known, 6 and 7 negative, and 8 and 9 unknown."""
    labels = np.select([Y < 6, Y < 8], [Y, -1], -2)
    for split, rows in {"train": TRAIN, "val": VAL, "test": TEST}.items():
        kept = (labels[rows] > -2) | (split == "test")
        arrays |= {f"{split}_features": X[rows][kept], f"{split}_labels": labels[rows][kept]}
        if "logits" in arrays:
            arrays[f"{split}_logits"] = arrays["logits"][rows][kept]
    np.savez("digits.npz", **arrays)


def test_path_equals_scikit_learn(device):
    features, labels = torch.tensor(X[TRAIN], device=device).float(), torch.tensor(Y[TRAIN], device=device)
    for probe in fit_probe_path(features, labels, 10, [1, 16, 256]):
        reference = LogisticRegression(
            C=probe.inverse_penalty / X[TRAIN].var(axis=0).sum(), tol=1e-8, solver="newton-cg"
        )
        expected = reference.fit(X[TRAIN], Y[TRAIN]).predict_proba(X[TRAIN])
        actual = F.linear(features, probe.weight, probe.bias).softmax(dim=1)
        assert actual.cpu().numpy() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-3, 0), (1e3, 1e4)])
def test_accuracy_is_within_a_point_of_scikit_learn_at_any_scale(scale, shift):
    features, labels = torch.tensor(X * scale + shift).float(), torch.tensor(Y)
    probe = fit_probe(features[TRAIN], labels[TRAIN], features[VAL], labels[VAL], 10)
    accuracy = (
        (F.linear(features[TEST], probe.weight, probe.bias).argmax(dim=1) == labels[TEST]).float().mean()
    )
    assert accuracy > LogisticRegression(max_iter=1000).fit(X[TRAIN], Y[TRAIN]).score(X[TEST], Y[TEST]) - 0.01


def test_adapter_starts_with_the_logits_of_the_probe():
    embeddings, weight, bias = torch.randn(20, 5) * 7 + 3, torch.randn(3, 5), torch.randn(3)
    adapter, head = Adapter(5), nn.Linear(5, 4)
    adapter.start_from_probe(head, weight, bias, embeddings)
    expected = F.pad(F.linear(embeddings, weight, bias), (0, 1))
    torch.testing.assert_close(head(adapter(embeddings)), expected, atol=1e-4, rtol=0)


def test_plain_embeddings_get_a_head_for_every_approach_that_needs_one(workspace):
    write_features()
    workspace.run(*FEATURES, "approach=evm")
    assert not workspace.list_entries("networks")
    sweep = workspace.run(
        "-m",
        *FEATURES,
        "approach=softmax,eos,costarr,openmax,proser,bcr,arpl",
        "trainer.max_epochs=5",
        "model.feature_dim=auto",
    )
    results = osr_bench.load_results(sweep).query("section == 'test'").set_index("approach")
    assert len(results) == 7 and (results.accuracy > 0.88).all()
    assert len(read_history(sweep / "1")) == 5
    negatives = osr_bench.load_results(sweep).query("section == 'test_negative'").set_index("approach")
    assert negatives.auroc["eos"] > negatives.auroc["softmax"]
    main(["report", str(sweep)])
    assert "compared separately" not in (sweep / "report" / "report.html").read_text()


@pytest.mark.parametrize("has_logits", [False, True])
def test_a_stored_head_gives_its_own_logits(workspace, has_logits):
    model = LogisticRegression(max_iter=1000).fit(X[Y < 6], Y[Y < 6])
    logits = model.decision_function(X)
    write_features(
        head_weight=model.coef_, head_bias=model.intercept_, **{"logits": logits} if has_logits else {}
    )
    scores = read_scores(workspace.run(*FEATURES, "approach=maxlogit"))["test_score"]
    assert scores == pytest.approx(logits[TEST].max(axis=1), abs=1e-4)
    assert read_result(workspace.run(*FEATURES, "approach=costarr"))["test"]["auroc"] > 0.8


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"head_weight": np.ones((64, 6))}, r"head_weight to have shape \(6, 64\)"),
        ({"head_bias": np.ones(6)}, "head_bias, but no head_weight"),
        (
            {"head_weight": np.ones((6, 64)), "logits": X[:, 20:26]},
            "do not map train_features to train_logits",
        ),
        ({"head_weights": np.ones((6, 64))}, "has head_weights, but the names are"),
        ({"logits": X[:, 20:26]}, "Add head_weight and head_bias"),
    ],
)
def test_an_invalid_head_is_an_error(workspace, arrays, message):
    write_features(**arrays)
    with pytest.raises(SystemExit, match=message):
        workspace.run(*FEATURES, "approach=costarr")
