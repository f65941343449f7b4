from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from harness import read_history, read_result, tiny_backbone
from safetensors.numpy import load, load_file
from scipy.special import log_softmax, softmax
from sklearn.metrics import roc_auc_score
from timm.models._hub import save_for_hf
from torchvision.models import get_model
from training.plugins import RECIPE, build_test_module

from osr_bench.data.datamodule import Batch
from osr_bench.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from osr_bench.models.backbones.resnet import build_resnet
from osr_bench.models.backbones.timm import TimmEncoder, build_timm_backbone
from osr_bench.models.network import Network
from osr_bench.protocols.loaders import digits
from osr_bench.training import Softmax
from osr_bench.training.methods.proser import compute_dummy_bias
from osr_bench.utils.tensors import serialize_tensors

PROSER_SETTINGS = {
    "num_dummies": 3,
    "lr": 1e-4,
    "momentum": 0.9,
    "weight_decay": 0,
    "mixup_alpha": 1.0,
    "mixup_weight": 0.1,
    "class_weight": 0.7,
    "dummy_weight": 1.3,
    "bias": True,
    "bias_quantile": 0.05,
}


@pytest.mark.parametrize("depth", [18, 50])
def test_resnet_equals_torchvision_with_a_feature_layer(depth):
    torch.manual_seed(0)
    reference = get_model(f"resnet{depth}").eval()
    torch.manual_seed(0)
    network = Network(build_resnet(depth), 512, 7).eval()
    reference.fc = network.feature_layer
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(network(images)[0], reference(images), atol=1e-4, rtol=1e-4)
    assert network.early(images).shape[2] == 2  # After the third stage, at a stride of 16.
    with torch.autocast("cpu", torch.bfloat16):
        assert [output.dtype for output in network(images)] == [torch.float32] * 2


@pytest.mark.parametrize("labels", [[0, 0, 1, 2, 1, 3, 0, 2, 1, 1, 3, 0], [1] * 12])
@torch.no_grad()
def test_proser_loss_equals_its_formula(labels):
    torch.manual_seed(0)
    module = build_test_module(tiny_backbone(), ("proser", PROSER_SETTINGS)).eval()
    head = module.network.head.train()  # Only batch norm is in evaluation mode, so samples are independent.
    head.dummy_bias.fill_(50)  # It must not enter the loss.
    images = torch.randn(12, 3, 8, 8)
    torch.manual_seed(1)
    actual = module.loss(Batch(images, torch.tensor(labels), torch.arange(12), 1.0))

    def compute_logits(hidden):
        features, _ = module.network.forward_late(hidden[None])
        return np.append(head.base(features)[0], head.dummies(features).max())

    torch.manual_seed(1)
    permutation, ratio = torch.randperm(6), torch.distributions.Beta(1.0, 1.0).sample()
    hidden = module.network.early(images)
    mixed = [
        -log_softmax(compute_logits(ratio * hidden[i] + (1 - ratio) * hidden[j]))[-1]
        for i, j in enumerate(permutation)
        if labels[i] != labels[j]
    ]
    class_terms = [-log_softmax(compute_logits(hidden[i]))[labels[i]] for i in range(6, 12)]
    dummy_terms = [-log_softmax(np.delete(compute_logits(hidden[i]), labels[i]))[-1] for i in range(6, 12)]
    expected = 0.1 * np.mean(mixed or 0) + 0.7 * np.mean(class_terms) + 1.3 * np.mean(dummy_terms)
    assert actual.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("count", "expected"), [(19, 0), (20, 1), (100, 5), (119, 5)])
def test_dummy_bias_is_not_interpolated(count, expected):
    assert compute_dummy_bias(torch.randperm(count).double(), 0.05) == expected


@pytest.mark.parametrize(
    ("base", "fine_tuning", "name"),
    [
        (("softmax", {}), ("objectosphere", {"radius": 1, "weight": 1}), "weight"),
        (("distance", {"scale": 1}), ("bcr", {"scale": 1, "weight": 1}), "points"),
        (("garbage", {}), ("proser", PROSER_SETTINGS), "base.weight"),
    ],
)
def test_fine_tuning_starts_from_the_parent_head(base, fine_tuning, name):
    parent = build_test_module(tiny_backbone(), base)
    module = build_test_module(tiny_backbone(), base, fine_tuning, parent_weights=parent.state_dict())
    expected = parent.network.head.get_parameter(name.removeprefix("base."))
    assert torch.equal(module.network.head.get_parameter(name), expected)
    assert torch.equal(module.network.feature_layer.weight, parent.network.feature_layer.weight)


@pytest.mark.parametrize(("precision", "fused"), [("16-mixed", False), ("bf16-mixed", True)])
def test_sgd_is_not_fused_where_steps_may_be_skipped(precision, fused):
    module = Softmax(Network(tiny_backbone(), 16, 4), RECIPE, 0)
    module.trainer = SimpleNamespace(precision=precision, gradient_clip_val=None)
    assert module.configure_optimizers().defaults["fused"] == fused


