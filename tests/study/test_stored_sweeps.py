import csv
import json
from importlib.resources import files
from itertools import product

import pytest

from osr_bench.cli.main import main
from osr_bench.config.composition import list_job_overrides
from osr_bench.config.registry import COMPONENTS
from osr_bench.launch import sweep
from osr_bench.launch.thesis import Step

ADAM = [(lr, 0.9, 0.999) for lr in (1e-2, 1e-3, 1e-4, 1e-5)]
ADAM += [(1e-3, beta1, 0.999) for beta1 in (0.8, 0.7, 0.6)] + [(1e-3, 0.7, 0.9)]
SGD = [(0.1, 0.9), (0.01, 0.9), (0.001, 0.9), (0.0001, 0.9), (0.01, 0.6)]
FEW_DUMMIES, MANY_DUMMIES = (1, 2, 3, 4, 5, 7, 9, 10, 15, 20, 30), (1, 3, 5, 10, 20, 30, 50, 75, 100)


@pytest.fixture
def plan_jobs(workspace, monkeypatch):
    """A function that returns the settings of the jobs that a command would run."""

    def exit_with_settings(jobs, *_, **__):
        raise SystemExit(json.dumps([job.settings for job in jobs.values()]))

    def plan_command(*arguments):
        monkeypatch.setattr(sweep, "_check_jobs", exit_with_settings)
        with pytest.raises(SystemExit) as exit_info:
            main(list(arguments))
        return json.loads(exit_info.value.code)

    return plan_command


@pytest.mark.parametrize(
    "table", ["a02_openmax_p2", "a03_openmax_p1", "a04_openmax_p3", "a05_evm_p2", "a06_evm_p1", "a07_evm_p3"]
)
def test_scorer_grid_equals_rows_of_thesis_table(tmp_path, table):
    _, approach, protocol = table.split("_")
    header, *rows = csv.reader(
        (files("osr_bench.report") / "thesis" / f"{table}.csv").read_text().splitlines()
    )
    # Composing each of these hundreds of jobs would take a minute.
    step = Step(tmp_path, [f"sweep={approach}", f"protocol={protocol[1]}"], None)
    jobs = [step.first_job.settings | dict(override.split("=") for override in job) for job in step.grid]
    actual = [[float(job[f"{approach}.{name}"]) for name in header[:3]] for job in jobs]
    assert actual == [[float(value) for value in row[:3]] for row in rows]


@pytest.mark.parametrize(
    ("protocol", "dummies", "biases"),
    [
        ("1", MANY_DUMMIES, [True]),
        ("2", FEW_DUMMIES, [False, True]),
        ("3", MANY_DUMMIES, [True]),
        ("digits", FEW_DUMMIES, [False, True]),
    ],
)
def test_proser_grid_equals_tables_a8_to_a10(plan_jobs, protocol, dummies, biases):
    jobs = plan_jobs("-m", f"protocol={protocol}", "sweep=proser")
    assert [(job["proser.num_dummies"], job["proser.bias"]) for job in jobs] == [*product(dummies, biases)]


def test_optimizer_grid_equals_table_a1_without_multirun_flag(plan_jobs):
    jobs = plan_jobs("sweep=optimizers", "protocol=2")
    keys = {"adam": ("lr", "beta1", "beta2"), "sgd": ("lr", "momentum")}
    assert [tuple(job[f"optimizer.{key}"] for key in keys[job["optimizer"]]) for job in jobs] == ADAM + SGD
    fixed = {(job["approach"], job["trainer.max_epochs"], job["optimizer.weight_decay"]) for job in jobs}
    assert fixed == {("softmax", 300, 0)}


def test_overrides_replace_stored_values(plan_jobs):
    jobs = plan_jobs("sweep=evm", "protocol=1", "evm.tail_size=7", "evm.distance_multiplier=0.25,0.75")
    assert [(job["evm.tail_size"], job["evm.distance_multiplier"]) for job in jobs] == [(7, 0.25), (7, 0.75)]
    [job] = plan_jobs("sweep=optimizers", "optimizer=sgd", "trainer.max_epochs=3")
    assert (job["optimizer.momentum"], job["trainer.max_epochs"]) == (0.9, 3)


@pytest.mark.parametrize("overrides", [("sweep=evm", "protocol=1,2,3"), ("sweep=evm,openmax", "protocol=1")])
def test_multiple_protocols_or_sweeps_are_rejected(workspace, overrides):
    with pytest.raises(SystemExit, match="one stored sweep on one protocol"):
        workspace.run("-m", *overrides)


def test_evm_negatives_sweep_adds_its_setting_only_where_used(plan_jobs):
    jobs = plan_jobs("sweep=evm_negatives", "protocol=2")
    points = [(job["evm.use_negatives"], job.get("evm.negative_class")) for job in jobs]
    assert points == [(False, None), (True, None), (True, True)]
    assert {job["evm.distance_multiplier"] for job in jobs} == {0.2}  # The protocol's own value.


def test_similarity_sweep_has_each_level_and_each_loss_with_negatives():
    grid = list_job_overrides(["sweep=similarity", "protocol.level_count=3"])
    losses = [each for each in COMPONENTS if each.kind == "module" and each.load().negatives]
    expected = product(range(3), ["softmax", *(loss.name for loss in losses)])
    assert sorted(job[:2] for job in grid) == sorted(
        [f"protocol.level={level}", f"approach={name}"] for level, name in expected
    )


def test_feature_dim_sweep_has_both_scorers_on_both_networks(plan_jobs):
    jobs = plan_jobs("sweep=feature_dim", "protocol=digits", "model.feature_dim=4,16")
    points = [(job["model.feature_dim"], job["base"], job["approach"]) for job in jobs]
    assert points == [*product((4, 16), ("softmax", "eos"), ("openmax", "evm"))]


def test_proser_loss_sweep_contains_the_default_point(plan_jobs):
    jobs, [default] = (
        plan_jobs("sweep=proser_loss", "protocol=2"),
        plan_jobs("-m", "approach=proser", "protocol=2"),
    )
    assert len(jobs) == 18 and jobs.count(default) == 1
