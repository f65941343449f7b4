import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from report.report_files import build_chapters, build_items, get_cells, get_values, read_csv
from report.synthetic_jobs import get_proser_settings, write_job

from osr_bench.report.benchmarks import differences
from osr_bench.report.benchmarks.definitions import BENCHMARKS
from osr_bench.report.benchmarks.figures import FILE_NAMES, read_rows
from osr_bench.report.benchmarks.rows import Row
from osr_bench.report.settings import Method

SIZES = {"val": (20, 0, 0), "test": (20, 0, 30)}


def write_benchmark_job(root, protocol, dataset, split=None, approach="maxlogit", settings=None, **result):
    settings = {"protocol": protocol, "protocol.dataset": dataset, **(settings or {})}
    settings |= {} if split is None else {"protocol.split": split}
    fingerprint = f"{dataset}{split}{settings.get('protocol.known_ratio')}"
    result = {"sizes": SIZES, "data_fingerprint": fingerprint} | result
    return write_job(root / str(len(list(root.iterdir()))), approach, settings, **result)


def get_column(table, name):
    return dict(zip(get_values(table, "Method"), get_values(table, name), strict=True))


@pytest.mark.parametrize("protocol", FILE_NAMES)
def test_shipped_figures_equal_the_verified_source(protocol, real_data):
    source = read_csv(real_data.parent / "benchmarks" / "published" / f"{FILE_NAMES[protocol]}.csv")
    assert read_rows(protocol) == [row for row in source if row["verification"] != "unverified"]


def test_ninety_intent_jobs_give_one_short_table(tmp_path):
    for dataset, ratio, split in itertools.product(
        ("banking", "oos", "stackoverflow"), (0.25, 0.5, 0.75), range(10)
    ):
        test = {"macro_f1": ratio + split / 100, "accuracy": 0.9}
        write_benchmark_job(
            tmp_path, "intent", dataset, split, "adb", {"protocol.known_ratio": ratio}, test=test
        )
    chapters = build_chapters(tmp_path)
    table = chapters[0].subsections["Results"][0]
    own, *_, best = get_cells(table, "Mean")
    assert (own.value, own.extras["sd"]) == pytest.approx((54.5, np.std(range(10), ddof=1)))
    assert best.text == "83.7"
    assert get_column(table, "BANKING 25%")["ADB (TEXTOIR)"] == 71.63
    assert "\n".join(line for chapter in chapters for line in chapter.terminal_lines).count("\n") < 20
    assert len(chapters) == 11 and len(chapters[0].comparisons) == 90


def test_intent_rows_name_their_splits_and_unvalidated_settings(tmp_path):
    for split, tpr in itertools.product((5, 6, 7), (0.8, 0.9)):
        settings = {"protocol.known_ratio": 0.5, "threshold.tpr": tpr}
        metrics = {"test": {"macro_f1": tpr}, "val": {"accuracy": 0.9}}
        write_benchmark_job(tmp_path, "intent", "oos", split, settings=settings, **metrics)
    items = build_items(tmp_path)
    own = {k.partition(", ")[2]: v for k, v in get_column(items["benchmark_intent"], "OOS 50%").items()}
    assert own["threshold.tpr=0.9, splits 5 to 7"] == pytest.approx(90)
    assert own["threshold.tpr=0.8, splits 5 to 7"] == pytest.approx(80)
    assert get_values(items["intent-split-5_choices"], "Chosen by") == ["order only: not validated"]


def test_only_complete_results_stand_beside_published_figures(tmp_path):
    for split in range(5):  # The published splits 0 and 1 have the same classes.
        write_benchmark_job(tmp_path, "standard", "svhn", split, data_fingerprint=f"svhn{max(split, 1)}")
        write_benchmark_job(tmp_path, "standard", "cifar10", split, partial=True)
    write_benchmark_job(tmp_path, "standard", "mnist", 0)
    items = build_items(tmp_path)
    complete, incomplete = items["benchmark_standard"], items["benchmark_standard_incomplete"]
    assert [column.group for column in complete.columns] == ["", "SVHN"]
    assert get_column(complete, "SVHN AUROC")["MLS (Vaze et al.)"] == 97.1
    assert len(incomplete.rows) == 1
    assert "CIFAR-10: partial data" in incomplete.caption
    assert "MNIST: no job on split 1 to 4" in incomplete.caption


