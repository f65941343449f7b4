"""Hydra's flags, and `run_jobs` beside the caller's own threads, Hydra application and logging."""

import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from cluster.processes import Command
from harness import SMALL, TESTS
from hydra import compose, initialize_config_dir, version
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime

from osr_bench import run_jobs
from osr_bench.cli.main import main
from osr_bench.training.methods.softmax import Softmax


@pytest.fixture
def run_small_jobs(workspace):
    def run_overrides(*overrides, **options):
        arguments = [*SMALL, f"cache_dir={workspace.store}", "trainer.max_epochs=1", *overrides]
        return run_jobs(arguments, config_directory=TESTS / "conf", **options)

    return run_overrides


def get_global_state():
    return {
        "hydra": (HydraConfig.instance().cfg, JobRuntime().get("name"), version.getbase()),
        "logging": (list(logging.root.handlers), logging.root.level),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "directory": Path.cwd(),
    }


@pytest.mark.parametrize("seeds", ["0", "0,1"])
def test_run_jobs_keeps_callers_hydra_application(workspace, run_small_jobs, seeds):
    (workspace.root / "own.yaml").write_text("value: 1")
    with initialize_config_dir(str(workspace.root), job_name="caller", version_base="1.2"):
        expected = get_global_state()
        assert set(run_small_jobs(f"seed={seeds}")["seed"]) == set(map(int, seeds.split(",")))
        assert get_global_state() == expected
        assert compose("own").value == 1


def test_concurrent_run_jobs_calls_return_their_own_results(workspace, run_small_jobs):
    def run_seed(seed):
        return run_small_jobs(f"seed={seed}", output_directory=f"seed{seed}")

    with ThreadPoolExecutor(2) as pool:
        for seed, frame in enumerate(pool.map(run_seed, range(2))):
            assert set(frame["seed"]) == {seed}
            assert set(frame["directory"]) == {str(workspace.root / f"seed{seed}")}


def test_interrupted_run_jobs_can_be_repeated(run_small_jobs, monkeypatch, request):
    # A shell's background job ignores SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, previous_handler))
    run_sweep = partial(run_small_jobs, "seed=0,1", output_directory="sweep")
    JobRuntime().set("name", "caller")
    expected = get_global_state()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Softmax, "loss", lambda *_: signal.raise_signal(signal.SIGINT))
        run_sweep()
    assert get_global_state() == expected
    assert set(run_sweep()["seed"]) == {0, 1}


def test_flags_are_accepted_between_overrides(workspace, capsys):
    main(["seed=7", "--cfg", "job", "base=eos", "--resolve", "evm.tail_size=9"])
    assert {"seed: 7", "  tail_size: 9"} <= set(capsys.readouterr().out.splitlines())
    assert "HYDRA_FULL_ERROR" not in os.environ


def test_info_flag_accepts_following_override(workspace):
    command = Command(workspace, "--info", "seed=7")
    assert command.wait_for_exit() == 0
    assert command.output.splitlines().count("seed: 7") == 1


@pytest.mark.parametrize("flags", [["--run", "-m"], ["--resolve"]])
def test_inconsistent_flags_are_rejected(workspace, flags):
    with pytest.raises(SystemExit, match="2"):
        main(flags)
    assert list(workspace.root.iterdir()) == []
