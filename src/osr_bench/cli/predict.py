"""`osr-bench predict`: a class name or "unknown" for each image, text or feature vector."""

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from osr_bench.cli.export import add_job_arguments, load_classifier
from osr_bench.errors import InputError
from osr_bench.utils.atomic_io import open_atomic_file
from osr_bench.utils.text import collapse_whitespace, escape_csv_formula

if TYPE_CHECKING:
    from osr_bench.deploy.classifier import Decision

COLUMNS = ("input", "decision", "class", "closest_class", "score", "error")


def main(argv: list[str]) -> None:
    options = _create_parser().parse_intermixed_args(argv)

    from osr_bench.deploy.inputs import parse_text_argument

    counts: Counter[str] = Counter()
    with _open_csv_writer(options.out) if options.out else nullcontext(_print_row) as write_row:
        classifier = load_classifier(options)
        print(classifier, file=sys.stderr)
        inputs = map(parse_text_argument, options.inputs) if classifier.description.texts else options.inputs
        for decision in classifier.stream(inputs):
            if decision.error:
                _print_line(f"Cannot read {_escape_text(decision.error)}.", sys.stderr)
            write_row(decision)
            counts[_get_decision_name(decision)] += 1
    location = f" In {options.out}" if options.out else ""
    print(f"{counts['known']:,} known, {counts['unknown']:,} unknown.{location}", file=sys.stderr)
    if unreadable_count := counts["unreadable"]:
        raise InputError(
            f"{unreadable_count:,} image(s), listed above, could not be read and have no decision."
        )


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="osr-bench predict",
        description='Give each input a class name or "unknown", and a score, at a threshold that is set on '
        "the job's validation data.",
    )
    add_job_arguments(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="image files or directories; for a text job, texts or files of them; for features, an .npz",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE.csv", help="write the decisions instead of printing"
    )
    return parser


def _get_decision_name(decision: "Decision") -> str:
    return "unreadable" if decision.error else "unknown" if decision.name is None else "known"


def _print_line(line: str, stream: TextIO) -> None:
    """Overwrite the progress bar, which then redraws itself."""
    if stream.isatty() and sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr, flush=True)
    print(line, file=stream)


def _escape_text(text: str) -> str:
    """A file name may contain line breaks and invalid UTF-8."""
    line = text if text.isprintable() else collapse_whitespace(text)
    return line.encode(errors="backslashreplace").decode()


def _print_row(decision: "Decision") -> None:
    name = _escape_text(decision.name or _get_decision_name(decision))
    if decision.name and name.strip().casefold().startswith(("unknown", "unreadable")):
        name += " (known class)"
    _print_line(f"{_escape_text(decision.input)}\t{name}\t{decision.score:.6g}", sys.stdout)


@contextmanager
def _open_csv_writer(file: Path) -> Iterator[Callable[["Decision"], None]]:
    """Write `file` atomically. Only an earlier decisions file may be overwritten."""
    if file.exists() and not (file.is_file() and _is_decisions_file(file)):
        raise InputError(f"{file} exists, and is not a decisions file. Pass another path to --out.")

    def write_row(decision: "Decision") -> None:
        score = None if decision.error else decision.score
        row = decision.input, _get_decision_name(decision), decision.name, decision.closest
        writer.writerow(map(escape_csv_formula, [*row, score, decision.error]))

    file.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic_file(file, "w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(COLUMNS)
        yield write_row


def _is_decisions_file(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.readline(200) in ("", ",".join(COLUMNS) + "\n")
