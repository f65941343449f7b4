"""What recipe=vaze, arpl and openood resolve to. The values are those of the authors' code."""

import pytest
import torch
from torch.nn import functional as F

from osr_bench.config.composition import compose_config, create_job
from osr_bench.errors import InputError
from osr_bench.training import Softmax
from osr_bench.training.recipe import TrainingRecipe

SGD = {"optimizer": "sgd", "optimizer.momentum": 0.9, "optimizer.weight_decay": 1e-4}
ADAM = {"optimizer": "adam", "optimizer.momentum": None, "optimizer.beta1": None, "optimizer.weight_decay": 0}
IMAGENET = {"model.mean": None, "model.std": None}


def compose_job(recipe, dataset, *overrides):
    """Without a protocol's file, which may replace a recipe's values."""
    data = ["~protocol", "+protocol.name=own", "+protocol.loader=digits", f"+protocol.dataset={dataset}"]
    return create_job(compose_config([*data, f"recipe={recipe}", *overrides]))


def assert_settings(job, expected):
    assert {key: job.settings.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("dataset", "approach", "row", "class_count"),
    [
        ("mnist", "softmax", (0.1, 1, 8, 0, 128), 6),
        ("svhn", "arpl", (0.1, 1, 18, 0, 128), 6),
        ("cifar10", "maxlogit", (0.1, 1, 6, 0, 128), 6),
        ("cifar10", "arpl", (0.1, 1, 15, 0, 128), 6),
        ("cifar_plus_50", "arpl", (0.1, 1, 6, 0, 128), 4),
        ("tiny_imagenet", "maxlogit", (0.01, 1, 9, 0.9, 128), 20),
        ("tiny_imagenet", "arpl", (0.001, 1, 9, 0.9, 128), 20),
        ("cub", "proser", (0.001, 2, 30, 0.3, 32), 100),
        ("cub", "arpl", (0.001, 2, 30, 0.2, 32), 100),
        ("aircraft", "softmax", (0.001, 2, 15, 0.2, 32), 50),
        ("aircraft", "arpl", (0.001, 2, 18, 0.1, 32), 50),
    ],
)
def test_vaze_has_the_published_row(dataset, approach, row, class_count):
    lr, num_ops, magnitude, smoothing, batch_size = row
    job = compose_job("vaze", dataset, f"approach={approach}")
    expected = {
        "optimizer.lr": lr,
        "optimizer.min_lr": pytest.approx(lr / 1000),
        "data.randaugment.num_ops": num_ops,
        "data.randaugment.magnitude": None if magnitude == 9 else magnitude,
        "data.randaugment.variant": "vaze_digits" if dataset in ("mnist", "svhn") else "vaze",
        "data.batch_size": batch_size,
        "data.padding": 4,
        "data.flip": True,
        "data.rotation": 0,
        "model.std": [0.2023, 0.1994, 0.2010],
        "trainer.max_epochs": 600,
        "trainer.monitor": "epoch",
    }
    assert_settings(job, expected | (ADAM if dataset == "tiny_imagenet" else SGD))
    logits, targets = torch.randn(1, class_count), torch.full((1, class_count), smoothing / (class_count - 1))
    targets[0, 0] = 1 - smoothing
    actual = F.cross_entropy(logits, torch.tensor([0]), label_smoothing=job.config.trainer.label_smoothing)
    torch.testing.assert_close(actual, F.cross_entropy(logits, targets))


def test_vaze_has_the_learning_rates_of_the_authors_scheduler():
    recipe = TrainingRecipe.from_config(compose_job("vaze", "cifar10").config.optimizer.get_key_fields())
    # Recorded from their training loop's calls, by epoch from 0.
    expected = {0: 1e-4, 1: 0.010028503261, 10: 0.099385032613, 11: 0.099385032613, 12: 0.099256210841}
    expected |= {100: 0.0508345805, 200: 0.000106162208, 201: 0.1, 401: 0.1, 599: 0.00012464731}
    for step in (0, 6):
        actual = {epoch: recipe.compute_learning_rate(epoch, step, 7, 600) for epoch in expected}
        assert actual == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        ("mnist", SGD | {"optimizer.lr": 0.1, "data.flip": False, "data.padding": None}),
        ("svhn", SGD | {"optimizer.lr": 0.1, "data.flip": True, "data.padding": 4}),
        ("tiny_imagenet", ADAM | {"optimizer.lr": 0.001, "trainer.label_smoothing": None}),
    ],
)
def test_arpl_has_the_published_values(dataset, expected):
    common = {"approach": "softmax", "model.mean": [0, 0, 0], "model.std": [1, 1, 1], "data.batch_size": 64}
    schedule = {"optimizer.milestones": [30, 60, 90], "trainer.max_epochs": 100, "trainer.monitor": "epoch"}
    assert_settings(compose_job("arpl", dataset, "model=vgg32"), common | schedule | expected)


