import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from harness import read_history, read_result, read_scores, write_imagenet
from hydra import compose, initialize_config_dir
from safetensors.numpy import load_file
from sklearn.metrics import f1_score, roc_auc_score

from osr_bench.config.composition import create_job
from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.registry import resolve_component
from osr_bench.models.backbones.gru import build_gru
from osr_bench.models.backbones.timm import build_timm_backbone
from osr_bench.models.backbones.wide_resnet import build_wide_resnet
from osr_bench.training import Garbage, OpenSetModule
from osr_bench.training.trainer import SyncBatchNorm

TRAINED = "softmax,eos,proser,objectosphere,oe,energy,garbage,distance,bcr,arpl"


def test_the_matrix_trains_each_network_once(workspace, stage_calls):
    out = workspace.run("sweep=matrix", "trainer.max_epochs=5", "optimizer.lr=0.01")
    assert (stage_calls.count("train"), stage_calls.count("extract")) == (10, 30)
    results = [read_result(file.parent) for file in out.glob("*/result.json")]
    assert len(results) == len(json.loads((out / "sweep.json").read_text())["jobs"]) == 10 * 9 - 9
    # OpenMax's revision depends on the logits' offset, which the energy loss moves far from 0.
    assert (
        min(found["test"]["accuracy"] for found in results if found["settings"]["approach"] != "openmax")
        > 0.7
    )

    own = workspace.run("-m", f"approach={TRAINED}", "trainer.max_epochs=5", "optimizer.lr=0.01")
    assert stage_calls.count("train") == 10
    by_pair = {(found["settings"]["base"], found["settings"]["approach"]): found for found in results}
    for job in own.glob("[0-9]"):
        if (name := read_result(job)["settings"]["approach"]) in ("softmax", "garbage", "proser"):
            assert by_pair[name, "msp"]["test"] == read_result(job)["test"]
        # Each epoch was validated with the approach's own score.
        best = read_history(job)[read_result(job)["network"]["best_epoch"] - 1]
        assert read_result(job)["val"]["auroc"] == pytest.approx(best["val/auroc"], abs=1e-3)
        with np.load(job / "features.npz") as pictured:
            lengths = np.linalg.norm(pictured["features"], axis=1)
            np.testing.assert_allclose(pictured["magnitudes"][pictured["rows"]], lengths, rtol=1e-5)


@pytest.mark.parametrize("base", ["garbage", "distance"])
def test_proser_starts_from_any_head(workspace, base):
    command = f"base={base}", "optimizer.lr=0.01", "proser.lr=1e-12", "proser.momentum=0"
    tuned = read_result(workspace.run("approach=proser", *command))["network"]["key"]
    [start] = [entry for entry in workspace.list_entries("networks") if entry.name != tuned]
    before, after = (load_file(e / "weights.safetensors") for e in (start, start.with_name(tuned)))
    for name in (name for name in before if name.startswith("network.head")):
        np.testing.assert_allclose(after[name.replace("head.", "head.base.")], before[name], atol=1e-6)


@pytest.mark.parametrize("approach", [["approach=ghost"], ["approach=ood", "ood.detector=ViM"]])
def test_a_scorer_that_does_not_apply_is_refused_before_training(workspace, approach):
    with pytest.raises(SystemExit, match="base=bcr"):
        workspace.run(*approach, "base=bcr")
    assert not workspace.list_entries("networks")


def test_detectors_of_pytorch_ood_run_on_stored_features(workspace, stage_calls):
    out = workspace.run("-m", "approach=ood", "ood.detector=ViM,KNN", "base=objectosphere")
    assert stage_calls.count("score") == 1
    assert read_scores(out / "0")["test_score"] != read_scores(out / "1")["test_score"]


def test_detectors_sweep_runs_the_class_defaults_on_one_network(workspace, stage_calls):
    out = workspace.run("sweep=detectors", "trainer.max_epochs=5", "optimizer.lr=0.01")
    results = [read_result(file.parent) for file in out.glob("*/result.json")]
    assert (stage_calls.count("train"), len(results)) == (1, 15)
    for result in results:
        approach = result["settings"]["approach"]
        defaults = resolve_component("scorer", approach).load()().get_params()
        for name in defaults.keys() - {"extra_outputs"}:
            assert result["settings"].get(f"{approach}.{name}") == defaults[name]
    assert len({result["test"]["auroc"] for result in results}) == 15


