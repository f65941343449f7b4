import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import read_result

from osr_bench.tracking import wandb_client

SWEEP = "-m", "approach=evm", "evm.tail_size=5,6,7", "logger=wandb", "trainer.max_epochs=1"


def list_uploaded_epochs(server, column):
    files = [request["files"] for request in server.find_requests("wandb-history.jsonl")]
    rows = [json.loads(line) for each in files for line in each["wandb-history.jsonl"]["content"]]
    return [row[column] for row in rows if column in row]


def test_netrc_login_enables_online_mode(workspace, server, read_runs):
    host = server.url.removeprefix("http://")
    (workspace.root / ".netrc").write_text(f"machine {host}\n login user\n password {'0' * 40}\n")
    out = workspace.run(*SWEEP)
    assert read_runs(out) == [] and list_uploaded_epochs(server, "base/epoch") == [1]
    assert [request["exitcode"] for request in server.find_requests('"exitcode"')] == [0, 0, 0]
    assert read_result(out / "2")["network"]["trained_by"]["wandb_run"].startswith(
        f"{server.url}/team/osr_bench/"
    )
    uploads = {path.rpartition(".")[2] for path, _ in server.requests if path.startswith("/upload")}
    assert uploads == {"json", "yaml"}


@pytest.mark.parametrize(("override", "variable"), [("offline", "online"), ("null", "offline")])
def test_offline_mode_sends_no_request(
    workspace, server, read_runs, api_key, monkeypatch, override, variable
):
    monkeypatch.setenv("WANDB_MODE", variable)
    out = workspace.run("logger=wandb", f"logger.mode={override}", "trainer.max_epochs=1")
    assert len(read_runs(out)) == 1 and server.requests == []


@pytest.mark.parametrize(("failing_text", "offline_count"), [("upsertBucket", 3), ("file_stream", 2)])
def test_sweep_waits_for_failing_server_once(
    workspace, server, read_runs, api_key, monkeypatch, capsys, failing_text, offline_count
):
    monkeypatch.setattr(wandb_client, "TIMEOUT", 2)
    server.failing_text = failing_text
    out = workspace.run(*SWEEP)
    assert [run.exit_codes for run in read_runs(out)] == [[0]] * offline_count
    assert (
        len({request["variables"]["name"] for request in server.find_requests("upsertBucket")} - {None}) == 1
    )
    assert "".join(capsys.readouterr()).count("W&B failed") == 1


def test_moved_directory_can_be_synced(workspace, server, monkeypatch):
    moved = workspace.run("logger=wandb").rename(workspace.root / "moved")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.delenv("WANDB_SERVICE")
    command = [sys.executable, "-m", "wandb", "sync", *moved.glob("wandb/offline-run-*")]
    subprocess.run(command, check=True, timeout=120)
    assert list_uploaded_epochs(server, "epoch") == [1, 2]
    assert any(path.endswith(".table.json") for path, _ in server.requests)


def test_online_attempt_does_not_resume_offline_run(workspace, server, read_runs, api_key, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(wandb_client, "is_logged_in", lambda _: False)
        patch.setattr("osr_bench.pipeline.score_stage.ScoreStage._score_points", lambda *_: sys.exit(1))
        workspace.run("logger=wandb")
    [offline] = read_runs(workspace.root / "out1")
    workspace.run("logger=wandb")
    assert offline.start.run_id not in {
        request["variables"]["name"] for request in server.find_requests("upsertBucket")
    }
    assert list_uploaded_epochs(server, "epoch") == [1, 2]


def test_login_is_detected_without_private_client_module(workspace, server, monkeypatch):
    settings = SimpleNamespace(api_key=None, identity_token_file=None, base_url=server.url)
    monkeypatch.setitem(sys.modules, "wandb.sdk.lib.wbauth", None)
    monkeypatch.setenv("NETRC", str(workspace.root / "netrc"))
    assert not wandb_client.is_logged_in(settings)
    (workspace.root / "netrc").write_text(
        f"machine {server.url.removeprefix('http://')} login user password key"
    )
    assert wandb_client.is_logged_in(settings)
