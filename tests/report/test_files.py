import json
import shutil
import subprocess

import pytest
from report.report_files import build_items, read_csv
from report.synthetic_jobs import SIZES, UNSAFE_TEXT, generate_scores, get_evm_settings, write_job

from osr_bench.cli.report import main
from osr_bench.errors import InputError
from osr_bench.report.build import write_report
from osr_bench.report.figures.style import assign_line_styles
from osr_bench.report.settings import APPROACH_LABELS, MAX_SLUG_LENGTH, Method, create_slug
from osr_bench.report.tables.formats import format_markdown
from osr_bench.report.tables.latex import escape_text, format_latex
from osr_bench.report.tables.table import Cell, Column, Table


def test_study_produces_every_thesis_table_and_figure(report):
    index = json.loads((report / "report.json").read_text())
    tables = {"Table 3.1", *(f"Table A.{number}" for number in range(1, 14))}
    figures = {
        *(f"Figure 5.{number}" for number in (1, 2, 3)),
        *(f"Figure A.{number}" for number in range(1, 6)),
    }
    assert set(index["thesis"].values()) == tables | figures
    for name, reference in index["thesis"].items():
        directory, suffixes = ("tables", "md csv tex") if reference in tables else ("figures", "pdf png")
        assert all((report / directory / f"{name}.{suffix}").stat().st_size for suffix in suffixes.split())


def test_command_prints_summary_and_output_is_reproducible(tmp_path, capsys, caplog):
    caplog.set_level("INFO")
    write_job(tmp_path / "original" / "0", "evm", get_evm_settings(10), quality=0.5)
    result = json.loads(
        (write_job(tmp_path / "original" / "1", "evm", get_evm_settings(75), 3) / "result.json").read_text()
    )
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    main([str(tmp_path / "original")])
    printed = capsys.readouterr().out
    assert not [record for record in caplog.records if record.name.startswith("fontTools")]
    assert f"{result['test']['ccr_at_fpr']['0.1']:.3f}" in printed
    assert "evm.tail_size=75 (best of 2 by validation sum of CCR)" in printed
    assert str(tmp_path / "original" / "report" / "figures" / "p2_oscr.png") in printed

    main([str(tmp_path / "copy"), "--out", str(tmp_path / "out")])
    first, second = (
        {path.relative_to(out): path.read_bytes() for path in out.rglob("*.*")}
        for out in (tmp_path / "original" / "report", tmp_path / "out")
    )
    assert first == second


def test_new_report_deletes_only_previous_report_files(tmp_path):
    closed_set_sizes = {"val": (20, 0, 0), "test": (20, 0, 0)}
    out = tmp_path / "out"
    write_report([write_job(tmp_path / "0", "evm", {"protocol": "1"}, sizes=closed_set_sizes)], out)
    (out / "tables" / "user.tex").write_text("user content")
    summary = write_report([write_job(tmp_path / "1", "evm", sizes=closed_set_sizes)], out)
    assert "test results without unknowns" in summary
    assert {path.name[:2] for path in out.glob("tables/p*")} == {"p2"}
    assert (out / "tables" / "user.tex").read_text() == "user content"
    with pytest.raises(InputError, match="cannot be written"):
        write_report([tmp_path / "1"], out / "report.html")


@pytest.mark.parametrize("sizes", [SIZES, {"val": (4, 1, 0), "test": (4, 1, 0)}])
def test_infinite_and_equal_scores_are_plotted(tmp_path, sizes, recwarn):
    scores = generate_scores(0, 1, 1, sizes)
    for approach, value in {"evm": -float("inf"), "openmax": 1e300}.items():
        write_job(
            tmp_path / approach,
            approach,
            sizes=sizes,
            scores=scores | {"test_score": scores["test_score"] * 0 + value},
        )
    write_report([tmp_path], tmp_path / "out")
    assert {path.name for path in tmp_path.glob("out/figures/*.png")} == {"p2_oscr.png", "p2_scores.png"}
    assert not recwarn.list


def test_colliding_slugs_get_distinct_file_names(tmp_path):
    for protocol in ("a b", "A_b"):
        write_job(tmp_path / protocol, "evm", {"protocol": protocol})
    assert {"a-b_summary", "a-b_summary_2"} <= build_items(tmp_path).keys()


