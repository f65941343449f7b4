"""Predictions from a job and from its export are the job's own test scores."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from harness import read_result, read_scores
from PIL import Image
from safetensors.torch import save_file

import osr_bench
from osr_bench.cli.main import main
from osr_bench.config.sections import ProtocolConfig
from osr_bench.errors import InputError
from osr_bench.pipeline.dataset import load_protocol
from osr_bench.posthoc import EVM

TRAINED = ["softmax", "eos", "proser", "objectosphere", "oe", "energy", "garbage", "distance", "bcr", "arpl"]
SCORERS = ["evm", "openmax", "ghost", "costarr", "postmax", "entropy", "maxlogit", "energy_score", "ood"]


def assert_reproduces_test_scores(job, inputs, tmp_path, trust="harness"):
    classifier, recorded = osr_bench.load(job, trust=trust), read_scores(job)
    classifier.export(tmp_path / "export")
    decisions = osr_bench.load(tmp_path / "export", trust=trust).predict(inputs)
    assert decisions == classifier.predict(inputs)
    np.testing.assert_allclose(
        [each.score for each in decisions], recorded["test_score"], rtol=1e-5, atol=1e-5
    )
    names = [entry["name"] for entry in read_result(job)["classes"]]
    assert [decision.closest for decision in decisions] == [names[label] for label in recorded["test_label"]]


def list_test_images(job, photos):
    protocol = read_result(job)["config"]["protocol"] | {"root": str(photos.root / "photos")}
    files = load_protocol(ProtocolConfig.check(protocol))
    return [photos.root / "photos" / path for path in files.splits["test"].inputs.paths]


@pytest.mark.parametrize(
    "command",
    [
        *(f"approach={name}" for name in TRAINED + SCORERS),
        "approach=costarr base=garbage",
        "approach=openmax base=proser",
        "approach=proser base=bcr",
        "approach=evm evm.use_negatives=true evm.cover_threshold=0.5",
        "approach=proser model=tiny_pretrained",
        "model=tiny_pretrained model.weights=finetune trainer.precision=32",
        "model=wideresnet model.depth=10 model.widen=1 trainer.max_epochs=1",
    ],
)
def test_image_predictions_equal_the_test_scores(photos, tmp_path, command):
    job = photos.run(*command.split())
    assert_reproduces_test_scores(job, list_test_images(job, photos), tmp_path)


def test_external_timm_model_needs_trust_and_its_export_does_not(photos, tmp_path):
    (source := tmp_path / "model").mkdir()
    model = timm.create_model("test_resnet")
    config = {
        "architecture": "test_resnet",
        "pretrained_cfg": model.pretrained_cfg | {"mean": [0.1, 0.2, 0.9]},
    }
    (source / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), source / "model.safetensors")
    job = photos.run("model=timm", f"model.architecture=local-dir:{source}", "model.weights=frozen")
    with pytest.raises(InputError, match="--trust timm"):
        osr_bench.load(job)
    assert_reproduces_test_scores(job, list_test_images(job, photos), tmp_path, trust="timm")
    shutil.rmtree(source)
    assert len(osr_bench.load(tmp_path / "export").predict(photos.images)) == 20


def test_decision_is_independent_of_its_batch_and_input_type(job, photos):
    classifier = osr_bench.load(job, trust="harness")
    batched = classifier.predict(photos.images)
    assert [classifier.predict(decision.input)[0] for decision in batched] == batched
    with Image.open(batched[3].input) as image:
        assert classifier.predict(image)[0][1:] == batched[3][1:]
    assert classifier.predict([]) == []


def test_load_preserves_the_random_state(job):
    before = torch.get_rng_state()
    osr_bench.load(job, trust="harness")
    assert torch.equal(before, torch.get_rng_state())


def test_text_predictions_equal_the_test_scores(workspace, tmp_path, capsys):
    rows = [(f"{word} the {word} {n % 7} n{n}", word) for word in "abcd" for n in range(30)]
    splits = ["train", "train", "train", "val", "test"] * 24
    lines = [f"{text},{word},{split}" for (text, word), split in zip(rows, splits, strict=True)]
    (tmp_path / "texts.csv").write_text("text,label,split\n" + "\n".join(lines))
    job = workspace.run("protocol=text", "data.root=texts.csv", "protocol.negative=[d]", "model=gru")
    (tmp_path / "texts.csv").unlink()
    texts = sorted(text for text, _ in rows[4::5])
    assert_reproduces_test_scores(job, texts, tmp_path, trust=())

    (tmp_path / "lines.txt").write_bytes(("\ufeff" + "\r\n\r\n".join(texts)).encode())
    (tmp_path / "table.csv").write_text("id;Text\n" + "\n".join(f"7;{text}" for text in texts))
    printed = []
    for inputs in (texts, ["lines.txt"], ["table.csv"]):
        main(["predict", "export", *inputs])
        printed.append(capsys.readouterr().out)
    assert len(set(printed)) == 1
    assert [line.split("\t")[0] for line in printed[0].splitlines()] == texts
    main(["predict", "export", "long " * 2000, ""])
    assert len(capsys.readouterr().out.splitlines()) == 2
    with pytest.raises(SystemExit, match=r"lnes\.txt cannot be read"):
        main(["predict", "export", "lnes.txt"])


@pytest.mark.parametrize("approach", ["evm", "openmax", "postmax"])
def test_feature_predictions_equal_the_test_scores(workspace, tmp_path, monkeypatch, approach):
    rng, arrays = np.random.default_rng(0), {}
    for split in ("train", "val", "test"):
        indices = np.arange(80) % 4
        features = (4 * np.eye(6)[indices] + rng.normal(size=(80, 6))).astype(np.float16)
        parts = {
            "features": features,
            "logits": features[:, :3],
            "labels": np.array([2, 5, 9, -1])[indices],
        }
        arrays |= {f"{split}_{name}": part for name, part in parts.items()}
    np.savez("own.npz", **arrays)
    job = workspace.run("protocol=features", "data.root=own.npz", f"approach={approach}")
    monkeypatch.chdir(job)
    assert_reproduces_test_scores(job, tmp_path / "own.npz", tmp_path, trust=())

    (tmp_path / "own.npz").unlink()
    monkeypatch.delattr(EVM, "fit_group")  # The first load has cached the fit in the store.
    classifier = osr_bench.load(job)
    decisions = classifier.predict(features, features[:, :3])
    assert [decision.score for decision in decisions] == pytest.approx(read_scores(job)["test_score"])
    assert {decision.name for decision in decisions} == {"2", "5", "9", None}
    with pytest.raises(InputError, match="5 features, and the job's had 6"):
        classifier.predict(features[:, :5], features[:, :3])
    with pytest.raises(InputError, match="4 logits, and there are 3"):
        classifier.predict(features, features[:, :4])
    np.savez("other.npz", embeddings=features)
    with pytest.raises(InputError, match="Expected an array named features, got embeddings"):
        classifier.predict("other.npz")
