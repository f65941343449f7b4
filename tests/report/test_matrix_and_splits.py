import statistics

import numpy as np
import pytest
from report.report_files import build_chapters, build_items, build_notes, get_cells, get_values
from report.synthetic_jobs import CLASSES, SIZES, get_evm_settings, write_job

from osr_bench.report.selection import MAX_SHOWN_METHODS
from osr_bench.storage.json_files import read_json


def read_test_metric(directory, metric="auroc"):
    return read_json(directory / "result.json")["test"][metric]


def build_terminal_text(directory):
    return "\n".join(line for chapter in build_chapters(directory) for line in chapter.terminal_lines)


def write_split_job(root, split, approach="softmax", settings=None, data="", **kwargs):
    settings = {"protocol": "cifar10", "protocol.known": 6, "protocol.split": split, **(settings or {})}
    directory = root / str(len(list(root.iterdir())))
    return write_job(directory, approach, settings, data_fingerprint=f"{split}{data}", **kwargs)


def test_matrix_contains_mean_std_and_missing_pairs(tmp_path):
    pairs = [("eos", None), ("msp", "softmax"), ("msp", "eos"), ("ghost", "softmax")]
    aurocs = {
        (approach, base): [
            read_test_metric(
                write_job(tmp_path / f"{approach}{base}{seed}", approach, {"seed": seed, "base": base})
            )
            for seed in range(2)
        ]
        for approach, base in pairs
    }
    items = build_items(tmp_path)
    table = items["p2_matrix_auroc"]
    own, msp, msp_on_eos, ghost = (statistics.mean(aurocs[pair]) for pair in pairs)
    assert [each.name for each in table.columns] == ["Network", "Own score", "MSP", "GHOST"]
    assert [[cell.value for cell in row] for row in table.rows] == [
        ["Softmax", None, msp, ghost],
        ["EOS", own, msp_on_eos, None],
    ]
    assert get_cells(table, "MSP")[1].extras["sd"] == pytest.approx(statistics.stdev(aurocs["msp", "eos"]))
    drawn = items["p2_matrix"].draw().axes[1].collections[0].get_array().tolist()
    assert drawn == [[None, msp, ghost], [own, msp_on_eos, None]]
    assert set(get_values(items["p2_paired"], "Baseline")) == {"MSP"}


def test_each_detector_is_a_method_and_shown_methods_are_limited(tmp_path):
    for base in ("softmax", "eos"):
        for number in range(13):
            quality = 6 if (base, number) == ("eos", 12) else 1
            settings = {"base": base, "ood.detector": f"D{number}"}
            write_job(tmp_path / f"{base}{number}", "ood", settings, quality, test_quality=1 / quality)
    items = build_items(tmp_path)
    assert len(items["p2_summary"].rows) == 26
    curves = [line["label"] for line in items["p2_oscr"].chart["lines"]]
    assert len(curves) == MAX_SHOWN_METHODS
    assert "D12 (ood) on EOS" in curves
    assert get_values(items["p2_intervals"], "Method") == curves
    assert "12 of 26 methods" in items["p2_oscr"].caption
    assert len(build_terminal_text(tmp_path).splitlines()) < 15
    all_items = build_items(tmp_path, full=True)
    assert len(all_items["p2_intervals"].rows) == 26


def test_splits_select_settings_separately_and_have_equal_weights(tmp_path):
    softmax, best = [], []
    for split, seeds in enumerate((1, 3, 1)):
        jobs = [write_split_job(tmp_path, split, settings={"seed": seed}) for seed in range(seeds)]
        softmax.append(statistics.mean(map(read_test_metric, jobs)))
        best.append(
            read_test_metric(
                write_split_job(
                    tmp_path, split, "evm", get_evm_settings(10 + split), quality=6, test_quality=0.5
                )
            )
        )
        write_split_job(tmp_path, split, "evm", get_evm_settings(99), quality=0.5, test_quality=6)
    write_split_job(tmp_path, 0, "eos")
    items = build_items(tmp_path)
    table = items["cifar10_splits_summary"]
    assert get_values(table, "Method") == ["Softmax", "EVM"]
    for cell, expected in zip(get_cells(table, "AUROC"), (softmax, best), strict=True):
        assert cell.value == pytest.approx(statistics.mean(expected))
        assert cell.extras["sd"] == pytest.approx(statistics.stdev(expected))
    assert get_values(items["cifar10-split-1_summary"], "AUROC") == pytest.approx([softmax[1], best[1]])
    text = build_terminal_text(tmp_path)
    assert text.count("test results") == text.count("mean over 3 class splits") == 1
    assert "did not run on every split: EOS" in text
    assert f"{statistics.mean(best):.3f} ± {statistics.stdev(best):.3f}" in text


def test_split_mean_has_a_matrix(tmp_path):
    aurocs = [
        [read_test_metric(write_split_job(tmp_path, split, "msp", {"base": base})) for split in range(2)]
        for base in ("softmax", "eos")
    ]
    table = build_items(tmp_path)["cifar10_splits_matrix_auroc"]
    assert get_values(table, "MSP") == pytest.approx(np.mean(aurocs, axis=1))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"settings": {"protocol.known": ["cat", "dog"]}}, None),
        ({"settings": {"trainer.max_epochs": 3}}, None),
        ({"pretrained": True}, None),
        ({"approach": "eos"}, "no method ran on all of the splits 0, 1"),
        (
            {"sizes": SIZES | {"test": (200, 60, 150)}},
            "the same class has different test samples in two of them, so their data differs",
        ),
    ],
)
def test_incompatible_splits_have_no_mean(tmp_path, other, reason):
    write_split_job(tmp_path, 0)
    write_split_job(tmp_path, 1, **other)
    assert not [name for name in build_items(tmp_path) if "_splits" in name]
    expected = [f"cifar10 has no mean over its class splits: {reason}."] if reason else []
    assert build_chapters(tmp_path)[-1].notes == ["2 jobs counted.", *expected]
    assert build_terminal_text(tmp_path).count("test results") == 2


def test_two_versions_of_one_split_have_no_mean(tmp_path):
    for split, data in [(0, "a"), (0, "b"), (1, "a")]:
        write_split_job(tmp_path, split, data=data)
    assert not [name for name in build_items(tmp_path) if "_splits" in name]
    assert "several versions of the data for split 0" in build_notes(tmp_path)


def test_splits_of_different_data_sets_have_no_mean(tmp_path):
    for split, prefix in enumerate("ab"):
        classes = [entry | {"id": prefix + entry["id"]} for entry in CLASSES]
        write_split_job(tmp_path, split, classes=classes, config={"protocol": {"root": prefix}})
    assert not [name for name in build_items(tmp_path) if "_splits" in name]
    assert "different values of data.root" in build_notes(tmp_path)


def test_splits_with_different_class_fingerprints_have_no_mean(tmp_path):
    for split in range(2):
        write_split_job(tmp_path, split, class_fingerprints={entry["id"]: str(split) for entry in CLASSES})
    assert "different test samples" in build_notes(tmp_path)
