import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.report_files import build_items, get_cells, get_values
from report.synthetic_jobs import SIZES, generate_scores, write_job
from scipy import stats

from osr_bench.metrics import oscr_curve
from osr_bench.report import bootstrap
from osr_bench.storage.sections import get_section


def create_test_rows(seed, quality=1.5, sizes=(200, 0, 300)):
    return get_section("test").select_rows(generate_scores(seed, quality, quality, {"test": sizes}))


def compute_exact_metrics(label, score, target):
    curve = oscr_curve(label, score, target)
    return [*curve.ccr_at_fpr(bootstrap.FPRS).tolist(), float(curve.accuracy), float(curve.auoscr)]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 1000), st.integers(1, 150), st.integers(1, 250), st.sampled_from([0, 1, 9]))
def test_replicate_equals_curve_of_its_resample(seed, knowns, unknowns, decimals):
    rows = create_test_rows(seed, 1, (knowns, 0, unknowns))
    rows["score"] = np.where(abs(rows["score"]) > 2, rows["score"] * np.inf, rows["score"].round(decimals))
    resamples = bootstrap.Resamples(rows["target"], 4, np.random.default_rng(0).spawn(2))
    for weights, metrics in zip(resamples.weights.T, resamples.compute_metrics(rows).T, strict=True):
        drawn = [np.repeat(rows[name], weights) for name in ("label", "score", "target")]
        assert ((drawn[2] >= 0).sum(), (drawn[2] < 0).sum()) == (knowns, unknowns)
        assert metrics == pytest.approx(compute_exact_metrics(*drawn), abs=1e-12)


def test_accuracy_interval_matches_binomial_interval(tmp_path):
    write_job(tmp_path / "0", sizes={"val": (10, 10, 0), "test": (2000, 0, 100)})
    (cell,) = get_cells(build_items(tmp_path)["p2_intervals"], "Accuracy")
    expected = np.array(stats.binom.interval(0.95, 2000, cell.value)) / 2000
    assert [cell.extras["low"], cell.extras["high"]] == pytest.approx(expected, abs=0.003)


def test_type_1_error_rate_is_about_5_percent():
    resamples = bootstrap.Resamples(create_test_rows(0)["target"], 200, np.random.default_rng(0).spawn(2))
    p_values = []
    for seed in range(0, 400, 2):
        pair = create_test_rows(seed), create_test_rows(seed + 1)
        observed = np.subtract(
            *(compute_exact_metrics(rows["label"], rows["score"], rows["target"]) for rows in pair)
        )
        p_values.append(
            list(map(bootstrap.compute_p_value, observed, np.subtract(*map(resamples.compute_metrics, pair))))
        )
    rates = (np.array(p_values) < 0.05).mean(axis=0)
    assert ((rates > 0.01) & (rates < 0.1)).all(), rates


def test_paired_test_detects_small_gain_and_none_for_equal_scores(tmp_path):
    scores = generate_scores(0, 1.5, 1.5, SIZES)
    write_job(tmp_path / "0", "softmax", scores=scores)
    write_job(tmp_path / "1", "maxlogit", scores=scores)
    raised = scores["test_score"] + 0.1 * (scores["test_target"] >= 0)
    write_job(tmp_path / "2", "ghost", scores=scores | {"test_score": raised})
    items = build_items(tmp_path)
    rows = {(row[0].text, row[2].text): row[3:] for row in items["p2_paired"].rows}
    baseline, _, better = get_cells(items["p2_intervals"], "AUOSCR")
    assert better.value < baseline.extras["high"]
    assert rows["GHOST", "AUOSCR"][0].value == pytest.approx(better.value - baseline.value)
    assert rows["GHOST", "AUOSCR"][-1].text == "better"
    assert [cell.value for cell in rows["MaxLogit", "AUOSCR"]] == [0, 1, 1, ""]


def test_paired_test_uses_common_seeds(tmp_path):
    scores = generate_scores(0, 1.5, 1.5, SIZES)
    write_job(tmp_path / "0", "softmax", scores=scores)
    write_job(tmp_path / "1", "softmax", {"seed": 1}, quality=0.2)
    write_job(tmp_path / "2", "evm", scores=scores)
    assert get_values(build_items(tmp_path)["p2_paired"], "Difference") == [0] * 4


def test_holm_adjustment_matches_reference_values():
    assert bootstrap.adjust_holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx(
        [0.09, 0.04, 0.09, 0.025, 0.6]
    )
    assert bootstrap.adjust_holm([0.7, 0.8]) == [1, 1]


def test_confusion_table_lists_most_accepted_classes_and_predictions(tmp_path):
    scores = generate_scores(0, 1.5, 1.5, SIZES)
    # An FPR of 0.1 admits 15 of the 150 unknowns, which are 25 of each class.
    accepted = np.flatnonzero(scores["test_class"] == 9)[:10]
    others = np.flatnonzero(scores["test_class"] == 7)[:5]
    scores["test_score"][[*accepted, *others]] = 50
    scores["test_label"][accepted] = [2] * 8 + [1] * 2
    scores["test_label"][others] = 0
    write_job(tmp_path / "0", scores=scores)
    rows = [[cell.value for cell in row[1:]] for row in build_items(tmp_path)["p2_confusions"].rows]
    assert rows == [["unknown 3", 0.4, "known 2", 0.8], ["unknown 1", 0.2, "known 0", 1.0]]


def test_replicates_do_not_depend_on_block_size(monkeypatch):
    jobs_rows = [create_test_rows(seed) for seed in (0, 1)]
    expected = bootstrap.compute_replicates(jobs_rows)
    monkeypatch.setattr(bootstrap, "MAX_BLOCK_ELEMENTS", 70 * len(jobs_rows[0]["target"]))
    np.testing.assert_array_equal(bootstrap.compute_replicates(jobs_rows), expected)
