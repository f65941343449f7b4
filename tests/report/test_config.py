import json

import pandas as pd
import pytest
from report.figure_checks import assert_text_fits, list_drawn_texts
from report.report_files import get_cells, get_values
from report.synthetic_jobs import get_evm_settings, write_job

from osr_bench.cli.report import main
from osr_bench.errors import InputError
from osr_bench.report import create_report
from osr_bench.report.benchmarks import differences
from osr_bench.report.figures.style import add_markers, assign_line_styles
from osr_bench.report.settings import APPROACH_LABELS, Method

LABEL = r"_$\alpha$ <b>50%</b> *x*"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    root = tmp_path_factory.mktemp("jobs")
    for name, settings in {"softmax": {}, "knn": {}, "evm": {"base": "eos"}}.items():
        write_job(root / name, name, settings)
    return root


def test_file_and_python_options_give_the_same_tables(jobs, tmp_path, capsys):
    options = {"methods": ["evm on eos", "knn"], "labels": {"knn": LABEL, "eos": "=E"}, "decimals": 2}
    file, out = tmp_path / "paper.yaml", tmp_path / "out"
    file.write_text(json.dumps(options | {"columns": 2}, indent=1), encoding="utf-8-sig", newline="\r\n")
    main([str(jobs), "--config", str(file), "--out", str(out)])
    report = create_report(jobs, columns=2, **options)
    frame = report.create_frame("p2_summary")
    assert frame["Method"].tolist() == ["EVM on =E", LABEL]
    stored = pd.read_csv(out / "tables" / "p2_summary.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(frame, stored)
    assert len(pd.read_csv(out / "jobs.csv")) == 3

    latex = report.format_latex("p2_summary")
    assert latex == (out / "tables" / "p2_summary.tex").read_text(encoding="utf-8")
    assert r"\begin{table*}" in latex
    assert r"\_\$\textbackslash{}alpha\$ \textless{}b\textgreater{}50\%" in latex
    assert r"\_\$\\alpha\$ \<b\>50%\</b\> \*x\*" in (out / "tables" / "p2_summary.md").read_text("utf-8")
    assert "<b>" not in (out / "report.html").read_text(encoding="utf-8")
    assert f" {frame['AUROC'][1]:.2f} " in capsys.readouterr().out
    labels = [text for text in list_drawn_texts(report.create_figure("p2_oscr")) if text.get_text() == LABEL]
    assert [text.get_parse_math() for text in labels] == [False]

    assert create_report(jobs, config=file, decimals=5).tables["p2_summary"].decimals == 5
    assert create_report(jobs).create_frame("p2_summary")["Method"].tolist()[1] == "KNN"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method: [knn]", "unknown key method. The keys are methods, labels"),
        ("- knn", "must be a mapping"),
        ("methods: [knn", "cannot be read"),
        ("methods: []", "Invalid methods="),
        ("methods: [knn, knn]", "lists knn more than once"),
        ("methods: [evm]", "'evm', which no finished job has. .* are softmax, knn, evm on eos"),
        ("labels: {kn: x}", "'kn', which is not a method or an architecture"),
        ("labels: {knn: Softmax}", "softmax, knn the same label 'Softmax'"),
        ("labels: {knn: no}", "Invalid labels.knn=False"),
        ("columns: 3", "Invalid columns=3: expected 1 or 2"),
        ("fpr_axis: logit", "expected 'log' or 'linear'"),
        ("decimals: -1", "Invalid decimals=-1"),
    ],
)
def test_invalid_configuration_names_its_cause(jobs, tmp_path, text, message):
    (tmp_path / "paper.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        create_report(jobs, config=tmp_path / "paper.yaml")


def test_unknown_item_lists_the_names(jobs):
    with pytest.raises(InputError, match=r"no figure 'oscr'\. It has .*p2_oscr"):
        create_report(jobs).create_figure("oscr")


def test_selecting_methods_does_not_change_the_chosen_baseline(tmp_path):
    write_job(tmp_path / "base", "softmax", quality=1)
    write_job(tmp_path / "better", "softmax", {"optimizer.lr": 0.1}, quality=5)
    write_job(tmp_path / "knn", "knn")
    assert get_values(create_report(tmp_path, methods=["softmax"]).tables["p2_choices"], "Jobs") == ["base"]


@pytest.mark.parametrize(("count", "decimals"), [(50, 2), (84, 3), (500, 3), (501, 4)])
def test_default_decimals_resolve_one_sample(tmp_path, count, decimals):
    write_job(tmp_path / "0", "knn", sizes={"val": (20, 0, 0), "test": (count, 0, count)})
    (cell,) = get_cells(create_report(tmp_path).tables["p2_summary"], "AUROC")
    assert cell.text == f"{cell.value:.{decimals}f}"


def test_benchmark_table_follows_the_configuration(tmp_path, monkeypatch):
    monkeypatch.setattr(differences, "compose_settings", lambda overrides: {})  # Composing is slow.
    for approach in ("msp", "maxlogit", "knn"):
        write_job(tmp_path / approach, approach, {"protocol": "ssb", "protocol.dataset": "cub"})
    report = create_report(tmp_path, methods=["knn", "maxlogit"], labels={"knn": "Ours"}, decimals=3)
    table = report.tables["benchmark_ssb"]
    labels, cells = get_values(table, "Method"), get_cells(table, "CUB Acc.")
    assert labels[:3] == ["Ours", "MaxLogit", "MLS (Vaze et al.)"]
    assert not [label for label in labels if "MSP" in label]
    assert [cells[0].text, cells[2].text] == [f"{cells[0].value:.3f}", str(cells[2].value)]


@pytest.mark.parametrize(("titles", "expected"), [(None, ["png"]), (True, ["pdf", "png"]), (False, [])])
def test_only_png_files_have_titles_by_default(jobs, tmp_path, monkeypatch, titles, expected):
    saved = {}
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig",
        lambda figure, path, **_: saved.update({path.suffix[1:]: figure.get_suptitle()}),
    )
    create_report(jobs, titles=titles).plots["p2_oscr"].save_files(tmp_path)
    assert [suffix for suffix, title in saved.items() if title] == expected


