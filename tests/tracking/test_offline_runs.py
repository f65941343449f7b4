import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import wandb
import yaml
from harness import read_history, read_result, read_scores
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

from osr_bench.config.sections import Logger
from osr_bench.pipeline import network_stages
from osr_bench.tracking.factory import create_tracker
from osr_bench.tracking.tracker import Tracker

LOGGER = {"name": "wandb", "project": "p", "entity": None, "group": None, "tags": [], "mode": None}
SETTINGS = {"protocol": "3", "approach": "softmax"}


def test_sweep_without_login_writes_complete_offline_run_per_job(workspace, read_runs, server):
    out = workspace.run("-m", "approach=softmax,evm", "evm.tail_size=10", "logger=wandb", "logger.tags=[a]")
    (trained,), (reused,) = read_runs(out / "0"), read_runs(out / "1")
    assert server.requests == []
    assert trained.start.display_name == "digits softmax"
    assert reused.start.display_name == "digits evm tail_size=10 distance_multiplier=0.5 distance=cosine"

    for run, job in [(trained, out / "0"), (reused, out / "1")]:
        job_result = read_result(job)
        assert (run.start.run_group, run.start.tags, run.exit_codes) == (out.name, ["a"], [0])
        assert run.config.items() >= job_result["settings"].items()
        assert [run.config[key] for key in ("partial", "pretrained")] == [False, False]
        assert run.config["data_fingerprint"] == job_result["data_fingerprint"]
        assert run.config["trained_by"] == trained.start.run_id
        assert run.summary["test/ccr_at_fpr/0.1"] == job_result["test"]["ccr_at_fpr"]["0.1"]
        assert run.config["settings"]["trainer_max_epochs"] == job_result["settings"]["trainer.max_epochs"]
        assert run.get_column("val/ccr_sum") == [sum(job_result["val"]["ccr_at_fpr"].values())]
        [file] = [path for path in (run.directory / "files").rglob("*") if path.is_file()]
        assert not run.records["artifact"] and not run.records["environment"]

        assert run.config["_wandb.visualize.oscr/test"]["panel_config"]["fieldSettings"]["y"] == "test"
        assert run.directory / "files" / run.get_column("oscr/test_table.path")[0] == file
        table, rows = (
            json.loads(file.read_text()),
            {name: np.array(a) for name, a in read_scores(job).items()},
        )
        assert table["columns"] == ["log10 FPR", "val", "test", "test_negative"]
        target, score = rows["test_target"], rows["test_score"]
        for log_fpr, _, ccr, _ in table["data"]:
            unknown = np.append(np.sort(score[target == -2])[::-1], -np.inf)
            first_rejected = unknown[int(10**log_fpr * (len(unknown) - 1))]
            correct = (rows["test_label"] == target) & (score > first_rejected)
            assert ccr == pytest.approx(correct[target >= 0].mean())

    epochs = read_history(out / "0")
    assert trained.get_column("epoch") == [1, 2]
    assert trained.get_column("val/ccr_at_fpr/0.1") == [row["val/ccr_at_fpr/0.1"] for row in epochs]
    assert ("val/*", "epoch") in [(each.glob_name, each.step_metric) for each in trained.records["metric"]]
    assert trained.summary["epoch"] == read_result(out / "0")["network"]["best_epoch"]
    assert trained.start.run_id in reused.last.notes and not trained.last.notes
    assert reused.get_column("epoch") == reused.get_column("base/epoch") == []


def test_run_names_contain_swept_settings(workspace, read_runs):
    out = workspace.run("-m", "approach=evm", "base=eos", "evm.tail_size=5,9", "logger=wandb")
    first, second = read_runs(out)
    assert second.start.display_name == "digits evm on eos tail_size=9"
    assert (first.get_column("base/epoch"), second.get_column("base/epoch")) == ([1, 2], [])


def test_callers_own_run_stays_active(workspace, read_runs):
    with wandb.init(
        mode="offline", dir=workspace.root, settings=wandb.Settings(x_disable_meta=True)
    ) as own_run:
        [job_run] = read_runs(workspace.run("logger=wandb", "trainer.max_epochs=1"))
        assert wandb.run is own_run and job_run.start.run_id != own_run.id
        assert not wandb.setup().settings.silent


