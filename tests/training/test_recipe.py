"""The optimizer and the learning rate schedule."""

import pytest
import torch
from torch import optim
from torch.optim.lr_scheduler import (
    ConstantLR,
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    LinearLR,
    MultiStepLR,
    SequentialLR,
)
from training.plugins import CustomOptimizer

from osr_bench.errors import InputError
from osr_bench.training import Softmax
from osr_bench.training.recipe import BACKBONE_GROUP, TrainingRecipe

STEPS_PER_EPOCH, EPOCH_COUNT = 6, 4


def create_optimizer(**section):
    recipe = TrainingRecipe.from_config({"lr": 0.1} | section)
    return recipe.create_optimizer([torch.nn.Parameter(torch.ones(2, 2))], fused=True)


def compute_torch_learning_rates(schedule, warmup_steps, step_count):
    optimizer = create_optimizer(name="sgd")
    if schedule == "cosine":
        scheduler = CosineAnnealingLR(optimizer, step_count - warmup_steps)
    else:
        scheduler = ConstantLR(optimizer, factor=1)
    if warmup_steps:
        warmup = LinearLR(optimizer, start_factor=1 / warmup_steps, total_iters=warmup_steps - 1)
        scheduler = SequentialLR(optimizer, [warmup, scheduler], [warmup_steps])
    learning_rates = []
    for _ in range(step_count):
        learning_rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return learning_rates


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
@pytest.mark.parametrize("warmup_epochs", [0, 0.5, 2])
def test_learning_rates_equal_torch_schedulers(schedule, warmup_epochs):
    recipe = TrainingRecipe("sgd", 0.1, schedule=schedule, warmup_epochs=warmup_epochs)
    steps = [divmod(step, STEPS_PER_EPOCH) for step in range(EPOCH_COUNT * STEPS_PER_EPOCH)]
    actual = [recipe.compute_learning_rate(*step, STEPS_PER_EPOCH, EPOCH_COUNT) for step in steps]
    expected = compute_torch_learning_rates(schedule, int(warmup_epochs * STEPS_PER_EPOCH), len(steps))
    assert actual == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("warmup_steps", [0, 1, 10])
@pytest.mark.parametrize(
    ("settings", "create_scheduler"),
    [
        (
            {"schedule": "step", "milestones": [2, 5, 5], "gamma": 0.5},
            lambda optimizer, start: MultiStepLR(optimizer, [20 - start, 50 - start, 50 - start], 0.5),
        ),
        (
            {"schedule": "cosine", "min_lr": 1e-3},
            lambda optimizer, start: CosineAnnealingLR(optimizer, 90 - start, 1e-3),
        ),
        (
            {"schedule": "cosine_restarts", "restart_period": 2},
            lambda optimizer, _: CosineAnnealingWarmRestarts(optimizer, 20),
        ),
        (
            {"schedule": "cosine_restarts", "restart_period": 1, "restart_multiplier": 2, "min_lr": 1e-3},
            lambda optimizer, _: CosineAnnealingWarmRestarts(optimizer, 10, 2, 1e-3),
        ),
    ],
)
def test_both_parameter_groups_follow_torch_schedulers(settings, create_scheduler, warmup_steps):
    section = {"name": "sgd", "lr": 0.1, "backbone_lr": 0.01, "warmup_epochs": warmup_steps / 10}
    recipe = TrainingRecipe.from_config(section | settings)
    parameters = list(torch.nn.Linear(1, 1).parameters())
    optimizer = recipe.create_optimizer(parameters, backbone_parameters=parameters[:1])
    scheduler = create_scheduler(optimizer, warmup_steps)
    for step in range(warmup_steps, 90):
        actual = [recipe.compute_learning_rate(*divmod(step, 10), 10, 9, n) for n in (None, BACKBONE_GROUP)]
        assert actual == pytest.approx(scheduler.get_last_lr(), rel=1e-9)
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(
    ("name", "expected", "fused"),
    [
        ("adam", optim.Adam, True),
        ("AdamW", optim.AdamW, True),
        ("torch.optim.SGD", optim.SGD, True),
        ("rmsprop", optim.RMSprop, False),
        ("adagrad", optim.Adagrad, False),
        ("training.plugins.CustomOptimizer", CustomOptimizer, False),
        ("training.plugins:CustomOptimizer", CustomOptimizer, False),
    ],
)
def test_optimizer_is_resolved_by_name_or_import_path(name, expected, fused):
    optimizer = create_optimizer(name=name, weight_decay=0.25)
    assert type(optimizer) is expected
    assert (optimizer.defaults["lr"], optimizer.defaults["weight_decay"]) == (0.1, 0.25)
    assert bool(optimizer.defaults.get("fused")) == fused


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"name": "adamv"}, r"optimizer\.name .* one of .*adamw.*, got adamv"),
        ({"name": "missing.Optimizer"}, r"Cannot import missing\.Optimizer"),
        ({"name": "adam", "momentum": 0.9}, "Adam.*momentum"),
        ({"name": "adam", "eps": -1}, r"optimizer\.\* settings: Invalid epsilon"),
        ({"name": "adam", "eps": "small"}, r"Invalid optimizer\.\* settings"),
        ({"name": "adam", "beta1": 0.9, "beta2": 0.99, "betas": [0.5, 0.5]}, r"optimizer\.betas .* got both"),
    ],
)
def test_invalid_optimizer_raises_input_error(section, message):
    with pytest.raises(InputError, match=message):
        create_optimizer(**section)


def test_job_steps_use_the_configured_optimizer_and_schedule(workspace, monkeypatch):
    steps = []

    def record_step(module, batch, compute_loss=Softmax.loss):
        [optimizer] = module.trainer.optimizers
        steps.append((type(optimizer), optimizer.defaults["betas"], optimizer.param_groups[0]["lr"]))
        return compute_loss(module, batch)

    monkeypatch.setattr(Softmax, "loss", record_step)
    schedule = "optimizer.lr=0.1", "optimizer.schedule=cosine", "optimizer.warmup_epochs=1"
    workspace.run("optimizer=adamw", *schedule, "trainer.limit_train_batches=3", "trainer.cuda_graph=false")
    expected = compute_torch_learning_rates("cosine", warmup_steps=3, step_count=6)
    assert steps == [(optim.AdamW, (0.9, 0.999), pytest.approx(rate)) for rate in expected]