def test_openood_has_the_published_values_and_networks():
    common = SGD | {"optimizer.weight_decay": 5e-4, "optimizer.nesterov": True, "optimizer.min_lr": 1e-6}
    common |= {"model.depth": 18, "model.feature_dim": None, "trainer.monitor": None, "data.flip": True}
    cifar = {"model.backbone": "small_resnet", "model.mean": [0.5071, 0.4867, 0.4408], "data.padding": 4}
    job = compose_job("openood", "cifar100", "model=openood", "data.image_size=32")
    assert_settings(job, common | cifar | {"data.batch_size": 128, "trainer.max_epochs": 100})
    large = {"model.backbone": "resnet", "data.min_area": 0.08, "data.padding": None, "data.batch_size": 256}
    job = compose_job("openood", "imagenet200", "model=openood")
    assert_settings(job, common | large | IMAGENET | {"trainer.max_epochs": 90})
    pretrained = {
        "model.depth": 50,
        "model.weights": "pretrained",
        "model.torchvision_weights": "IMAGENET1K_V1",
    }
    assert_settings(compose_job("openood", "imagenet1k", "model=openood"), pretrained | IMAGENET)


@pytest.mark.parametrize("recipe", ["vaze", "arpl", "openood"])
@pytest.mark.parametrize("weights", ["frozen", "pretrained"])
def test_an_untrained_timm_model_keeps_its_normalization_and_gets_no_training_values(recipe, weights):
    config = compose_job(recipe, "cub", "model=timm", f"model.weights={weights}").config
    assert not {"mean", "std"} & config.model.arguments.keys()
    assert not config.trainer.get_module_settings()
    assert (config.data.padding, config.data.randaugment.num_ops, config.data.min_area) == (0, 0, 1)


@pytest.mark.parametrize(("dataset", "class_map"), [("cifar10", "sorted"), ("imagenet1k", "imagenet")])
def test_an_openood_checkpoint_needs_no_further_setting(dataset, class_map):
    overrides = ["protocol=openood", f"protocol.dataset={dataset}", "model.checkpoint=best.ckpt"]
    model = create_job(compose_config(overrides)).config.model
    assert (model.weights, model.class_map) == ("pretrained", class_map)
    assert "torchvision_weights" not in model.arguments


def test_a_loss_without_label_smoothing_gets_none(monkeypatch):
    monkeypatch.setattr(Softmax, "applies_label_smoothing", False)
    assert compose_job("vaze", "cub", "approach=evm").config.trainer.label_smoothing == 0


def test_another_choice_removes_the_values_that_depend_on_the_recipes():
    overrides = "optimizer=adamw", "optimizer.schedule=constant", "data.randaugment.num_ops=0"
    removed = "optimizer.momentum", "optimizer.min_lr", "optimizer.restart_period", "data.randaugment.variant"
    assert_settings(compose_job("vaze", "cub", *overrides), dict.fromkeys(removed) | {"optimizer": "adamw"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.mean=[0.5]"], r"model.mean to be a list of 3 numbers, got \[0.5\]"),
        (["model.std=[1,0,1]"], "model.std to be positive"),
        (["optimizer.restart_period=10"], "warmup_epochs=10.0 to be below optimizer.restart_period=10"),
        (["data.randaugment.num_ops=0", "data.randaugment.variant=vaze"], "variant=vaze needs"),
    ],
)
def test_invalid_settings_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        compose_job("vaze", "cifar10", *overrides)
