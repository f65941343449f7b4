import statistics

import pytest
from report.figure_checks import assert_text_fits
from report.report_files import build_chapters, build_items, get_cells, get_values
from report.synthetic_jobs import BACKBONES, SCORERS, get_evm_settings, write_job

from osr_bench.report import create_report
from osr_bench.storage.json_files import read_json


def read_auroc(directory):
    return read_json(directory / "result.json")["test"]["auroc"]


def test_three_backbones_give_one_table_of_the_stored_metrics(backbone_jobs):
    report = create_report(backbone_jobs)
    table = report.tables["p2_backbones_auroc"]
    assert get_values(table, "Backbone") == list(BACKBONES)
    assert get_values(table, "Weights") == ["from scratch", "pretrained, frozen", "pretrained, fine-tuned"]
    assert len(table.columns) == 2 + len(SCORERS)
    for name, cell in zip(BACKBONES, get_cells(table, "KNN"), strict=True):
        stored = list(map(read_auroc, backbone_jobs.glob(f"{name}/knn/*")))
        assert cell.value == pytest.approx(statistics.mean(stored))
        assert cell.text + cell.detail == f"{statistics.mean(stored):.3f} ± {statistics.stdev(stored):.3f}"
    for row in table.rows:
        assert [cell.value for cell in row if cell.is_best] == [max(cell.value for cell in row[2:])]

    stems = ["p2-resnet50", "p2-dinov2-small", "p2-resnet18-a1-in1k"]
    assert {f"{stem}_summary" for stem in stems} == {n for n in report.tables if n.endswith("_summary")}
    assert "Setup: dinov2-small (pretrained, frozen), 224 px" in report.get_caption(f"{stems[1]}_oscr")
    assert {line["label"] for line in report.plots["oscr_knn"].chart["lines"]} == set(BACKBONES)
    terminal = "\n".join(line for chapter in report.chapters for line in chapter.terminal_lines)
    assert cell.text + cell.detail in terminal


def test_terminal_summary_has_the_spread_in_blocks_that_fit(backbone_jobs):
    report = create_report(backbone_jobs / "resnet50", methods=["knn"])
    lines = "\n".join(report.chapters[0].terminal_lines).splitlines()
    assert max(map(len, lines)) <= 110
    for name in ("CCR@FPR 0.1", "FPR@95"):
        (cell,) = get_cells(report.tables["p2_summary"], name)
        assert any(f"{cell.text} ± {cell.extras['sd']:.3f}" in line for line in lines)


@pytest.mark.parametrize(("columns", "width"), [(1, 3.25), (2, 6.75)])
def test_figure_has_a_panel_for_each_backbone_and_distinct_lines(backbone_jobs, columns, width):
    report = create_report(backbone_jobs, columns=columns)
    figure = report.create_figure("p2_backbones_oscr")
    assert_text_fits(figure)
    assert figure.get_figwidth() == width
    assert [ax.get_title().split()[0] for ax in figure.axes] == list(BACKBONES)
    (legend,) = figure.legends
    styles = [(line.get_color(), line.get_marker()) for line in legend.get_lines()]
    assert all(len(set(values)) == len(SCORERS) for values in zip(*styles, strict=True))
    knn_index = [text.get_text() for text in legend.get_texts()].index("KNN")
    for name, ax in zip(BACKBONES, figure.axes, strict=True):
        assert [(line.get_color(), line.get_marker()) for line in ax.lines] == styles
        accuracies = [
            read_json(p)["test"]["accuracy"] for p in backbone_jobs.glob(f"{name}/knn/*/result.json")
        ]
        assert ax.lines[knn_index].get_ydata()[-1] == pytest.approx(statistics.mean(accuracies))
    assert len(report.create_frame("p2_backbones_auroc")) == (len(SCORERS) if columns == 1 else 3)


def test_each_backbone_chooses_its_settings_on_validation_and_may_lack_a_method(tmp_path):
    expected = []
    for model, best_size in (("resnet18", 10), ("resnet101", 75)):
        for size in (10, 75):
            quality = 5 if size == best_size else 0.5
            settings = get_evm_settings(size) | {"model": model}
            directory = write_job(tmp_path / f"{model}-{size}", "evm", settings, quality, 1 / quality)
            expected += [read_auroc(directory)] * (size == best_size)
    write_job(tmp_path / "knn", "knn", {"model": "resnet18"})
    table = build_items(tmp_path)["p2_backbones_auroc"]
    assert get_values(table, "EVM") == expected
    assert get_values(table, "KNN")[1] is None


def test_labels_have_only_the_settings_that_distinguish_one_architecture(tmp_path):
    variants = [{"model": "resnet18", "data.image_size": 64}, {"data.image_size": 96}, {}]
    for index, settings in enumerate(variants):
        for approach in ("msp", "knn"):
            write_job(tmp_path / f"{approach}{index}", approach, settings)
    items = build_items(tmp_path)
    assert {name for name in items if name.endswith("_summary")} == {
        "p2-resnet18_summary",
        "p2-resnet50-data-image-size-96_summary",
        "p2-resnet50-data-image-size-224_summary",
    }
    assert "resnet50, data.image_size=96" in get_values(items["p2_backbones_auroc"], "Backbone")


def test_logistic_probe_does_not_inherit_another_backbones_epochs(tmp_path):
    write_job(tmp_path / "scratch", "msp")
    frozen = {"model": "timm", "model.architecture": "resnet18", "model.weights": "frozen"}
    write_job(tmp_path / "probe", "msp", frozen | {"trainer.max_epochs": False}, pretrained=True)
    assert (
        "6 epochs; resnet18 (pretrained, frozen), 224 px."
        in build_items(tmp_path)["p2_backbones_auroc"].caption
    )


def test_class_splits_have_one_mean_table(tmp_path):
    def write_split_job(model, split):
        settings = {"model": model, "protocol": "cifar10", "protocol.split": split}
        return write_job(tmp_path / f"{model}{split}", "msp", settings, data_fingerprint=str(split))

    aurocs = [[read_auroc(write_split_job(m, split)) for split in (0, 1)] for m in ("resnet18", "resnet50")]
    table = build_items(tmp_path)["cifar10_splits_backbones_auroc"]
    assert get_values(table, "MSP") == pytest.approx(list(map(statistics.mean, aurocs)))
    assert "over the class splits 0, 1" in table.caption
    assert table.title in build_chapters(tmp_path)[0].terminal_lines
