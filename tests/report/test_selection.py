import json
import math

import pytest
from report.report_files import build_items, build_notes, get_values
from report.synthetic_jobs import get_evm_settings, get_openmax_settings, get_proser_settings, write_job

from osr_bench.metrics import THESIS_FPRS
from osr_bench.report import chosen_settings
from osr_bench.report.jobs import load_jobs
from osr_bench.report.published import read_table
from osr_bench.report.runs import create_data_sets
from osr_bench.report.selection import select_run


def get_chosen_values(directory, approach, key):
    return [settings[key] for settings in chosen_settings(directory) if settings["approach"] == approach]


def create_val_metrics(ccr=0.5, accuracy=0.5):
    return {"accuracy": accuracy, "auroc": 0.5, "auoscr": 0.5, "ccr_at_fpr": dict.fromkeys(THESIS_FPRS, ccr)}


@pytest.mark.parametrize(
    ("approach", "protocol", "expected"),
    [
        ("openmax", "2", {"tail_size": 1000, "distance_multiplier": 2.0, "alpha": 5}),
        ("evm", "2", {"tail_size": 75, "distance_multiplier": 0.2}),
        ("evm", "1", {"tail_size": 1000, "distance_multiplier": 0.5}),
        ("evm", "3", {"tail_size": 150, "distance_multiplier": 0.4}),
    ],
)
def test_published_tables_reproduce_published_choices(tmp_path, approach, protocol, expected):
    result = json.loads((write_job(tmp_path / "template", approach) / "result.json").read_text())
    for number, row in enumerate(read_table(approach, protocol)):
        settings = {f"{approach}.{key}": value for key, value in row.items() if not key.startswith("ccr")}
        ccrs = {fpr: None if math.isnan(ccr := row[f"ccr_at_{fpr}"]) else ccr for fpr in THESIS_FPRS}
        job = result | {
            "settings": result["settings"] | settings,
            "val": create_val_metrics() | {"ccr_at_fpr": ccrs},
        }
        (tmp_path / "sweep" / str(number)).mkdir(parents=True)
        (tmp_path / "sweep" / str(number) / "result.json").write_text(json.dumps(job))
    (settings,) = chosen_settings(tmp_path / "sweep")
    assert {key: settings[f"{approach}.{key}"] for key in expected} == expected


@pytest.mark.parametrize("approach", ["softmax", "proser", "evm"])
@pytest.mark.parametrize("negative_count", [0, 80])
def test_selection_value_equals_that_of_job_result(tmp_path, approach, negative_count):
    write_job(tmp_path / "0", approach, sizes={"val": (120, negative_count, 0), "test": (100, 0, 100)})
    [job], _ = load_jobs([tmp_path])
    choice = select_run(create_data_sets([job])[0].runs)
    assert choice.criterion.get_value(job) == job.result.get_selection_value(job.history)


def test_selection_ignores_test_metrics(tmp_path):
    write_job(tmp_path / "0", "evm", get_evm_settings(10), quality=0.5, test_quality=4)
    write_job(tmp_path / "1", "evm", get_evm_settings(75), quality=4, test_quality=0.5)
    assert get_chosen_values(tmp_path, "evm", "evm.tail_size") == [75]


def test_selection_uses_mean_over_seeds(tmp_path):
    for tail_size, ccrs in {10: (0.9, 0.1), 75: (0.6, 0.6)}.items():
        for seed, ccr in enumerate(ccrs):
            write_job(
                tmp_path / f"{tail_size}-{seed}",
                "evm",
                get_evm_settings(tail_size) | {"seed": seed},
                val=create_val_metrics(ccr),
            )
    assert get_chosen_values(tmp_path, "evm", "evm.tail_size") == [75]


def test_tie_selects_lowest_setting_in_any_directory_order(tmp_path):
    for name, tail_size in enumerate((100, 20, 75)):
        write_job(tmp_path / str(name), "evm", get_evm_settings(tail_size), val=create_val_metrics())
    assert get_chosen_values(tmp_path, "evm", "evm.tail_size") == [20]


