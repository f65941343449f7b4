"""The examples in docs/extending.md, unchanged."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from harness import read_result, read_scores

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
COMMANDS = re.findall(r"python -m osr_bench --config-dir (\S+) (.*)", PAGE)


@pytest.fixture(autouse=True)
def write_example_files(workspace, monkeypatch):
    for name, content in re.findall(r"`([\w./]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.syspath_prepend(workspace.root)


def test_backbone_optimizer_and_callback_from_another_package(workspace):
    directory, overrides = COMMANDS[1]
    job = read_result(workspace.run(f"hydra.searchpath=[file://{directory}]", *shlex.split(overrides)))
    expected = {
        "model.width": 8,
        "optimizer": "rmsprop",
        "optimizer.alpha": 0.9,
        "callbacks.stop.patience": 5,
    }
    assert job["settings"].items() >= expected.items()
    assert job["test"]["accuracy"] > 0.7


def test_loss_and_scorer_from_another_package(workspace):
    command = COMMANDS[0]
    arguments = [f"hydra.searchpath=[file://{command[0]}]", *shlex.split(command[1]), "trainer.max_epochs=5"]

    out = workspace.run(*arguments)
    settings = read_result(out / "0")["settings"]
    assert (settings["base"], settings["smoothing.smoothing"], settings["nearest_mean.norm"]) == (
        "smoothing",
        0.1,
        1,
    )
    assert read_result(out / "0")["test"]["accuracy"] > 0.7
    assert read_scores(out / "0") != read_scores(out / "1")
    assert len(workspace.list_entries("networks")) == 1

    Path("my_scorers.py").write_text(Path("my_scorers.py").read_text().replace("-distance", "-2 * distance"))
    del sys.modules["my_scorers"]
    edited = workspace.run(*arguments)
    assert read_result(edited / "0")["settings"] != settings
    assert read_scores(edited / "0")["val_score"] == [
        2 * score for score in read_scores(out / "0")["val_score"]
    ]
    assert len(workspace.list_entries("networks")) == 1