def test_logitnorm_trains_a_classifier(workspace):
    result = read_result(workspace.run("approach=logitnorm", "trainer.max_epochs=5", "optimizer.lr=0.01"))
    assert result["settings"]["logitnorm.temperature"] == 0.04
    assert result["test"]["accuracy"] > 0.7


@pytest.mark.parametrize(
    "name",
    [
        "knn",
        "vim",
        "react",
        "ash",
        "scale",
        "gen",
        "nnguide",
        "fdbd",
        "nci",
        "mahalanobis",
        "relative_mahalanobis",
        "mahalanobis_plus_plus",
    ],
)
def test_stored_grid_has_valid_settings_of_its_approach(name):
    sweep = yaml.safe_load((CONFIG_DIR / "sweep" / f"{name}.yaml").read_text())
    settings = {
        key.removeprefix(f"{name}."): yaml.safe_load(f"[{values}]")
        for key, values in sweep["hydra"]["sweeper"]["params"].items()
    }
    assert sweep["defaults"] == [{"override /approach": name}]
    assert len(resolve_component("scorer", name).load().grid(**settings)) > 1


def test_garbage_weighs_classes_by_their_size(workspace, monkeypatch):
    seen = []
    monkeypatch.setattr(Garbage, "on_train_end", lambda module: seen.append(module.class_weights.cpu()))
    counts = read_result(workspace.run("approach=garbage"))["counts"]["train"]
    assert seen[0][-1] == pytest.approx((counts["known"] + counts["negative"]) / (7 * counts["negative"]))


def test_a_frozen_backbone_runs_over_the_images_once(workspace, stage_calls):
    out = workspace.run("-m", "model=tiny_pretrained", "approach=softmax,bcr,proser,evm", "seed=0,1")
    assert stage_calls.count("embed") == 3
    assert all(read_result(job)["pretrained"] for job in out.glob("[0-9]"))
    assert not any(
        "early" in name for name in load_file(workspace.list_entries("networks")[0] / "weights.safetensors")
    )


@pytest.mark.parametrize(("weights", "start"), [("finetune", 3), ("scratch", 1)])
def test_fine_tuning_starts_from_the_pretrained_weights(workspace, weights, start):
    out = workspace.run("model=tiny_pretrained", f"model.weights={weights}")
    scale = load_file(workspace.list_entries("networks")[0] / "weights.safetensors")["network.early.1.weight"]
    assert 0 < np.abs(scale - start).max() < 0.1
    assert read_result(out)["pretrained"] == (weights == "finetune")


def test_the_cosine_schedule_is_torchs_and_continues_no_shorter_run(workspace, monkeypatch):
    rates = []
    monkeypatch.setattr(
        OpenSetModule, "on_before_optimizer_step", lambda _, o: rates.append(o.param_groups[0]["lr"])
    )
    workspace.run("recipe=modern", "trainer.max_epochs=1")
    rates.clear()
    workspace.run("recipe=modern")
    optimizer = torch.optim.SGD([torch.zeros(1)], 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(rates))
    for rate in rates:
        assert rate == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_the_wide_resnet_has_the_published_size():
    backbone = build_wide_resnet(40, 2)
    # 2,243,546 with a head for CIFAR-10.
    assert sum(p.numel() for p in backbone.to_sequential().parameters()) + 128 * 10 + 10 == 2_243_546
    assert backbone.to_sequential()(torch.zeros(2, 3, 32, 32)).shape == (2, 128)


def test_a_timm_model_gets_its_own_normalization_and_size():
    backbone, pixels = build_timm_backbone("test_vit", 32), torch.rand(2, 3, 32, 32)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    torch.testing.assert_close(
        backbone.early((pixels - mean) / std), backbone.early.model(2 * pixels - 1), atol=1e-4, rtol=0
    )


def test_synchronized_batch_norm_keeps_timms_activations():
    encoder, images = build_timm_backbone("test_efficientnet", 32).early.eval(), torch.rand(2, 3, 32, 32)
    expected, converted = encoder(images), SyncBatchNorm().apply(encoder).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    torch.testing.assert_close(converted(images), expected, atol=0, rtol=1e-4)


def test_padding_never_reaches_a_texts_features():
    encoder = build_gru(9, 4, 6, 2).early
    torch.testing.assert_close(
        encoder(torch.tensor([[3, 4, 0, 0], [2, 5, 6, 7]]))[:1], encoder(torch.tensor([[3, 4]]))
    )


