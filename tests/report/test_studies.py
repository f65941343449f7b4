from itertools import product
from statistics import mean, stdev

import numpy as np
import pytest
from harness import read_result, write_imagenet
from report.report_files import build_chapters, build_items, get_cells, get_values
from report.synthetic_jobs import (
    SIZES,
    generate_scores,
    get_evm_settings,
    get_proser_settings,
    write_job,
)

from osr_bench.protocols import catalog, wordnet
from osr_bench.report.config import ReportConfig, use_config
from osr_bench.report.jobs import load_jobs
from osr_bench.report.runs import create_data_sets
from osr_bench.report.selection import create_comparisons
from osr_bench.report.studies.collection import create_study_items

EVM_USES = [{}, {"evm.use_negatives": True}, {"evm.use_negatives": True, "evm.negative_class": True}]
DISTANCES = (2.5, 7.0, 16.0)
LOSSES = ("softmax", "eos", "objectosphere", "oe", "energy", "garbage", "bcr")


def write_level(directory, level, approach="eos", seed=0, **result):
    settings = {"protocol": "graded", "protocol.level": level, "seed": seed, "base": None}
    distances = {"known": DISTANCES[level], "unknown": 9.0}
    result = {"data_fingerprint": f"level{level}", "wordnet_distances": distances} | result
    return write_job(directory, approach, settings, quality=1 + level, **result)


def write_synthetic_job(directory, approach):
    """Noise scores below all knowns, and fooling images above."""
    scores, counts = generate_scores(0, 1.5, 1.5, SIZES), {"noise": 20, "fooling": 30}
    for name, score in [("noise", -99.0), ("fooling", 99.0)]:
        columns = {"label": 0, "score": score, "probability": 0.5, "target": -2}
        scores |= {f"{name}_{column}": np.full(counts[name], value) for column, value in columns.items()}
    result = {
        "test_by_source": {"noise": {"auroc": 1.0}, "fooling": {"auroc": 0.0}},
        "synthetic_unknowns": counts,
        "synthetic_negatives": {"noise": 10} if approach == "eos" else {},
    }
    settings = {"protocol.synthetic_unknowns": list(counts), "base": None}
    return write_job(directory, approach, settings, scores=scores, **result)


