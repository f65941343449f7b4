import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.report_files import build_items, build_notes, get_values
from report.synthetic_jobs import create_settings, get_evm_settings, write_job

from osr_bench.errors import InputError
from osr_bench.metrics import oscr_curve
from osr_bench.report.jobs import VAL, compute_nearest_ccr, load_jobs
from osr_bench.storage.job_directory import (
    ERROR_FILE,
    PLAN_FILE,
    RESULT_FILE,
    SCORES_FILE,
)
from osr_bench.storage.json_files import read_json, write_json


def test_excluded_jobs_are_listed_with_their_state(tmp_path):
    plan = [
        {"folder": str(number), "settings": create_settings("evm", get_evm_settings(number))}
        for number in range(6)
    ]
    write_json(tmp_path / PLAN_FILE, {"jobs": plan})
    for number in range(5):
        write_job(tmp_path / str(number), "evm", get_evm_settings(number))
    for number in (1, 2, 4):
        (tmp_path / str(number) / RESULT_FILE).unlink()
    (tmp_path / "1" / ERROR_FILE).write_text("Out of memory.\nTraceback")
    (tmp_path / "3" / RESULT_FILE).write_text('{"format": 1, "val"')
    write_job(tmp_path / "again", "evm", get_evm_settings(4))
    write_job(tmp_path / "twice", "evm", get_evm_settings(0.0), quality=3)

    table = build_items(tmp_path)["left_out"]
    assert dict(zip(get_values(table, "Job"), get_values(table, "State"), strict=True)) == {
        "1": "failed",
        "2": "unfinished",
        "3": "unreadable",
        "4": "finished elsewhere",
        "5": "not started",
        "twice": "repeated",
    }
    assert "evm.tail_size=5" in get_values(table, "Settings")[4]
    assert get_values(table, "Cause")[-1] == "Repeats 0, with different metrics."
    assert "2 jobs counted" in build_notes(tmp_path)
    assert "Failed: 1. Out of memory." in build_notes(tmp_path)


def test_repeated_or_linked_directory_is_read_once(tmp_path):
    job = write_job(tmp_path / "sweep" / "0")
    (tmp_path / "sweep" / "loop").symlink_to(tmp_path / "sweep")
    (tmp_path / "sweep" / "linked").symlink_to(write_job(tmp_path / "elsewhere", "eos"))
    jobs, excluded = load_jobs([job, tmp_path / "sweep", job])
    assert ([job.name for job in jobs], excluded) == (["0", "linked"], [])


def test_missing_finished_job_error_names_the_cause(tmp_path):
    with pytest.raises(InputError, match="absent is not a directory"):
        load_jobs([tmp_path / "absent"])
    with pytest.raises(InputError, match="no finished job"):
        load_jobs([tmp_path])
    (tmp_path / ERROR_FILE).write_text("The disk is full.")
    with pytest.raises(InputError, match="The disk is full"):
        load_jobs([tmp_path])


def test_only_chosen_jobs_scores_are_read(tmp_path):
    (write_job(tmp_path / "poor", "evm", get_evm_settings(10), quality=0.5) / SCORES_FILE).unlink()
    scores = write_job(tmp_path / "good", "evm", get_evm_settings(75), quality=3) / SCORES_FILE
    assert get_values(build_items(tmp_path)["p2_choices"], "Jobs") == ["good"]
    scores.write_bytes(scores.read_bytes()[:500])
    with pytest.raises(InputError, match=r"good.scores\.npz"):
        build_items(tmp_path)


def test_scores_of_different_samples_raise_input_error(tmp_path):
    write_job(tmp_path / "jobs" / "0")
    write_job(tmp_path / "jobs" / "1", "eos")
    other = write_job(tmp_path / "other", sizes={"val": (10, 10, 0), "test": (10, 10, 10)})
    shutil.copy(other / SCORES_FILE, tmp_path / "jobs" / "1")
    with pytest.raises(InputError, match="different test samples"):
        build_items(tmp_path / "jobs")


def test_missing_fprs_are_computed_from_scores(tmp_path):
    path = write_job(tmp_path / "0") / RESULT_FILE
    result = read_json(path)
    write_json(path, result | {"val": result["val"] | {"ccr_at_fpr": {"0.5": 0.9}}})
    (job,), _ = load_jobs([tmp_path])
    assert job.get_metrics(VAL)["ccr_sum"] == pytest.approx(sum(result["val"]["ccr_at_fpr"].values()))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([-np.inf, 0, 1, 2, 3, 4, np.inf]), st.integers(-1, 1)), max_size=30)
)
def test_nearest_ccr_equals_exhaustive_search(samples):
    score, target = (np.array(each) for each in zip(*samples, (2.0, -1), (1.0, 0), strict=True))
    rows = {"label": np.zeros_like(target), "score": score, "target": target}
    curve = oscr_curve(**rows)
    points = list(zip(curve.fpr[1:].tolist(), curve.ccr[1:].tolist(), strict=True))
    fprs = [0.001, 0.1, 0.25, 0.5, 0.7, 1.0]
    expected = [
        min(points, key=lambda point: abs(point[0] - fpr))[1] if points[0][0] <= fpr else np.nan
        for fpr in fprs
    ]
    np.testing.assert_array_equal(compute_nearest_ccr(rows, fprs), expected)