@pytest.mark.parametrize(("approach", "lr"), [("softmax", 0.1), ("eos", 0.01)])
def test_only_baseline_is_selected_by_accuracy(tmp_path, approach, lr):
    write_job(tmp_path / "0", approach, {"optimizer.lr": 0.1}, val=create_val_metrics(ccr=0.1, accuracy=0.9))
    write_job(tmp_path / "1", approach, {"optimizer.lr": 0.01}, val=create_val_metrics(ccr=0.7, accuracy=0.8))
    assert get_chosen_values(tmp_path, approach, "optimizer.lr") == [lr]


def test_proser_is_selected_by_auc_among_runs_with_bias(tmp_path):
    for dummies, bias, auc, ccr in [(1, True, 0.6, 0.9), (3, True, 0.7, 0.1), (5, False, 0.8, 0.9)]:
        history = [{"epoch": 1, "val/dummy_auroc": auc}, {"epoch": 2, "val/dummy_auroc": 0.5}]
        write_job(
            tmp_path / str(dummies),
            "proser",
            get_proser_settings(dummies, bias),
            history=history,
            val=create_val_metrics(ccr),
        )
    assert get_chosen_values(tmp_path, "proser", "proser.num_dummies") == [3]


def test_selection_uses_accuracy_without_validation_negatives(tmp_path):
    sizes = {"val": (200, 0, 0), "test": (100, 0, 100)}
    write_job(tmp_path / "0", "evm", get_evm_settings(10), quality=0.3, sizes=sizes)
    write_job(tmp_path / "1", "evm", get_evm_settings(75), quality=4, sizes=sizes)
    assert get_chosen_values(tmp_path, "evm", "evm.tail_size") == [75]
    assert "no validation negatives" in build_notes(tmp_path)


@pytest.mark.parametrize("better", [{"trainer.max_epochs": 9}, {"optimizer.lr": 0.1}, {"model": "resnet152"}])
def test_baseline_is_the_base_network_of_the_scorers(tmp_path, better):
    write_job(tmp_path / "0", "softmax", quality=1)
    write_job(tmp_path / "1", "softmax", better, quality=5)
    write_job(tmp_path / "2", "evm", get_evm_settings(10))
    assert get_values(build_items(tmp_path)["p2_choices"], "Jobs") == ["0", "2"]


def test_paired_test_uses_each_scorers_base_network(tmp_path):
    write_job(tmp_path / "good", "softmax", quality=5)
    write_job(tmp_path / "poor", "softmax", {"optimizer.lr": 0.1}, quality=0.5)
    write_job(tmp_path / "2", "openmax")
    write_job(tmp_path / "3", "evm", {"optimizer.lr": 0.1}, quality=2)
    table = build_items(tmp_path)["p2_paired"]
    rows = {(row[0].text, row[2].text): (row[1].text, row[-1].text) for row in table.rows}
    assert rows["OpenMax", "AUOSCR"] == ("Softmax", "worse")
    assert rows["EVM", "AUOSCR"] == ("Softmax of job poor", "better")
    assert "EVM uses another Softmax network than the one shown (optimizer.lr=0.1)" in build_notes(tmp_path)


@pytest.mark.parametrize("other", [{"model": "resnet18"}, {"data.image_size": 64}, {"trainer.max_epochs": 2}])
def test_each_setup_has_a_separate_comparison(tmp_path, other):
    for number, (approach, settings) in enumerate(
        [("softmax", {}), ("eos", {}), ("softmax", other), ("eos", other)]
    ):
        write_job(tmp_path / str(number), approach, settings)
    tables = [table for name, table in build_items(tmp_path).items() if name.endswith("_choices")]
    assert sorted(get_values(table, "Jobs") for table in tables) == [["0", "1"], ["2", "3"]]
    ((key, value),) = other.items()
    assert f"Protocol 2 ({value if key == 'model' else f'{key}={value}'}): the chosen settings" in [
        t.title for t in tables
    ]