def build_studies(directory):
    """Return the studies' items by name, which is faster than building the whole report."""
    comparisons = {data: create_comparisons(data) for data in create_data_sets(load_jobs([directory])[0])}
    return {item.name: item for each in create_study_items(comparisons) for item in each.items}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory for each study."""
    root = tmp_path_factory.mktemp("studies")
    for index, seed in product(range(3), range(2)):
        settings = get_evm_settings(10) | EVM_USES[index] | {"seed": seed}
        write_job(root / f"evm_negatives/{index}_{seed}", "evm", settings, 1 + index, test_quality=3 - index)
    for level, approach, seed in product(range(3), LOSSES, range(2)):
        write_level(root / f"similarity/{approach}_{level}_{seed}", level, approach, seed)
    for width, base, approach in product((2048, 8, None), ("softmax", "eos"), ("openmax", "evm")):
        settings = {"model.feature_dim": width, "base": base}
        write_job(root / f"feature_dim/{width}_{base}_{approach}", approach, settings)
    for index, values in enumerate(product((0.1, 1.0), (0.1, 1.0, 10.0), (0.2, 1.0))):
        keys = "proser.mixup_weight", "proser.dummy_weight", "proser.mixup_alpha"
        write_job(
            root / f"proser_loss/{index}",
            "proser",
            get_proser_settings(3) | dict(zip(keys, values, strict=True)),
        )
    for approach in LOSSES:
        write_synthetic_job(root / f"synthetic/{approach}", approach)
    return root


def test_table_has_every_point_and_validation_chooses(root):
    table = build_studies(root / "evm_negatives")["p2_study_evm_negatives"]
    assert get_values(table, "Training negatives") == ["none", "in the tails", "own class"]
    for index, cell in enumerate(get_cells(table, "AUROC")):
        aurocs = [read_result(root / f"evm_negatives/{index}_{seed}")["test"]["auroc"] for seed in range(2)]
        assert (cell.value, cell.extras["sd"]) == pytest.approx((mean(aurocs), stdev(aurocs)))
    assert table.chosen_rows == {2}  # The worst on test data.


def test_similarity_figure_plots_ccr_against_distance(root):
    figure = build_studies(root / "similarity")["graded_study_similarity_curves"].create_figure()
    for ax, section in zip(figure.axes, ("test", "test_negative"), strict=True):
        assert len(ax.containers) == len(LOSSES)
        line, _, [bars] = next(each for each in ax.containers if each.get_label() == "EOS")
        results = [[read_result(root / f"similarity/eos_{level}_{s}") for s in (0, 1)] for level in range(3)]
        ccrs = [[result[section]["ccr_at_fpr"]["0.1"] for result in seeds] for seeds in results]
        np.testing.assert_allclose(line.get_xydata(), np.c_[DISTANCES, np.mean(ccrs, axis=1)])
        np.testing.assert_allclose(
            [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()], [*map(stdev, ccrs)]
        )


def test_synthetic_unknowns_stand_beside_the_real_ones(root):
    table = build_studies(root / "synthetic")["p2_study_synthetic_auroc"]
    real = read_result(root / "synthetic/softmax")["test"]["auroc"]
    assert [cell.value for cell in table.rows[0]] == ["Softmax", real, 1, 0]
    ccrs = build_studies(root / "synthetic")["p2_study_synthetic_ccr"].rows[0][2:]
    assert [cell.value for cell in ccrs] == [read_result(root / "synthetic/softmax")["test"]["accuracy"], 0]
    assert "150 real, 20 noise, 30 fooling" in table.caption and "not new: EOS (synthetic)." in table.caption


def test_levels_of_different_data_are_not_joined(tmp_path):
    write_level(tmp_path / "0", 0, class_fingerprints={"k0": "a", "n0": "b"})
    write_level(tmp_path / "1", 1, class_fingerprints={"k0": "a", "n0": "c"})
    write_level(tmp_path / "2", 2, class_fingerprints={"k0": "other", "n0": "d"})
    table = build_studies(tmp_path)["graded_study_similarity"]
    assert get_values(table, "Distance to knowns") == [2.5, 7.0]
    assert not table.chosen_rows


def test_other_settings_are_chosen_on_validation_at_each_point(tmp_path):
    for index, tail_size in product(range(2), (10, 20)):
        quality = 4 if (tail_size == 10) == (index == 0) else 0.5
        settings = get_evm_settings(tail_size) | EVM_USES[index]
        write_job(tmp_path / f"{index}_{tail_size}", "evm", settings, quality, test_quality=4.5 - quality)
    table = build_studies(tmp_path)["p2_study_evm_negatives"]
    assert get_values(table, "Other settings") == ["evm.tail_size=10", "evm.tail_size=20"]


def test_setting_that_ran_at_only_one_point_is_no_candidate(tmp_path):
    for index, tail_size, quality in [(0, 10, 1), (0, 20, 9), (1, 10, 1)]:
        write_job(
            tmp_path / f"{index}_{tail_size}", "evm", get_evm_settings(tail_size) | EVM_USES[index], quality
        )
    table = build_studies(tmp_path)["p2_study_evm_negatives"]
    assert get_values(table, "AUROC")[0] == read_result(tmp_path / "0_10")["test"]["auroc"]


def test_setups_are_separate_and_one_point_is_no_study(tmp_path):
    for epochs, width in [(6, 8), (6, 32), (9, 8), (9, 64), (12, 8)]:
        settings = {"trainer.max_epochs": epochs, "model.feature_dim": width}
        write_job(tmp_path / f"{epochs}_{width}", "eos", settings)
    tables = [item for name, item in build_studies(tmp_path).items() if name.endswith("feature_dim")]
    assert sorted(get_values(table, "Feature dimension") for table in tables) == [[8, 32], [8, 64]]


def test_report_without_such_settings_has_no_studies(tmp_path):
    for tail_size in (10, 20):
        write_job(tmp_path / str(tail_size), "evm", get_evm_settings(tail_size))
    assert "Studies" not in [chapter.title for chapter in build_chapters(tmp_path)]


def test_configuration_selects_and_labels_methods(root):
    with use_config(ReportConfig(methods=["evm on eos"], labels={"evm on eos": "Ours"})):
        table = build_studies(root / "feature_dim")["p2_study_feature_dim"]
    assert get_values(table, "Method") == ["Ours"] * 3
    assert get_values(table, "Feature dimension") == ["null", 8, 2048]


def test_protocol_without_unknowns_or_negatives_shows_accuracy(tmp_path):
    for width in (8, 32):
        sizes = {"val": (40, 0, 0), "test": (40, 0, 0)}
        write_job(tmp_path / str(width), "softmax", {"model.feature_dim": width}, sizes=sizes)
    table, plot = build_studies(tmp_path).values()
    assert [column.name for column in table.columns] == ["Method", "Feature dimension", "Accuracy"]
    assert [ax.get_ylabel() for ax in plot.create_figure().axes] == ["Test accuracy"]


@pytest.mark.parametrize("name", ["evm_negatives", "similarity", "feature_dim", "proser_loss", "synthetic"])
def test_legend_and_labels_lie_inside_one_column(root, name):
    with use_config(ReportConfig(columns=1)):
        *_, plot = build_studies(root / name).values()
    figure = plot.create_figure()
    figure.draw_without_rendering()
    assert figure.get_figwidth() <= 3.25
    for artist in (*figure.axes, *figure.legends):
        box = artist.get_tightbbox()
        assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1)
    lines = [container[0] for container in figure.axes[0].containers]
    assert len({(line.get_color(), line.get_marker(), line.get_linestyle()) for line in lines}) == len(lines)


def test_similarity_sweep_reaches_the_report(workspace, tmp_path):
    try:
        wordnet.load_tree()
    except wordnet.WordNetNotFoundError as error:
        pytest.skip(str(error))
    classes = catalog.read_classes("2")
    # Two known dogs, an unknown class, and a dog and a goldfish as the negatives.
    write_imagenet(tmp_path / "data", [*(classes[i].id for i in (0, 1, -1, 31)), "n01443537"])
    overrides = ["protocol.level_count=2", "protocol.negative_classes=1", "trainer.max_epochs=1"]
    data = [f"data.root={tmp_path / 'data'}", "data.allow_missing=true"]
    out = workspace.run("sweep=similarity", "approach=eos", *overrides, *data)
    near, far = get_values(build_items(out)["graded_study_similarity"], "Distance to knowns")
    assert 2 <= near < 7 < far
    assert read_result(out / "1")["wordnet_distances"]["known"] == far


def test_each_setup_has_its_own_number_of_synthetic_unknowns(tmp_path):
    for count in (20, 200):
        scores = generate_scores(0, 1.5, 1.5, SIZES)
        columns = {"label": 0, "score": -99.0, "target": -2}
        scores |= {f"noise_{column}": np.full(count, value) for column, value in columns.items()}
        settings = {"protocol.synthetic_unknowns": ["noise"], "synthetic.unknowns.count": count}
        result = {"test_by_source": {"noise": {"auroc": 1.0}}, "synthetic_unknowns": {"noise": count}}
        write_job(tmp_path / str(count), "knn", settings, scores=scores, **result)
    items = build_items(tmp_path)
    for count in (20, 200):
        stem = f"p2-synthetic-unknowns-count-{count}"
        assert f"150 real, {count} noise" in items[f"{stem}_study_synthetic_auroc"].caption
        assert f" {count} unknowns cannot resolve" in items[f"{stem}_summary_from_noise"].caption