def read_stored_logits(workspace):
    outputs = [
        load_file(entry / "outputs.safetensors")["logits"] for entry in workspace.list_entries("features")
    ]
    return {len(logits): logits.astype(float) for logits in outputs}


def test_eos_epoch_is_selected_by_the_thesis_confidence(workspace):
    job = workspace.run("approach=eos", "trainer.precision=32")
    labels = digits.load_protocol().get_labels("val")
    p, known = softmax(read_stored_logits(workspace)[len(labels)], axis=1), labels >= 0
    expected = (p[known, labels[known]].mean() + (1 - p[~known].max(1) + 1 / 6).mean()) / 2
    assert max(row["val/confidence"] for row in read_history(job)) == pytest.approx(expected)


def test_proser_calibrates_on_training_knowns_and_selects_by_auroc(workspace):
    job, protocol = workspace.run("approach=proser", "trainer.precision=32"), digits.load_protocol()
    workspace.run("approach=evm", "base=proser", "trainer.precision=32")  # Extracts the training split too.
    best = read_history(job)[read_result(job)["network"]["best_epoch"] - 1]
    train_labels, labels = protocol.get_labels("train"), protocol.get_labels("val")

    train = read_stored_logits(workspace)[len(train_labels)][train_labels >= 0]
    assert np.mean(train.argmax(1) == 6) == pytest.approx(0.05, abs=1.5 / len(train))
    val, known = read_stored_logits(workspace)[len(labels)], labels >= 0
    softened, p = softmax(val / 1024, axis=1), softmax(val, axis=1)
    auc = roc_auc_score(~known, softened[:, -1] - softened[:, :-1].max(1))
    assert best["val/dummy_auroc"] == pytest.approx(max(auc, 1 - auc), abs=1e-4)
    known_confidence = p[known, labels[known]].mean()
    assert best["val/confidence"] == pytest.approx(
        (known_confidence + 1 - p[~known, :-1].max(1).mean()) / 2, rel=1e-5
    )
    assert best["val/dummy_confidence"] == pytest.approx(
        (known_confidence + p[~known, -1].mean()) / 2, rel=1e-5
    )
    assert {row["bias"] for row in read_history(workspace.run("approach=proser", "proser.bias=false"))} == {0}


@pytest.mark.parametrize(("approach", "key"), [("eos", "trainer.max_epochs"), ("proser", "proser.epochs")])
def test_more_epochs_continue_a_stored_run_exactly(workspace, capsys, approach, key):
    workspace.run(f"approach={approach}", f"{key}=2")
    capsys.readouterr()
    continued = workspace.run(f"approach={approach}", f"{key}=4", "data.workers=2")
    assert capsys.readouterr().err.count(", epoch ") == 2
    assert read_history(continued) == read_history(
        workspace.run(f"approach={approach}", f"{key}=4", "cache_dir=fresh")
    )


def test_custom_optimizer_keeps_its_learning_rates_under_a_cosine_schedule(workspace):
    workspace.run("approach.module=training.plugins.TwoRateLoss", "optimizer.schedule=cosine")
    [optimizer] = torch.load(workspace.list_entries("networks")[0] / "last.ckpt")["optimizer_states"]
    assert [group["lr"] for group in optimizer["param_groups"]] == [1e-7, 1e-4]


def test_history_includes_logged_values_and_excludes_stale_validation(workspace):
    overrides = "trainer.max_epochs=3", "trainer.check_val_every_n_epoch=2"
    rows = read_history(workspace.run("approach.module=training.plugins.LoggingLoss", *overrides))
    assert [row["train/epoch_squared"] for row in rows] == [0, 1, 4]
    assert ["val/accuracy" in row for row in rows] == [False, True, False]


def test_tied_weights_are_stored(workspace):
    overrides = "model.backbone=training.plugins:build_tied_backbone", "trainer.accelerator=cpu"
    job = workspace.run(*overrides, "optimizer.lr=0.01")
    assert read_result(job)["test"]["accuracy"] > 0.5
    tensor = torch.ones(2)
    assert load(serialize_tensors({"a": tensor, "b": tensor}))["b"].tolist() == [1, 1]


def test_timm_transformer_from_a_directory_takes_another_image_size(tmp_path):
    save_for_hf(timm.create_model("test_vit"), str(tmp_path), safe_serialization=True)
    backbone = build_timm_backbone(f"local-dir:{tmp_path}", 32, pretrained=True)
    assert backbone.to_sequential()(torch.zeros(2, 3, 32, 32)).shape == (2, backbone.width)


def test_timm_encoder_returns_the_mean_of_its_tokens():
    model = torch.nn.Sequential(torch.nn.Flatten(2))
    model.pretrained_cfg = {}
    images = torch.randn(2, 3, 4, 4)
    torch.testing.assert_close(
        TimmEncoder(model, IMAGENET_MEAN, IMAGENET_STD)(images), images.flatten(2).mean(dim=1)
    )
