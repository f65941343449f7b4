"""`osr-bench report`: tables, figures and a web page from job directories."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="osr-bench report",
        description="Choose each method's settings on validation data, and write its test results as "
        "tables (Markdown, CSV, LaTeX), figures (PDF, PNG) and one web page.",
    )
    parser.add_argument(
        "directories",
        nargs="+",
        type=Path,
        metavar="directory",
        help="the directory of a job or a sweep, or one that contains some",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="output directory (default: report/ in the first directory)"
    )
    parser.add_argument(
        "--nearest",
        action="store_true",
        help="read CCR@FPR at the point whose FPR is nearest the target, as the thesis does, instead of "
        "taking the highest CCR within the target",
    )
    parser.add_argument(
        "--full",
        action="store_true",
        help="add slow items: t-SNE of every network with all stored samples, figures for every class split, "
        "the chapter of each data set and split of a benchmark with more than five, and statistics for every "
        "method",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="a YAML file with any of the keys methods (selection and order), labels, columns (1 or 2), "
        "titles, fpr_axis (log or linear) and decimals",
    )
    arguments = parser.parse_intermixed_args(argv)

    from osr_bench.report.config import load_config

    config = load_config(arguments.config)  # Before the slow imports.

    from osr_bench.report.build import write_report

    output_directory = arguments.out or arguments.directories[0] / "report"
    print(write_report(arguments.directories, output_directory, arguments.nearest, arguments.full, config))