def test_interrupted_job_resumes_its_run_and_repeated_job_starts_another(workspace, read_runs, monkeypatch):
    command = "logger=wandb", "trainer.max_epochs=4"

    def exit_at_third_epoch(message):
        if "epoch 3/4" in message:  # After the checkpoint, and before the tracker logs the epoch.
            sys.exit(128 + signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        patch.setattr(network_stages.log, "info", exit_at_third_epoch)
        workspace.run(*command)
    [first], [second], [repeat] = map(
        read_runs, [workspace.root / "out1", *(workspace.run(*command) for _ in "12")]
    )
    assert first.start.run_id == second.start.run_id != repeat.start.run_id
    assert (first.exit_codes, second.exit_codes) == ([1], [0])
    assert (first.get_column("epoch"), second.get_column("epoch")) == ([1, 2], [3, 4])
    assert [record.step.num for run in (first, second) for record in run.records["history"]] == [*range(5)]
    assert repeat.config["trained_by"] == first.start.run_id


def test_concurrent_identical_jobs_have_separate_runs(tmp_path):
    def open_job(name):
        return create_tracker(Logger(**LOGGER), SETTINGS, tmp_path / name, name, tmp_path / "runs" / "key")

    with pytest.raises(MemoryError), open_job("a") as first:
        with open_job("b") as second:
            assert first.run_reference != second.run_reference
        raise MemoryError
    with open_job("c") as third:
        assert third.run_reference == first.run_reference


@pytest.mark.parametrize(("mode", "variable"), [("disabled", "online"), (None, "disabled")])
def test_disabled_mode_writes_nothing(tmp_path, monkeypatch, mode, variable):
    monkeypatch.setenv("WANDB_MODE", variable)
    with create_tracker(
        Logger(**LOGGER | {"mode": mode}), SETTINGS, tmp_path, "g", tmp_path / "key"
    ) as tracker:
        assert type(tracker) is Tracker
    assert not (tmp_path / "wandb").exists()


@pytest.mark.parametrize(
    ("owner", "name"), [(wandb, "init"), (wandb.Run, "log"), (wandb, "Table"), (wandb.Run, "finish")]
)
def test_client_error_logs_one_warning_and_keeps_results(workspace, monkeypatch, capsys, owner, name):
    def raise_error(*_, **__):
        raise RuntimeError("mock\nerror")

    monkeypatch.setattr(owner, name, raise_error)
    out = workspace.run("-m", "seed=0,1", "logger=wandb", "trainer.max_epochs=1")
    assert [read_result(out / job)["settings"]["seed"] for job in "01"] == [0, 1]
    assert "".join(capsys.readouterr()).count("W&B failed (mock error)") == 1
    workspace.run("logger=wandb", "trainer.max_epochs=1")
    assert "W&B failed (mock error)" in capsys.readouterr().err  # The next command warns again.


def test_example_sweep_runs_in_agent_environment(workspace, read_runs, monkeypatch):
    sweep = yaml.safe_load((Path(__file__).parents[2] / "examples" / "wandb_sweep.yaml").read_text())
    trial = {
        key: {"value": space.get("value", space.get("min")) or space["values"][0]}
        for key, space in sweep["parameters"].items()
    }
    save_config_file_from_dict("wandb/sweep-abc/config-trial1.yaml", trial)
    agent = {"SWEEP_ID": "abc", "RUN_ID": "trial1", "SWEEP_PARAM_PATH": "wandb/sweep-abc/config-trial1.yaml"}
    for name, value in (agent | {"PROJECT": "theirs"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert sweep["command"][1:4] == ["${interpreter}", "-m", "osr_bench"]
    arguments = [*sweep["command"][4:-1], *create_sweep_command_args({"args": trial})["args_no_hyphens"]]

    out = workspace.run(*arguments, "logger=wandb")
    [run] = read_runs(out)
    assert (run.start.run_id, run.start.sweep_id, run.start.project) == ("trial1", "abc", "theirs")
    for key, chosen in trial.items():
        assert run.config[key] == read_result(out)["settings"][key] == chosen["value"]
    assert run.get_column(sweep["metric"]["name"]) == [sum(read_result(out)["val"]["ccr_at_fpr"].values())]

    out = workspace.run(*arguments, "logger=wandb", "-m", "seed=0,1")
    assert read_result(out / "1") and read_runs(out) == []
