"""Training settings, from the command line to the store."""

import numpy as np
import pytest
import torch
from harness import SMALL, TESTS, read_history, read_result

from osr_bench.config.composition import compose_config, create_job
from osr_bench.config.overrides import normalize_overrides
from osr_bench.data.augmentation import Augmentation
from osr_bench.data.color_jitter import ColorJitter
from osr_bench.data.randaugment import RandAugment
from osr_bench.errors import InputError
from osr_bench.pipeline.checks import check_against_data
from osr_bench.pipeline.dataset import create_image_preprocessor, load_dataset
from osr_bench.training import Softmax
from osr_bench.training.monitoring import BUILT_IN_METRICS

STEP = "optimizer.schedule=step", "optimizer.milestones=[1,3]"
RESTARTS = "optimizer.schedule=cosine_restarts", "optimizer.restart_period=1"
AUGMENTATION = "data.padding=1", "data.randaugment.num_ops=2", "data.color_jitter.hue=0.1"
FROZEN = "model=tiny_pretrained", "model.weights=frozen", "model.feature_dim=auto"
TRANSFORMER = "protocol=text", "model=transformers", "model.architecture=unused"
LIMITS = "trainer.limit_train_batches=3", "trainer.accelerator=cpu"


def compose_job(*overrides):
    defaults = [each for each in SMALL if each != "model=tiny" or "model=" not in " ".join(overrides)]
    return create_job(compose_config(normalize_overrides([*defaults, *overrides]), TESTS / "conf"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optimizer.gamma=0.1"], "gamma=0.1 needs optimizer.schedule=step, got constant"),
        ([*STEP, "optimizer.min_lr=1e-5"], "min_lr=1e-05 needs optimizer.schedule=cosine or"),
        (["optimizer.schedule=cosine", "optimizer.restart_period=2"], "restart_period=2 needs"),
        (STEP[:1], "step needs optimizer.milestones"),
        (RESTARTS[:1], "needs optimizer.restart_period"),
        ([*STEP, "optimizer.warmup_epochs=2"], "below optimizer.warmup_epochs"),
        ([*RESTARTS, "optimizer.min_lr=1e-4", "optimizer.backbone_lr=1e-5"], "below optimizer.backbone_lr"),
        ([*FROZEN, "optimizer.backbone_lr=1e-5"], "needs a backbone that trains, and model.weights=frozen"),
        ([*FROZEN, "data.padding=1"], "data.padding needs a backbone that trains on images"),
        (["protocol=text", "model=gru", "data.color_jitter.hue=0.1"], "color_jitter .* has text"),
        (["data.randaugment.magnitude=9"], "needs data.randaugment.num_ops"),
        (["data.padding=8"], "below data.image_size=8"),
        ([*FROZEN, "trainer.label_smoothing=0.1"], "logistic regression.*model.feature_dim"),
        (["protocol=features", "approach=evm", "trainer.monitor=val/auroc"], "logistic regression"),
        (
            [
                "model=tiny_pretrained",
                "model.weights=pretrained",
                "model.feature_dim=auto",
                "trainer.monitor=val/auroc",
            ],
            "trains nothing",
        ),
    ],
)
def test_ignored_or_inconsistent_setting_is_an_error(overrides, message):
    with pytest.raises(InputError, match=message):
        compose_job(*overrides)


@pytest.mark.parametrize(
    ("overrides", "val_negative_count", "message"),
    [
        (["trainer.monitor=val/aurco"], 1, "one of .*val/auroc.*, got val/aurco"),
        (["trainer.monitor=val/auroc"], 0, "trainer.monitor=val/auroc needs negatives in the val split"),
        (["approach=proser", "trainer.monitor=val/accuracy"], 0, None),
        (
            ["approach.module=training.plugins.EpochDependentLoss", "trainer.label_smoothing=0.1"],
            1,
            "would ignore",
        ),
    ],
)
def test_module_settings_are_checked_before_training(tmp_path, overrides, val_negative_count, message):
    job = compose_job(*overrides, f"cache_dir={tmp_path}")
    dataset = load_dataset(job.config)
    dataset.counts["val"]["negative"] = val_negative_count
    if message:
        with pytest.raises(InputError, match=message):
            check_against_data(job, dataset)
    else:
        check_against_data(job, dataset)


