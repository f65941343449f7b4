import statistics

import numpy as np
import pytest
from report.report_files import build_items, get_cells, get_values
from report.synthetic_jobs import SIZES, generate_scores, get_evm_settings, get_proser_settings, write_job

from osr_bench.report.published import TEST_FPRS, read_table
from osr_bench.storage.json_files import read_json


def get_texts(table):
    return [[cell.text + cell.detail + "*" * cell.is_best for cell in row] for row in table.rows]


def test_data_table_counts_classes_and_samples(tmp_path):
    write_job(tmp_path / "0")
    assert [[cell.value for cell in row[1:]] for row in build_items(tmp_path)["data"].rows] == [
        ["known", 4, 400, 120, 100],
        ["negative", 2, 200, 80, 60],
        ["unknown", 6, 0, 0, 150],
    ]


def test_summary_has_mean_and_std_of_stored_metrics(tmp_path):
    directories = [write_job(tmp_path / str(seed), settings={"seed": seed}) for seed in range(3)]
    items = build_items(tmp_path)
    for name, section in [("p2_summary", "test"), ("p2_summary_negatives", "test_negative")]:
        stored = [read_json(each / "result.json")[section]["ccr_at_fpr"]["0.1"] for each in directories]
        (cell,) = get_cells(items[name], "CCR@FPR 0.1")
        assert (cell.value, cell.extras["sd"]) == pytest.approx(
            (statistics.mean(stored), statistics.stdev(stored))
        )


def test_ccr_table_equals_exhaustive_threshold_search(tmp_path):
    scores = generate_scores(0, 1.5, 1.5, SIZES)
    write_job(tmp_path / "0", scores=scores)
    score, target = scores["test_score"], scores["test_target"]
    is_correct = scores["test_label"] == target
    points = [
        ((score[target == -2] >= at).mean(), (is_correct & (score >= at)).sum() / 100)
        for at in [*score, np.inf]
    ]
    table = build_items(tmp_path)["p2_test"]
    assert get_values(table, "Softmax") == [
        max(ccr for fpr, ccr in points if fpr <= limit) for limit in TEST_FPRS
    ]
    assert [cell.text for cell in get_cells(table, "FPR")[:5]] == [
        "0.001†",
        "0.003†",
        "0.006†",
        "0.009",
        "0.01",
    ]
    assert "150 unknowns cannot resolve" in table.caption


def test_nearest_rule_changes_tables_and_selection(tmp_path):
    tied = generate_scores(0, 4, 4, SIZES)
    for split in ("val", "test"):
        tied[f"{split}_score"][np.flatnonzero(tied[f"{split}_target"] < 0)[-14:]] = np.inf
    write_job(tmp_path / "tied", "evm", get_evm_settings(10), scores=tied)
    # Its only point within the FPRs is at 0, where the first has almost no CCR and the last has much.
    steep = generate_scores(0, 9, 9, SIZES)
    steep["val_score"][steep["val_target"] < 0] = 0
    write_job(tmp_path / "steep", "evm", get_evm_settings(75), scores=steep)
    default, nearest = build_items(tmp_path), build_items(tmp_path, nearest=True)
    assert [get_values(items["p2_choices"], "Jobs") for items in (default, nearest)] == [["steep"], ["tied"]]
    assert get_values(default["p2_validation_evm"], "CCR@FPR 0.1")[0] == 0
    assert get_values(nearest["p2_validation_evm"], "CCR@FPR 0.1")[0] is None
    assert get_values(nearest["p2_test"], "EVM")[0] is None


def test_sweep_table_lists_varying_settings(tmp_path):
    for number, (size, mode, quality) in enumerate([(100, "b", 1), (20, "b", 5), (20, "a", 0.5)]):
        write_job(
            tmp_path / str(number),
            "custom",
            {"custom.size": size, "custom.mode": mode, "custom.k": 1},
            quality,
        )
    table = build_items(tmp_path)["p2_validation_custom"]
    assert [row[: table.label_count] for row in get_texts(table)] == [["a", "20"], ["b", "20"], ["b", "100"]]
    assert [cell.is_best for cell in get_cells(table, "Sum")] == [False, True, False]
    assert table.chosen_rows == {1}


