import pytest
from harness import read_scores

from osr_bench.cli.main import main
from osr_bench.storage.store import get_entry_lock


def test_lists_and_clears_parts_of_the_store(workspace, capsys):
    def run_cache_command(*arguments):
        main(["cache", *arguments, f"cache_dir={workspace.store}"])
        return capsys.readouterr().out

    first = workspace.run("approach=evm")
    [network], features = workspace.list_entries("networks"), workspace.list_entries("features")
    assert ["features", "3"] in [line.split()[:2] for line in run_cache_command().splitlines()]
    assert f"{network.name[:12]}" in run_cache_command("list", "networks")
    assert "approach=softmax" in run_cache_command("list", "networks")

    for arguments, message in [
        ((), "Say what"),
        (("scores", "networks"), "--yes"),
        (("feature",), "none of"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_cache_command("clear", *arguments)
    assert workspace.list_entries("scores")

    (workspace.store / "features" / "mine").mkdir()
    with get_entry_lock(features[0]):
        assert "Kept" in run_cache_command("clear", "features", "scores")
    assert (workspace.list_entries("features"), workspace.list_entries("scores")) == (features[:1], [])
    assert (workspace.store / "features" / "mine").exists()
    assert read_scores(workspace.run("approach=evm")) == read_scores(first)

    run_cache_command("clear", network.name[:12], "--yes")
    assert not workspace.list_entries("networks")