def test_pretrained_network_is_marked_and_ranked_separately(tmp_path):
    write_job(tmp_path / "0", "softmax")
    write_job(tmp_path / "1", "eos", pretrained=True)
    tables = [table for name, table in build_items(tmp_path).items() if name.endswith("_summary")]
    assert {get_values(table, "Method")[0]: table.title.count(", pretrained)") for table in tables} == {
        "Softmax": 0,
        "EOS": 1,
    }


def test_different_fingerprints_are_not_averaged_or_ranked_together(tmp_path):
    write_job(tmp_path / "0", settings={"seed": 0}, data_fingerprint="aaaa")
    write_job(tmp_path / "1", settings={"seed": 1}, data_fingerprint="bbbb", partial=True)
    items = build_items(tmp_path)
    assert [get_values(items[f"p2-{data}_choices"], "Jobs") for data in ("aaaa", "bbbb")] == [["0"], ["1"]]
    assert all(("partial data" in item.title) == ("bbbb" in name) for name, item in items.items())


def test_scorer_on_another_base_is_a_separate_method(tmp_path):
    write_job(tmp_path / "0", "evm", get_evm_settings(10))
    write_job(tmp_path / "1", "evm", get_evm_settings(10) | {"base": "eos"})
    write_job(tmp_path / "2", "custom")
    assert get_values(build_items(tmp_path)["p2_summary"], "Method") == ["EVM", "custom", "EVM on EOS"]


def test_openmax_reuses_protocol_2_settings_on_protocol_1(tmp_path):
    for protocol, best_alpha in [("2", 5), ("1", 2)]:
        for alpha in (2, 5):
            settings = get_openmax_settings(1000, 2.0, alpha) | {"protocol": protocol}
            quality = 5 if alpha == best_alpha else 0.5
            write_job(tmp_path / protocol / str(alpha), "openmax", settings, quality=quality)
    assert [settings["openmax.alpha"] for settings in chosen_settings(tmp_path)] == [5, 5]
    assert [settings["openmax.alpha"] for settings in chosen_settings(tmp_path / "1")] == [2]


def test_seeds_are_averaged_across_spellings_but_not_pretrained_weights(tmp_path):
    for seed, (names, checksum) in enumerate([(["d", "f"], "a"), (["f", "d"], "a"), (["d", "f"], "b")]):
        settings = {"seed": seed, "protocol.unknown": names}
        write_job(tmp_path / str(seed), "softmax", settings, pretrained_checksum=checksum)
    [data] = create_data_sets(load_jobs([tmp_path])[0])
    assert [len(run.jobs) for run in data.runs] == [2, 1]


def test_synthetic_negatives_and_attack_budgets_are_never_candidates(tmp_path):
    write_job(tmp_path / "negatives/0", "eos")
    settings = {"protocol.synthetic_negatives": ["noise"]}
    write_job(tmp_path / "negatives/1", "eos", settings, synthetic_negatives={"noise": 5})
    assert get_values(build_items(tmp_path / "negatives")["p2_summary"], "Method") == [
        "EOS",
        "EOS (synthetic)",
    ]
    for epsilon in (2, 8):
        write_job(tmp_path / f"attacks/{epsilon}", "eos", {"synthetic.unknowns.epsilon": epsilon})
    assert [each["synthetic.unknowns.epsilon"] for each in chosen_settings(tmp_path / "attacks")] == [2, 8]


def test_caption_names_the_threshold_of_each_method(tmp_path):
    metrics = {"val": {"accuracy": 0.9, "oosa": 0.5}, "test": {"accuracy": 0.9, "oosa": 0.5}}
    write_job(
        tmp_path / "0", "softmax", {"threshold.tpr": 0.9}, threshold={"rule": "tpr", "value": 1}, **metrics
    )
    write_job(
        tmp_path / "1", "adb", {"base": "softmax"}, threshold={"rule": "approach", "value": 0}, **metrics
    )
    caption = build_items(tmp_path)["p2_summary"].caption
    assert "accepts 90% of the validation knowns (Softmax), or that the method defines (ADB)" in caption
