import json
import re
import shlex

import pytest
from harness import SMALL, TESTS, read_result

from osr_bench.cli.main import main
from osr_bench.launch import thesis
from osr_bench.posthoc import EVM

SMALL_GRID = [
    *["openmax.tail_size=10", "openmax.alpha=2", "openmax.distance_multiplier=1.5"],
    *["evm.tail_size=5,9", "evm.distance_multiplier=0.5", "proser.num_dummies=2", "proser.bias=true"],
]


def list_steps(capsys, *arguments):
    """Return each step's job count and command."""
    main(["thesis", "--list", *arguments])
    steps = re.findall(r"# (\w+): \d+ of (\d+) jobs finished\n(.+)", capsys.readouterr().out)
    return {name: (int(job_count), shlex.split(command)) for name, job_count, command in steps}


def test_list_shows_thesis_steps_without_data(workspace, capsys):
    steps = list_steps(capsys)
    job_counts = {"p1": (1, 1, 16, 48, 9), "p2": (1, 1, 96, 80, 22), "p3": (1, 1, 16, 56, 9)}
    names = ("softmax", "eos", "openmax", "evm", "proser")
    expected = [
        (f"{p}_{name}", job_count)
        for p in job_counts
        for name, job_count in zip(names, job_counts[p], strict=True)
    ]
    assert [(name, job_count) for name, (job_count, _) in steps.items()] == [*expected, ("p2_optimizers", 13)]
    assert "trainer.max_epochs=300" in steps["p2_optimizers"][1]
    assert list(workspace.root.iterdir()) == []


def test_overrides_apply_only_to_relevant_steps(workspace, capsys):
    overrides = "trainer.max_epochs=10", "seed=0,1", "evm.tail_size=5,9", "optimizer=sgd", "base=softmax,eos"
    steps = list_steps(capsys, "seed=5", "--protocols", "2", *overrides)
    assert [job_count for job_count, _ in steps.values()] == [2, 2, 4 * 96, 4 * 16, 4 * 22, 26]
    assert steps["p2_optimizers"][1][-3:-1] == ["seed=0,1", "trainer.max_epochs=15"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evm.tail_sise=3", "Did you mean evm.tail_size"),
        ("protocol=2", "sets protocol itself"),
        ("trainer.max_epochs=10,20", "one value"),
        ("resnet18", "KEY=VALUE"),
        ("seed=1", "IMAGENET_ROOT"),
    ],
)
def test_invalid_input_is_rejected_before_any_job(workspace, override, message):
    with pytest.raises(SystemExit, match=message):
        main(["thesis", "--protocols=2", override])
    assert not (workspace.root / "multirun").exists()


def test_study_continues_after_failure_and_skips_finished_jobs(workspace, monkeypatch):
    out = workspace.root / "multirun" / "thesis"
    command = [
        "thesis",
        "--protocols=digits",
        f"--config-dir={TESTS / 'conf'}",
        f"cache_dir={workspace.store}",
    ]
    command += [*SMALL, *SMALL_GRID]
    original, reports = EVM.fit_group, []

    def fit_group(scorers, *args):
        if any(scorer.tail_size == 9 for scorer in scorers):
            raise MemoryError("out of memory")
        original(scorers, *args)

    with monkeypatch.context() as patch:
        patch.setattr(EVM, "fit_group", staticmethod(fit_group))
        patch.setattr("osr_bench.report.build.write_report", lambda *args: reports.append(args))
        with pytest.raises(
            SystemExit, match=r"incomplete.*\ndigits_evm: 1 of 2 jobs failed.\n.*out of memory"
        ):
            main(command)
    assert len(reports) == 1 and read_result(out / "digits_proser" / "0")
    before = {file: file.stat().st_mtime_ns for file in out.glob("*/*/result.json")}

    for other in ["seed=1", "evm.tail_size=5,7"]:
        with pytest.raises(SystemExit, match=f"other settings: expected {other.partition('=')[0]}="):
            main([*command, other])
    sweeps, run_hydra_app = [], thesis.run_hydra_app

    def record_sweep(overrides, *args, **kwargs):
        sweeps.append(overrides[0])
        return run_hydra_app(overrides, *args, **kwargs)

    monkeypatch.setattr(thesis, "run_hydra_app", record_sweep)
    main([*command, "data.workers=0"])
    assert sweeps == ["sweep=evm"]
    assert before == {file: file.stat().st_mtime_ns for file in before}
    chosen = json.loads((out / "report" / "report.json").read_text())["chosen"]
    assert [run["approach"] for run in chosen] == ["softmax", "eos", "openmax", "evm", "proser"]