def test_settings_hold_only_values_that_differ_from_the_defaults():
    defaults = "optimizer.restart_multiplier=1", "optimizer.min_lr=0", "data.randaugment.magnitude=9"
    job = compose_job(*RESTARTS, *AUGMENTATION, *defaults, "trainer.label_smoothing=0")
    added = dict(job.settings.items() - compose_job().settings.items())
    assert added == {
        "optimizer.schedule": "cosine_restarts",
        "optimizer.restart_period": 1,
        "data.padding": 1,
        "data.randaugment.num_ops": 2,
        "data.color_jitter.hue": 0.1,
    }
    expected = Augmentation(False, 10, 1, 1, RandAugment(2, 9), ColorJitter(hue=0.1))
    assert create_image_preprocessor(job.config, False, None).augmentation == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([*TRANSFORMER, "model.weights=finetune"], 2e-5),
        ([*TRANSFORMER, "model.weights=finetune", "optimizer.backbone_lr=null"], None),
        (TRANSFORMER, None),
        (["model=timm", "model.weights=finetune"], None),
    ],
)
def test_only_a_fine_tuned_transformers_model_has_a_default_backbone_rate(overrides, expected):
    assert compose_job(*overrides).config.optimizer.backbone_lr == expected


def test_steps_use_the_backbone_rate_and_label_smoothing(workspace, monkeypatch):
    rates = []

    def record_step(module, batch, compute_loss=Softmax.loss):
        head, backbone = module.trainer.optimizers[0].param_groups
        assert set(backbone["params"]) == set(module.network.early.parameters())
        assert set(head["params"]) == set(module.parameters()) - set(backbone["params"])
        assert module.label_smoothing == 0.1
        rates.append((head["lr"], backbone["lr"]))
        return compute_loss(module, batch)

    monkeypatch.setattr(Softmax, "loss", record_step)
    workspace.run(*LIMITS, *STEP, "optimizer.backbone_lr=1e-5", "trainer.label_smoothing=0.1")
    np.testing.assert_allclose(rates, [(1e-3, 1e-5)] * 3 + [(1e-4, 1e-6)] * 3)


@pytest.mark.parametrize("schedule", [STEP, (*RESTARTS, "optimizer.restart_multiplier=2")])
def test_more_epochs_continue_a_stored_run_exactly(workspace, capsys, schedule):
    overrides = *LIMITS, *schedule, *AUGMENTATION, "optimizer.backbone_lr=1e-4", "trainer.monitor=train/loss"
    workspace.run(*overrides)
    capsys.readouterr()
    continued = workspace.run(*overrides, "trainer.max_epochs=4")
    assert capsys.readouterr().err.count(", epoch ") == 2
    expected = workspace.run(*overrides, "trainer.max_epochs=4", "cache_dir=fresh")
    assert read_history(continued) == read_history(expected)
    assert read_result(continued)["test"] == read_result(expected)["test"]


def test_monitor_selects_the_lowest_value_where_lower_is_better(workspace, monkeypatch):
    def replace_fpr(module, *outputs, compute_metrics=Softmax.compute_validation_metrics):
        fpr = torch.tensor([0.5, 0.25, 0.25, 0.75][module.current_epoch])
        return {"val": compute_metrics(module, *outputs)["val"] | {"fpr_at_95_tpr": fpr}}

    monkeypatch.setattr(Softmax, "compute_validation_metrics", replace_fpr)
    job = workspace.run(*LIMITS, "trainer.max_epochs=4", "trainer.monitor=val/fpr_at_95_tpr")
    result = read_result(job)
    assert (result["network"]["monitor"], result["network"]["best_epoch"]) == ("val/fpr_at_95_tpr", 2)
    assert result["settings"]["trainer.monitor"] == "val/fpr_at_95_tpr"
    assert read_history(job)[0].keys() >= BUILT_IN_METRICS.keys()
