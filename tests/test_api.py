"""`run_jobs` and `load_results`, as a notebook calls them."""

import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import hydra
import nbclient
import nbformat
import pandas as pd
import pytest
import torch
from harness import SMALL, TESTS, read_result
from PIL import Image

import osr_bench
from osr_bench.errors import InputError
from osr_bench.training import Softmax


@pytest.fixture
def run_jobs(workspace):
    def run_small_jobs(*overrides, **options):
        arguments = [*SMALL, f"cache_dir={workspace.store}", *overrides]
        return osr_bench.run_jobs(arguments, config_directory=TESTS / "conf", **options)

    return run_small_jobs


def test_sweep_returns_the_rows_that_load_results_reads(run_jobs, workspace):
    frame = run_jobs("approach=softmax,evm", "evm.tail_size=10", output_directory="a sweep, [é]")
    pd.testing.assert_frame_equal(frame, osr_bench.load_results("a sweep, [é]"))
    sections = ["val", "test", "test_negative"]
    assert frame[["approach", "section"]].to_numpy().tolist() == [
        [a, s] for a in ("softmax", "evm") for s in sections
    ]
    for row in frame.to_dict("records"):
        stored = read_result(Path(row["directory"]))
        assert row["auroc"] == stored[row["section"]]["auroc"]
        assert row["ccr_at_fpr/0.1"] == stored[row["section"]]["ccr_at_fpr"]["0.1"]
        assert {key: row[key] for key in stored["settings"]} == stored["settings"]
    assert frame["evm.tail_size"].isna().tolist() == [True] * 3 + [False] * 3
    assert len(workspace.list_entries("networks")) == 1


def test_each_call_returns_its_own_jobs_and_restores_global_state(run_jobs):
    def get_global_state():
        root = logging.getLogger()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        random_state = torch.get_rng_state().tolist()
        return [*sys.argv], [*root.handlers], root.level, handlers, random_state, Image.MAX_IMAGE_PIXELS

    with hydra.initialize_config_dir(str(TESTS / "conf"), version_base="1.3"):
        before = get_global_state()
        frames = [run_jobs(f"seed={seed}") for seed in (0, 1)]
        assert get_global_state() == before
        assert hydra.compose("model/tiny").model.name == "tiny"
    assert [set(frame["seed"]) for frame in frames] == [{0}, {1}]
    assert len(osr_bench.load_results("multirun")) == 6


def test_call_from_another_thread(run_jobs):
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(run_jobs).result()["approach"]) == {"softmax"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evm.tail_size=0", r"evm\.tail_size=0"),
        ("aproach=evm", "Did you mean"),
        ("protocol=3", "IMAGENET_ROOT"),
        ("seed=[", "seed"),
    ],
)
def test_invalid_input_raises_instead_of_exiting(run_jobs, override, message):
    with pytest.raises(InputError, match=message):
        run_jobs(override)


def test_error_in_a_loss_keeps_its_type(run_jobs, monkeypatch):
    monkeypatch.setattr(Softmax, "loss", lambda self, batch: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_jobs()


def test_interrupt_raises_and_the_next_call_succeeds(run_jobs, monkeypatch, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Softmax, "on_validation_start", lambda self: os.kill(os.getpid(), signal.SIGINT))
        run_jobs()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(run_jobs()) == 3


def test_load_results_names_a_directory_without_jobs(tmp_path):
    with pytest.raises(InputError, match="no finished job"):
        osr_bench.load_results(tmp_path)
    with pytest.raises(InputError, match="absent is not a directory"):
        osr_bench.load_results(tmp_path / "absent")


def test_version_is_the_installed_one():
    assert osr_bench.__version__ == version("osr-bench")


def test_example_notebook_runs_and_plots(workspace, monkeypatch):
    monkeypatch.setenv("OSR_BENCH_CACHE", str(workspace.store))
    notebook = nbformat.read(TESTS.parent / "examples" / "sweep_to_plot.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