def test_linear_axis_starts_at_zero_and_pdf_has_no_type_3_font(jobs, tmp_path):
    figure = create_report(jobs, fpr_axis="linear").create_figure("p2_oscr")
    ax = figure.axes[0]
    assert (ax.get_xscale(), ax.get_xlim(), ax.lines[0].get_xdata()[0]) == ("linear", (0, 1), 0)
    figure.savefig(tmp_path / "oscr.pdf")
    assert b"/Type3" not in (tmp_path / "oscr.pdf").read_bytes()


def test_histogram_legend_has_the_fill_of_every_panel(jobs):
    figure = create_report(jobs).create_figure("p2_scores")
    expected = figure.legends[0].legend_handles[0].get_facecolor()
    assert [ax.patches[0].get_facecolor() for ax in figure.axes] == [expected] * 3


@pytest.mark.parametrize("count", [2, 6, 7, 10, 12, len(APPROACH_LABELS)])
def test_lines_differ_in_color_and_in_grayscale(count):
    methods = list(map(Method, APPROACH_LABELS))[-count:]
    styles = add_markers({method.label: style for method, style in assign_line_styles(methods).items()})
    assert len({style.color for style in styles.values()}) == min(count, 10)
    assert len({(style.dashes, style.marker) for style in styles.values()}) == count


@pytest.mark.parametrize("columns", [None, 1])
def test_legends_and_labels_lie_inside_every_figure(tmp_path, columns):
    jobs = [("softmax", {}), ("softmax", {"optimizer.lr": 0.1}), ("evm", {"base": "eos"})]
    jobs += [("evm", get_evm_settings(size, factor)) for size in (10, 1000) for factor in (0.2, 0.5)]
    jobs += [("softmax", {"model": "timm", "model.architecture": f"vit_base_patch16_{'x' * 40}"})]
    for index, (approach, settings) in enumerate(jobs):
        write_job(tmp_path / str(index), approach, settings)
    labels = {"evm": f"A label that is wider than one column {'W' * 30}", "softmax": LABEL}
    report = create_report(tmp_path, labels=labels, columns=columns, titles=True)
    kinds = {name.removeprefix("p2_") for name in report.figure_names}
    assert kinds >= {"backbones_oscr", "oscr", "scores", "matrix", "grid_evm", "training_optimizers"}
    for name in report.figure_names:
        assert_text_fits(report.create_figure(name), name)
