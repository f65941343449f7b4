import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import osr_bench
from osr_bench.cli.main import main


def run_predict(job, *arguments):
    main(["predict", str(job), "--trust", "harness", *map(str, arguments)])


def read_rows(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


def test_class_named_unknown_differs_from_the_decision_unknown(job, photos, tmp_path, capsys):
    for accept, expected in [(1, "unknown (known class)"), (0, "unknown")]:
        run_predict(job, photos.images / "unknown", "--accept", accept)
        out, err = capsys.readouterr()
        assert expected in {line.split("\t")[1] for line in out.splitlines()}
        assert "95% interval" in err
        run_predict(job, photos.images / "unknown", "--accept", accept, "--out", tmp_path / "decisions.csv")
        pairs = {(row["decision"], row["class"]) for row in read_rows(tmp_path / "decisions.csv")}
        assert (("known", "unknown") if accept else ("unknown", "")) in pairs


def test_unreadable_images_are_reported_and_the_others_are_classified(job, photos, tmp_path, capsys):
    directory = shutil.copytree(photos.images, tmp_path / "new")
    (directory / "other" / "truncated.JPG").write_bytes(next(directory.glob("other/*")).read_bytes()[:200])
    (directory / os.fsdecode(b"a\xff.png")).write_text("no image")
    (directory / "._hidden.jpg").write_text("")
    with pytest.raises(SystemExit, match="3 image"):
        run_predict(job, directory, tmp_path / "absent.jpg", "--out", tmp_path / "decisions.csv")
    err, rows = capsys.readouterr().err, read_rows(tmp_path / "decisions.csv")
    assert all(name in err for name in ("truncated.JPG", "udcff.png", "absent.jpg"))
    expected = osr_bench.load(job, trust="harness").predict(photos.images)
    assert [float(row["score"]) for row in rows if not row["error"]] == [
        decision.score for decision in expected
    ]
    assert {row["closest_class"] for row in rows} == {"'=cat", "café, noir", "unknown", ""}
    with pytest.raises(SystemExit, match="1 image"):
        run_predict(job, tmp_path / "absent.jpg")


def test_out_overwrites_only_a_decisions_file(job, photos, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(SystemExit, match="is not a decisions file"):
        run_predict(job, photos.images, "--out", tmp_path / "labels.csv")
    with pytest.raises(SystemExit, match="contains no file"):
        run_predict(job, job, "--out", tmp_path / "decisions.csv")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"labels.csv": "path,label\n"}


def test_test_data_never_sets_the_threshold(photos):
    job = photos.run(roles=["protocol.unknown=[other,unseen]"])
    with pytest.raises(SystemExit, match="--accept"):
        run_predict(job, photos.images, "--fpr", 0.1)
    with np.load(job / "scores.npz") as file:
        sorted_scores = np.sort(file["val_score"])
    assert (
        osr_bench.load(job, trust="harness").calibration.threshold == sorted_scores[len(sorted_scores) // 20]
    )


def test_directory_without_a_finished_job_reports_the_cause(job, tmp_path):
    started = shutil.copytree(job, tmp_path / "started", ignore=shutil.ignore_patterns("result.json"))
    causes = {job.parent: "several jobs", started: "did not finish", "absent": "not a directory"}
    for directory, cause in causes.items():
        with pytest.raises(SystemExit, match=cause):
            run_predict(directory, "a.jpg")


def test_help_and_the_package_import_no_torch():
    code = "import sys, osr_bench.cli.predict, osr_bench.cli.export; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