def test_texts_train_a_gru(workspace):
    rng = np.random.default_rng(0)
    rows = [
        f"{' '.join(rng.choice([word, 'the', 'of', f'w{n}'], 6))} {word} {n},{word}"
        for word in "abcde"
        for n in range(60)
    ]
    (workspace.root / "texts.csv").write_text("text,label\n" + "\n".join(rows))
    command = (
        "protocol=text",
        "data.root=texts.csv",
        "protocol.negative=[d]",
        "protocol.unknown=[e]",
        "approach=bcr",
    )
    found = read_result(workspace.run(*command, "model=gru", "trainer.max_epochs=12"))
    assert found["test"]["accuracy"] > 0.9
    assert (found["settings"]["optimizer.lr"], found["settings"]["optimizer.schedule"]) == (0.01, "cosine")
    with pytest.raises(SystemExit, match="model=tiny reads images"):
        workspace.run(*command)


def test_each_unknown_set_is_reported_at_the_validation_threshold(workspace):
    rng = np.random.default_rng(0)
    for name in ("main", "near", "far", "back"):
        labels = np.arange(120) % 3
        images = (
            rng.integers(150, size=(3, 1, 1, 3))[labels] + rng.integers(99, size=(120, 8, 8, 3))
        ).astype(np.uint8)
        np.savez(
            name,
            x_train=images[:90],
            y_train=labels[:90],
            x_test=images[90:],
            y_test=labels[90:],
            classes=[name + n for n in "123"],
        )
    out = workspace.run(
        "protocol=cifar10_setting2",
        "data.root=main.npz",
        "protocol.unknown_sets=[near.npz,far.npz]",
        "protocol.background=back.npz",
    )
    found, rows = read_result(out), {name: np.array(values) for name, values in read_scores(out).items()}

    def answers(split, threshold):
        return np.where(rows[f"{split}_score"] >= threshold, rows[f"{split}_label"], -1)

    threshold = max(sorted(rows["val_score"]), key=lambda t: (answers("val", t) == rows["val_target"]).sum())
    sources, target = (
        np.array([entry["source"] for entry in found["classes"]])[rows["test_class"]],
        rows["test_target"],
    )
    assert len(found["test_by_source"]) == 2
    for source, section in found["test_by_source"].items():
        kept = (target >= 0) | (sources == source)
        truth, answer = target[kept].clip(min=-1), answers("test", threshold)[kept]
        assert section["auroc"] == pytest.approx(roc_auc_score(truth >= 0, rows["test_score"][kept]))
        assert section["oosa"] == pytest.approx(np.mean(truth == answer))
        assert section["macro_f1"] == pytest.approx(f1_score(truth, answer, average="macro"))


def test_a_directorys_problems_are_reported_at_once(workspace):
    root = write_imagenet(workspace.root / "photos", ["cat", "café au lait", "emu"])
    (root / "train" / "empty").mkdir()
    (root / "train" / "cat" / "broken.jpg").write_text("")
    shutil.copy(root / "train" / "emu" / "emu_0.JPEG", root / "val" / "emu" / "twin.jpg")
    with pytest.raises(SystemExit, match=r"empty.*twin\.jpg.*broken\.jpg"):
        workspace.run("protocol=folder", "data.root=photos", "protocol.known=[café au lait, cat, emu]")


@pytest.mark.parametrize(
    "command", ["approach=eos", "approach=proser", "approach=evm evm.use_negatives=true"]
)
def test_missing_negatives_are_refused(workspace, command):
    write_imagenet(workspace.root / "photos", ["cat", "dog"])
    with pytest.raises(SystemExit, match=r"needs negatives.*protocol\.negative"):
        workspace.run("protocol=folder", "data.root=photos", *command.split())


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [(["model.weights=frozen"], 160), (["model.weights=frozen", "data.image_size=64"], 64), ([], 32)],
)
def test_pretrained_model_has_its_own_image_size_by_default(overrides, expected):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = create_job(
            compose("config", ["model=timm", "model.architecture=test_resnet", *overrides])
        ).config
    assert config.data.image_size == config.model.arguments["image_size"] == expected


def test_images_resized_on_every_read_give_the_same_scores(workspace, monkeypatch):
    overrides = "data.image_size=12", "trainer.max_epochs=1", "trainer.accelerator=cpu", "data.workers=0"
    expected = read_scores(workspace.run(*overrides))
    monkeypatch.setattr("osr_bench.pipeline.dataset.MAX_RESIZED_BYTES", 0)
    assert read_scores(workspace.run(*overrides, "cache_dir=other")) == expected
