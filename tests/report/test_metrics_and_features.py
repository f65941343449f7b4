import numpy as np
import pytest
from report.figure_checks import assert_text_fits
from report.report_files import build_items, build_notes, get_cells, get_values, read_csv
from report.synthetic_jobs import (
    CLASSES,
    SIZES,
    UNSAFE_TEXT,
    compute_section_metrics,
    generate_scores,
    write_job,
)
from sklearn.metrics import roc_auc_score, silhouette_score

from osr_bench.errors import InputError
from osr_bench.report.build import write_report
from osr_bench.report.jobs import compute_nearest_ccr
from osr_bench.storage.json_files import read_json, write_json
from osr_bench.storage.sections import get_section


def rewrite_test_section(directory, **metrics):
    """Update the test metrics in `result.json`. None removes a metric."""
    result = read_json(directory / "result.json")
    result["test"] = {name: value for name, value in (result["test"] | metrics).items() if value is not None}
    write_json(directory / "result.json", result)


def test_lowest_fpr_is_best_and_missing_metrics_are_empty(tmp_path):
    rewrite_test_section(write_job(tmp_path / "0"), fpr_at_95_tpr=0.7, oosa=0.6, macro_f1=0.5)
    rewrite_test_section(write_job(tmp_path / "1", "eos"), fpr_at_95_tpr=0.2, oosa=0.4, macro_f1=0.3)
    rewrite_test_section(write_job(tmp_path / "2", "evm"), fpr_at_95_tpr=None)
    write_report([tmp_path], tmp_path / "out")
    items = build_items(tmp_path)
    table = items["p2_summary"]
    assert get_values(table, "FPR@95") == [0.7, 0.2, None]
    assert [cell.is_best for cell in get_cells(table, "FPR@95")] == [False, True, False]
    assert [cell.is_best for cell in get_cells(table, "Macro F1")] == [True, False, False]
    assert "OOSA" not in [each.name for each in items["p2_summary_negatives"].columns]
    assert [row["test/oosa"] for row in read_csv(tmp_path / "out" / "jobs.csv")] == ["0.6", "0.4", ""]


def test_each_source_of_unknowns_has_a_table(tmp_path):
    classes = [
        entry | {"source": ("svhn" if entry["id"] == "u0" else UNSAFE_TEXT) * (entry["label"] == -2)}
        for entry in CLASSES
    ]
    scores = generate_scores(0, 1.5, 1.5, SIZES)
    parts = {}
    for source in ("svhn", UNSAFE_TEXT):
        mask = np.array([each["label"] >= 0 or each["source"] == source for each in classes])
        parts[source] = {key: scores[key][mask[scores["test_class"]]] for key in scores if "test" in key}
    by_source = {source: compute_section_metrics(part, "test") for source, part in parts.items()}
    write_job(tmp_path / "0", scores=scores, classes=classes, test_by_source=by_source)
    printed = write_report([tmp_path], tmp_path / "out")
    assert f"against unknowns from {UNSAFE_TEXT}" in printed
    svhn = get_section("test").select_rows(parts["svhn"])
    auroc = pytest.approx(roc_auc_score(svhn["target"] >= 0, svhn["score"]))
    table = build_items(tmp_path)["p2_summary_from_svhn"]
    assert get_values(table, "AUROC") == [auroc]
    assert "25 unknowns cannot resolve" in table.caption
    assert float(read_csv(tmp_path / "out" / "jobs.csv")[0]["test_by_source/svhn/auroc"]) == auroc
    nearest = build_items(tmp_path, nearest=True)["p2_summary_from_svhn"]
    assert get_values(nearest, "CCR@FPR 0.15") == compute_nearest_ccr(svhn, [0.15]).tolist()


@pytest.mark.parametrize(
    ("negatives", "name", "note"),
    [(0, "p2_summary", "only the accuracy"), (60, "p2_summary_negatives", "Negatives are used instead")],
)
def test_summary_without_unknowns_has_no_empty_cells(tmp_path, negatives, name, note):
    write_job(tmp_path / "0", sizes={"val": (40, negatives, 0), "test": (40, negatives, 0)})
    assert all(cell.is_number for cell in build_items(tmp_path)[name].rows[0][1:])
    assert note in build_notes(tmp_path)


def test_feature_plots_preserve_sample_roles(tmp_path):
    directory = write_job(tmp_path / "0")
    write_job(tmp_path / "1", "eos")  # Has no features.
    target = np.load(directory / "scores.npz")["test_target"]
    rows = np.arange(1, len(target), 3)
    features = np.eye(6)[target[rows]] + np.random.default_rng(0).normal(0, 0.02, (len(rows), 6))
    np.savez(
        directory / "features.npz", rows=rows, features=features, magnitudes=np.where(target < 0, 1.0, 9.0)
    )
    items = build_items(tmp_path)

    (ax,) = items["p2_tsne"].draw().axes
    knowns, negatives, unknowns = ax.collections
    assert len(unknowns.get_offsets()) == (target[rows] == -2).sum()
    assert len(negatives.get_offsets()) == (target[rows] == -1).sum()
    assert not unknowns.get_facecolor()[0, :3].any()
    colors = np.unique(knowns.get_facecolors(), axis=0, return_inverse=True)[1]
    assert colors.max() == 3
    assert silhouette_score(knowns.get_offsets().data, colors) > 0.7
    assert np.array_equal(items["p2_tsne"].draw().axes[0].collections[0].get_offsets(), knowns.get_offsets())

    (ax,) = items["p2_magnitudes"].draw().axes
    for patch, magnitude in zip(ax.patches, (9, 1, 1), strict=True):
        shares, edges, _ = patch.get_data()
        assert shares[np.searchsorted(edges, magnitude) - 1] == 1

    for name in ("p2_tsne", "p2_magnitudes"):
        assert_text_fits(items[name].create_figure(), name)

    (directory / "features.npz").write_bytes(b"truncated")
    with pytest.raises(InputError, match=r"features\.npz cannot be read"):
        build_items(tmp_path)
