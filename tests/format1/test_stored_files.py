"""Job directories, the store, checkpoints and exports of format 1 open without loss."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from format1.cases import ARCHIVE, INTERRUPTED_JOBS, JOBS, get_queries, run_job
from harness import read_history, read_result, read_scores

import osr_bench
from osr_bench.cli.main import main

# float32 kernels differ between processors and torch releases.
TOLERANCE = {"rel": 2e-3, "abs": 2e-4}


@pytest.fixture
def golden(workspace):
    """Unpack the archive into the working directory, and return the values that its release computed."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(workspace.root, filter="data")
    return json.loads(Path("golden.json").read_text())


def list_entries():
    """Checksum entries are keyed by file status, which unpacking changes."""
    return {path.parent for path in Path("store").glob("*/*/manifest.json") if "checksums" not in path.parts}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def assert_golden_predictions(directory, name, golden, **options):
    classifier = osr_bench.load(directory, trust="format1", accept=0.75, device="cpu", **options)
    expected = golden["predictions"][name]
    threshold = pytest.approx(expected["threshold"], **TOLERANCE)
    assert classifier.calibration.threshold == threshold
    decisions = classifier.predict(get_queries(name))
    for decision, (query, class_name, closest, score) in zip(decisions, expected["answers"], strict=True):
        assert (decision.input, decision.closest) == (query, closest)
        assert decision.score == pytest.approx(score, **TOLERANCE)
        assert decision.name == class_name or score == threshold


@pytest.mark.parametrize("name", JOBS)
def test_export_gives_golden_predictions_without_the_store(golden, name):
    shutil.rmtree("store")
    assert_golden_predictions(f"exports/{name}", name, golden)


@pytest.mark.parametrize("name", JOBS)
def test_job_gives_golden_predictions_and_exports(golden, name):
    assert_golden_predictions(f"jobs/{name}", name, golden, cache_dir="store")
    main(["export", f"jobs/{name}", "new", "--trust", "format1", "--cache-dir", "store", "--device", "cpu"])
    assert_golden_predictions("new", name, golden)


def test_job_refits_its_scorer_after_features_and_scores_are_cleared(golden):
    main(["cache", "clear", "features", "scores", "--dir", "store"])
    assert_golden_predictions("jobs/evm", "evm", golden, cache_dir="store")


def test_same_commands_hit_every_store_key(golden):
    entries = list_entries()
    for name, overrides in JOBS.items():
        if name == "ood":  # Its key contains the installed release of pytorch-ood.
            continue
        stored, repeated = Path("jobs", name), run_job(overrides, f"repeated/{name}")
        assert list_entries() == entries, name
        assert read_scores(repeated)["test_score"] == read_scores(stored)["test_score"], name
        for key in ("settings", "data_fingerprint", "network"):
            assert read_result(repeated)[key] == read_result(stored)[key], name


def test_same_command_leaves_a_finished_job_unchanged(golden):
    stored = Path("jobs/evm/result.json").read_bytes()
    assert (run_job(JOBS["evm"], "jobs/evm") / "result.json").read_bytes() == stored


@pytest.mark.parametrize("name", INTERRUPTED_JOBS)
def test_partial_checkpoint_resumes_to_the_golden_result(golden, capsys, name):
    job, expected = run_job(INTERRUPTED_JOBS[name], f"interrupted/{name}"), golden["resumed"][name]
    assert capsys.readouterr().err.count(", epoch ") == 2
    losses = [[row["train/loss"] for row in rows] for rows in (read_history(job), expected["history"])]
    assert losses[0] == pytest.approx(losses[1], **TOLERANCE)
    assert read_scores(job)["test_score"] == pytest.approx(expected["scores"], **TOLERANCE)


def test_stored_checkpoint_restores_lost_weights_without_training(golden, capsys):
    """A longer run finds a shorter run's checkpoint by the same search of migrated manifests."""
    stored = Path("jobs/proser")
    key = read_result(stored)["network"]["key"]
    Path("store/networks", key, "weights.safetensors").unlink()
    shutil.rmtree("store/features")
    shutil.rmtree("store/scores")
    repeated = run_job(JOBS["proser"], "repeated")
    assert ", epoch " not in capsys.readouterr().err
    assert read_result(repeated)["network"]["key"] == key
    assert read_scores(repeated)["test_score"] == pytest.approx(
        read_scores(stored)["test_score"], **TOLERANCE
    )


def test_report_lists_every_job_with_its_golden_metrics(golden):
    main(["report", "jobs", "--out", "new"])
    rows, expected_rows = read_rows(Path("new/jobs.csv")), read_rows(Path("report/jobs.csv"))
    assert len(expected_rows) == len(JOBS)
    for row, expected in zip(rows, expected_rows, strict=True):
        assert row.items() >= expected.items()
