"""`osr-bench export`: one directory that predicts without the data or the store."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from osr_bench.deploy.classifier import Classifier


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a finished job's directory, or an export")
    rate = parser.add_mutually_exclusive_group()
    rate.add_argument(
        "--fpr",
        type=float,
        help="the expected fraction of negatives to accept at most (default: an export's rate, or 0.01)",
    )
    rate.add_argument(
        "--accept",
        type=float,
        help="the fraction of knowns to accept at least (without enough negatives: 0.95)",
    )
    parser.add_argument(
        "--confidence",
        type=float,
        help="the probability with which --fpr or --accept must hold, such as 0.95",
    )
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="let JOB name code from this package, such as your own scorer; may be repeated",
    )
    parser.add_argument(
        "--negatives",
        action="append",
        type=Path,
        metavar="PATH",
        help="a file or directory of classes unseen by the job, to calibrate on; may be repeated",
    )
    parser.add_argument("--cache-dir", metavar="DIR", help="the job's store, if it has moved")
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
    )


def load_classifier(options: argparse.Namespace, *, needs_onnx: bool = False) -> "Classifier":
    """Load and calibrate the job that the options of `add_job_arguments` describe."""
    from osr_bench.deploy.classifier import Classifier, load_artifact
    from osr_bench.deploy.onnx_export.files import check_onnx_support

    artifact, device = load_artifact(
        options.job,
        trust=options.trust,
        cache_dir=options.cache_dir,
        device=options.device,
        check_description=check_onnx_support if needs_onnx else None,
    )
    calibration = {name: getattr(options, name) for name in ("fpr", "accept", "confidence", "negatives")}
    return Classifier(artifact, device, **calibration)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="osr-bench export",
        description="Write a job's classifier as one directory of safetensors and JSON, which `predict` and "
        "osr_bench.load use without the data, the store or the internet. It stores --fpr, --accept and "
        "--confidence as its default operating point.",
    )
    add_job_arguments(parser)
    parser.add_argument("directory", type=Path, metavar="DIR", help="a new or empty directory")
    parser.add_argument(
        "--onnx", action="store_true", help="add model.onnx: the network, scorer and threshold as one graph"
    )
    options = parser.parse_intermixed_args(argv)

    from osr_bench.deploy.artifact import check_directory_empty

    check_directory_empty(options.directory)
    classifier = load_classifier(options, needs_onnx=options.onnx)
    classifier.export(options.directory, onnx=options.onnx)
    print(f"{classifier}\nExported to {options.directory}")
