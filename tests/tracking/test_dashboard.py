import json

import pytest

from osr_bench.cli.main import main
from osr_bench.tracking import dashboard


def test_every_panel_uses_logged_keys(workspace, server, read_runs, api_key, capsys):
    options = "logger=wandb", "logger.mode=offline", "trainer.max_epochs=1", "proser.epochs=1"
    runs = read_runs(workspace.run("-m", "approach=openmax,evm,proser", *options))
    runs += read_runs(workspace.run("optimizer=sgd", *options))
    available_keys = {f"config:{key}.value" for run in runs for key in run.config}
    available_keys |= {f"summary:{key}" for run in runs for key in [*run.summary, *run.history[-1]]}

    main(["dashboard", "--project", "mine", "--settings", "model.feature_dim"])
    assert f"{server.url}/team/mine?nw=abc" in capsys.readouterr().out
    [view] = (request["variables"] for request in server.find_requests("upsertView"))
    assert (view["entityName"], view["projectName"]) == ("team", "mine")
    panels = {}
    for section in json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]:
        for panel in section["panels"]:
            panels.setdefault(panel["viewType"], []).append(panel["config"])

    axes = {config[axis] for config in panels["Scatter Plot"] for axis in ("xAxis", "yAxis")}
    axes |= {
        column["accessor"] for config in panels["Parallel Coordinates Plot"] for column in config["columns"]
    }
    assert {"config:evm.tail_size.value", "config:model.feature_dim.value"} <= axes <= available_keys
    for config in panels["Run History Line Plot"]:
        assert {config["xAxis"], *config["metrics"]} <= runs[-1].history[0].keys()
    for section, config in zip(["val", "test", "test_negative"], panels["Vega2"], strict=True):
        expected = runs[0].config[f"_wandb.visualize.oscr/{section}"]["panel_config"]
        assert config["fieldSettings"].items() <= expected["fieldSettings"].items()
        assert config["panelDefId"] == expected["panelDefId"]
        assert f"oscr/{section}_table" in json.dumps(config) and runs[0].get_column(
            f"oscr/{section}_table.path"
        )


def test_missing_login_is_reported_without_requests(server):
    with pytest.raises(SystemExit, match="Run `wandb login` first"):
        main(["dashboard"])
    assert server.requests == []


def test_server_error_is_printed_as_one_line(server, api_key, monkeypatch):
    monkeypatch.setattr(dashboard, "TIMEOUT", 1)
    server.failing_text = "graphql"
    with pytest.raises(SystemExit, match=r"^Error: W&B did not save the dashboard: .+$"):
        main(["dashboard"])