def test_openood_selects_on_validation_and_names_differences(tmp_path, monkeypatch):
    monkeypatch.setattr(differences, "compose_settings", lambda overrides: {"model": "openood"})
    for k, val_auroc, test_auroc in ((5, 0.6, 0.9), (50, 0.7, 0.8)):
        means = {"auroc": test_auroc, "fnr_at_95_tnr": 0.3, "fpr_at_95_tpr": 0.4}
        result = {"val": {"auroc": val_auroc}, "test_by_group": {"near": means, "far": means}}
        sizes = SIZES | {"val": (20, 20, 0)}
        write_benchmark_job(tmp_path, "openood", "cifar10", None, "knn", {"knn.k": k}, sizes=sizes, **result)
    items = build_items(tmp_path)
    assert get_values(items["benchmark_openood"], "CIFAR-10 Near") == pytest.approx([80, 90.64, 94.82])
    assert get_values(items["benchmark_openood_fpr95"], "CIFAR-10 Far") == pytest.approx([30])
    assert "model=resnet50 instead of openood" in items["benchmark_openood"].caption


def describe_overrides(protocol, overrides):
    settings = differences.compose_settings(f"protocol={protocol} {overrides}")
    method = Method(settings["approach"])
    run = SimpleNamespace(settings=settings, method=method, is_trained=True)
    return list(differences.describe_differences(BENCHMARKS[protocol], Row(method, "Own", {(): [run]})))


def test_checksum_of_the_pretraining_is_no_difference_from_the_recipe(workspace):
    (workspace.root / "moco.pth").write_bytes(b"weights")
    notes = describe_overrides("ssb", "approach=maxlogit model.checkpoint=moco.pth model.weights=finetune")
    assert notes == ["Own uses model.weights=finetune model.checkpoint=moco.pth."]


def test_intent_openmax_is_compared_with_the_settings_of_textoir():
    [note] = describe_overrides("intent", "recipe=textoir approach=openmax")
    assert "openmax.alpha=3 instead of 10" in note
    assert "threshold.tpr=0.86 instead of none" in note


def test_ssb_hard_is_never_the_published_subset_without_medium(tmp_path):
    write_benchmark_job(tmp_path, "ssb", "cub", approach="softmax")
    table = build_items(tmp_path)["benchmark_ssb"]
    assert get_column(table, "CUB Easy")["MSP (Wang et al.)"] == 79.7
    assert get_column(table, "CUB Hard")["MSP (Wang et al.)"] is None


def test_thesis_epoch_tables_have_the_published_values(tmp_path):
    for index, lr in enumerate((0.1, 0.01)):
        write_job(
            tmp_path / f"s{index}",
            settings={"optimizer": "sgd", "optimizer.lr": lr, "optimizer.momentum": 0.9},
        )
        write_job(tmp_path / f"p{index}", "proser", get_proser_settings(3, bias=bool(index)))
    items = build_items(tmp_path)
    assert get_values(items["p2_optimizers_published"], "300 epochs thesis") == [0.63711, 0.50780]
    assert get_values(items["p2_optimizers_published"], "300 epochs here") == [None, None]
    assert get_values(items["p2_dummies_proser_published"], "AUC thesis") == [0.6974, 0.6970]


def test_one_checkpoint_for_each_split_gives_one_complete_row(tmp_path):
    for split in range(5):
        settings = {"model.checkpoint": f"{split}.pth", "model.checkpoint_checksum": str(split)}
        write_benchmark_job(tmp_path, "standard", "svhn", split, settings=settings)
    items = build_items(tmp_path)
    assert "benchmark_standard_incomplete" not in items
    assert get_values(items["benchmark_standard"], "Method")[0] == "MaxLogit"


def test_label_abbreviates_the_differences_of_two_recipes(tmp_path):
    for value in (1, 2):
        settings = {f"optimizer.{key}": value for key in ("lr", "momentum", "gamma", "min_lr")}
        write_benchmark_job(tmp_path, "standard", "svhn", 0, settings=settings)
    assert get_values(build_items(tmp_path)["benchmark_standard_incomplete"], "Method") == [
        f"MaxLogit, optimizer.gamma={value} and other settings, split 0" for value in (1, 2)
    ]