def test_heat_map_values_equal_table_values(study):
    items = build_items(study)
    sums = {(row[0].text, row[1].text): row[-2].value for row in items["p2_validation_evm"].rows}
    ax = items["p2_grid_evm"].draw().axes[0]
    rows, columns = (
        [tick.get_text() for tick in ticks] for ticks in (ax.get_yticklabels(), ax.get_xticklabels())
    )
    assert ax.collections[0].get_array().tolist() == [
        [sums[row, column] for column in columns] for row in rows
    ]


def test_methods_have_distinct_styles_and_thesis_methods_have_fixed_colors():
    methods = [*map(Method, [*APPROACH_LABELS, "custom", "other"]), Method("evm", "eos")]
    styles = assign_line_styles(methods)
    assert len(set(styles.values())) == len(methods)
    assert all(assign_line_styles([method])[method].color == styles[method].color for method in methods[:5])


def test_names_are_escaped_in_csv_and_markdown(report):
    rows = read_csv(report / "tables" / "p1_confusions.csv")
    assert all(row["Unknown class"].startswith(f"'{UNSAFE_TEXT}") for row in rows)
    assert f"'{UNSAFE_TEXT}" in read_csv(report / "tables" / "p1_test.csv")[0]
    assert float(read_csv(report / "tables" / "p2_paired.csv")[0]["Difference low"]) < 1
    table = Table("t", "T", "", [Column("c")], [[Cell.from_value("a|b_c\n<i>")]])
    assert format_markdown(table).endswith("| a\\|b\\_c \\<i\\> |\n")


def test_csv_marks_best_cells_and_chosen_row(report):
    rows = read_csv(report / "tables" / "p2_validation_evm.csv")
    best = max(rows, key=lambda row: float(row["Sum"]))
    assert [row for row in rows if row["chosen"]] == [row for row in rows if "Sum" in row["best"]] == [best]


def test_large_latex_table_is_split_without_losing_cells():
    rows = [[Cell.from_value(f"r{row}c{column}x") for column in range(30)] for row in range(100)]
    latex = format_latex(Table("t", "T", "", [Column(str(column)) for column in range(30)], rows))
    assert all(latex.count(cell.text) == 1 for row in rows for cell in row[1:])
    assert latex.count(r"\label") == 1 < latex.count(r"\begin{table}")


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
def test_latex_compiles_with_escaped_names(report, tmp_path):
    command = [
        "pdflatex",
        "-halt-on-error",
        "-interaction=nonstopmode",
        f"-output-directory={tmp_path}",
        "all.tex",
    ]
    compiled = subprocess.run(
        command, cwd=report / "tables", capture_output=True, text=True, errors="replace"
    )
    assert compiled.returncode == 0, compiled.stdout[-2000:]
    assert "Overfull" not in compiled.stdout
    assert "too large" not in compiled.stdout
    text = subprocess.check_output(["pdftotext", tmp_path / "all.pdf", "-"], text=True)
    assert "5% R&D </script><img src=x>" in text
    assert "[x] *y* \\input{z}" in text


@pytest.mark.parametrize("name", ["tables/data.tex", "jobs.csv", "report.html", "report.json"])
def test_report_does_not_overwrite_other_files(tmp_path, name):
    write_job(tmp_path / "job")
    (file := tmp_path / "paper" / name).parent.mkdir(parents=True)
    file.write_text("user content")
    with pytest.raises(InputError, match=f"contains {name}, which no report wrote"):
        write_report([tmp_path / "job"], tmp_path / "paper")
    assert [path.read_text() for path in (tmp_path / "paper").rglob("*") if path.is_file()] == [
        "user content"
    ]


def test_truncated_file_names_stay_distinct():
    prefix = "protocol.synthetic_unknowns=[noise,fooling,adversarial] synthetic.unknowns.epsilon="
    slugs = {create_slug(f"{prefix}{epsilon}") for epsilon in (2, 8)}
    assert len(slugs) == 2 and max(map(len, slugs)) <= MAX_SLUG_LENGTH


def test_greek_symbols_in_labels_become_math_commands():
    assert escape_text("BCR (λ ≥ 1, β=2) δέκα") == r"BCR ($\lambda$ $\geq$ 1, $\beta$=2) δέκα"