def test_optimizer_table_has_best_accuracy_of_each_third(tmp_path):
    curves = {
        ("adam", 0.1): [0.1, 0.3, 0.2, 0.3, 0.6, 0.5],
        ("adam", 0.2): [0.4, 0.2, 0.5, 0.1, 0.1, None],
    }
    for (optimizer, lr), accuracies in curves.items():
        history = [{"epoch": epoch, "val/accuracy": each} for epoch, each in enumerate(accuracies, 1)]
        write_job(tmp_path / str(lr), settings={"optimizer": optimizer, "optimizer.lr": lr}, history=history)
    table = build_items(tmp_path)["p2_optimizers"]
    assert [each.name for each in table.columns] == ["lr", "2", "4", "6"]
    assert get_texts(table) == [
        ["0.1", "0.300 (2)", "0.300 (2)", "0.600 (5)*"],
        ["0.2", "0.400 (1)*", "0.500 (3)*", "0.500 (3)"],
    ]


def test_proser_runs_with_and_without_bias_share_a_row(tmp_path):
    for dummies, bias, auc in [(1, False, 0.9), (1, True, 0.6), (3, True, 0.7)]:
        history = [
            {"epoch": 1, "val/dummy_auroc": auc, "val/confidence": 0.1, "val/dummy_confidence": 0.3},
            {"epoch": 2, "val/dummy_auroc": 0.5, "val/confidence": 0.2, "val/dummy_confidence": 0.3},
        ]
        write_job(
            tmp_path / f"{dummies}{bias}", "proser", get_proser_settings(dummies, bias), history=history
        )
    table = build_items(tmp_path)["p2_dummies_proser"]
    assert get_values(table, "Without bias AUC") == [0.9, None]
    assert get_texts(table)[1][4:] == ["0.700 (1)*", "0.200 (2)*", "0.300 (1)*"]
    assert table.chosen_rows == {1}


def test_published_values_are_shown_for_matching_runs(tmp_path):
    for tail_size in (75, 76):
        write_job(tmp_path / str(tail_size), "evm", get_evm_settings(tail_size, 0.2))
    write_job(tmp_path / "euclidean", "evm", get_evm_settings(75, 0.2) | {"evm.distance": "euclidean"})
    items = build_items(tmp_path)
    assert get_values(items["p2_validation_evm_published"], "CCR@0.1 thesis") == [0.32025]
    assert get_values(items["p2_test_published"], "EVM thesis")[TEST_FPRS.index(0.1)] == 0.4239
    assert all(tuple(row["fpr"] for row in read_table("test", protocol)) == TEST_FPRS for protocol in "123")


@pytest.mark.parametrize(
    ("settings", "result"),
    [
        ({}, {"partial": True}),
        ({}, {"pretrained": True}),
        ({}, {"pretrained": None}),
        ({"protocol": "wacv2"}, {}),
        ({"base": "eos"}, {}),
        ({"evm.use_negatives": True}, {}),
    ],
)
def test_published_values_are_omitted_for_incomparable_runs(tmp_path, settings, result):
    for tail_size in (10, 75):
        write_job(tmp_path / str(tail_size), "evm", get_evm_settings(tail_size, 0.2) | settings, **result)
    assert not [name for name in build_items(tmp_path) if "published" in name]


def test_published_proser_row_needs_the_thesis_loss_coefficients(tmp_path):
    for weight in (0.1, 1.0, 10.0):
        write_job(tmp_path / str(weight), "proser", get_proser_settings(3) | {"proser.dummy_weight": weight})
    assert get_values(build_items(tmp_path)["p2_dummies_proser_published"], "dummy_weight") == [1.0]
