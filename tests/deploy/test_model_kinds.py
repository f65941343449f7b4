"""Each kind of model's export reproduces its job's test scores without the store and the model's files."""

import json
import shutil
import socket
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import timm
import torch
import torchvision
from harness import read_scores
from safetensors.torch import save_file

import osr_bench
from osr_bench.errors import InputError

transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
IMAGE_LABELS = dict(enumerate(["extra", "unknown", "=cat", "café, noir"]))
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", *"abcd", *map(str, range(30))]
TEST_TEXTS = [f"{word} {'the ' * (index % 3)}{index}" for word in "abcd" for index in range(24, 30)]
ARCHITECTURE = """
from torch import nn

def create_model():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3))
"""


@pytest.fixture(autouse=True)
def forbid_connections(monkeypatch):
    def fail(*arguments, **_):
        pytest.fail(f"Unexpected network access: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    torch.manual_seed(0)


def export_and_isolate(job, root, inputs, *, trust=(), onnx=False):
    """Return the export's classifier, after deleting the store and the model's files."""
    osr_bench.load(job, trust=trust, accept=0.5).export(root / "export", onnx=onnx)
    shutil.rmtree(root / "store")
    shutil.rmtree(root / "model", ignore_errors=True)
    assert not any(str(root).encode() in file.read_bytes() for file in (root / "export").iterdir())
    classifier = osr_bench.load(root / "export", trust=() if trust == "timm" else trust)
    scores = [decision.score for decision in classifier.predict(inputs)]
    np.testing.assert_allclose(sorted(scores), sorted(read_scores(job)["test_score"]), rtol=1e-4, atol=1e-4)
    return classifier


def check_image_job(photos, *overrides, **options):
    job = photos.run(*overrides, "trainer.precision=32", "trainer.max_epochs=1")
    return export_and_isolate(job, photos.root, photos.images, **options)


@pytest.mark.parametrize(
    "command", ["model.weights=pretrained", "model.weights=frozen", "model.weights=frozen approach=eos"]
)
def test_timm(isolated_photos, tmp_path, command):
    (source := tmp_path / "model").mkdir()
    model = timm.create_model("test_resnet", num_classes=4)
    labels = {"num_classes": 4, "label_names": list(IMAGE_LABELS.values())}
    config = {
        "architecture": "test_resnet",
        "pretrained_cfg": model.pretrained_cfg | {"mean": [0.1, 0.2, 0.9]},
    }
    (source / "config.json").write_text(json.dumps(config | labels))
    save_file(model.state_dict(), source / "model.safetensors")
    overrides = ["model=timm", f"model.architecture=local-dir:{source}", *command.split()]
    check_image_job(isolated_photos, *overrides, trust="timm")


@pytest.mark.parametrize("model", ["timm", "resnet18", "torch"])
def test_checkpoint(isolated_photos, tmp_path, monkeypatch, model):
    (tmp_path / "own_architecture.py").write_text(ARCHITECTURE)
    monkeypatch.syspath_prepend(tmp_path)
    create_model, overrides = {
        "timm": (lambda: timm.create_model("test_resnet", num_classes=3), ["model.architecture=test_resnet"]),
        "resnet18": (lambda: torchvision.models.resnet18(num_classes=3), []),
        "torch": (
            __import__("own_architecture").create_model,
            ["model.architecture=own_architecture.create_model"],
        ),
    }[model]
    (file := tmp_path / "model" / "weights.pt").parent.mkdir()
    torch.save(create_model().state_dict(), file)
    overrides += [
        f"model={model}",
        f"model.checkpoint={file}",
        "model.class_map=sorted",
        "approach=energy_score",
    ]
    check_image_job(isolated_photos, *overrides, trust="own_architecture" if model == "torch" else ())
    del sys.modules["own_architecture"]
    if model == "torch":
        with pytest.raises(InputError, match="--trust own_architecture"):
            osr_bench.load(tmp_path / "export")
        assert "own_architecture" not in sys.modules


@pytest.mark.parametrize("weights", ["pretrained", "frozen", "finetune"])
def test_transformers_images(isolated_photos, tmp_path, weights):
    config = transformers.ViTConfig(
        **TINY, image_size=8, patch_size=4, id2label=IMAGE_LABELS, initializer_range=0.5
    )
    transformers.ViTForImageClassification(config).save_pretrained(source := tmp_path / "model")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(source)
    check_image_job(
        isolated_photos, "model=transformers", f"model.architecture={source}", f"model.weights={weights}"
    )


def run_text_job(workspace, weights):
    labels = dict(enumerate("cxab"))
    config = transformers.BertConfig(**TINY, vocab_size=len(WORDS), id2label=labels, initializer_range=0.5)
    transformers.BertForSequenceClassification(config).save_pretrained(source := workspace.root / "model")
    transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(source)
    rows = [f"{w} {index},{w},{'train' if index < 16 else 'val'}" for w in "abcd" for index in range(24)]
    rows += [f"{text},{text[0]},test" for text in TEST_TEXTS]
    (workspace.root / "texts.csv").write_text("\n".join(["text,label,split", *rows]))
    data = ["protocol=text", "data.root=texts.csv", "protocol.unknown=[d]", "trainer.precision=32"]
    return workspace.run(
        *data, "model=transformers", f"model.architecture={source}", f"model.weights={weights}"
    )


@pytest.mark.parametrize("weights", ["pretrained", "finetune"])
def test_transformers_text(workspace, tmp_path, weights):
    export_and_isolate(run_text_job(workspace, weights), tmp_path, TEST_TEXTS)


def test_transformers_export_cannot_name_other_files(workspace, tmp_path):
    expected = export_and_isolate(run_text_job(workspace, "pretrained"), tmp_path, TEST_TEXTS).predict("a")
    manifest = json.loads((file := tmp_path / "export" / "export.json").read_text())
    arguments = manifest["classifier"]["network"]["backbone"]["arguments"]
    arguments["architecture"] = "absent"
    arguments["definition"]["config"] |= {
        "auto_map": {"AutoModel": "absent.Model"},
        "_name_or_path": "absent",
    }
    file.write_text(json.dumps(manifest))
    assert osr_bench.load("export").predict("a") == expected
    arguments["trust_remote_code"] = True
    file.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="--trust transformers"):
        osr_bench.load("export")


def test_text_export_runs_in_onnxruntime(workspace, tmp_path):
    pytest.importorskip("onnxscript")
    onnxruntime, tokenizers = pytest.importorskip("onnxruntime"), pytest.importorskip("tokenizers")
    classifier = export_and_isolate(run_text_job(workspace, "frozen"), tmp_path, TEST_TEXTS, onnx=True)
    texts = [*TEST_TEXTS, "", "the " * 600]
    expected = classifier.predict(texts)

    encodings = tokenizers.Tokenizer.from_file("export/tokenizer.json").encode_batch(texts)
    inputs = {
        "input_ids": [e.ids for e in encodings],
        "attention_mask": [e.attention_mask for e in encodings],
    }
    labels, scores, accepted = onnxruntime.InferenceSession("export/model.onnx").run(None, inputs)
    assert [classifier.description.classes[label] for label in labels] == [each.closest for each in expected]
    assert accepted.tolist() == [decision.name is not None for decision in expected]
    np.testing.assert_allclose(scores, [decision.score for decision in expected], atol=1e-4)


@pytest.mark.parametrize("approach", ["softmax", "eos", "costarr", "evm"])
@pytest.mark.parametrize("has_head", [False, True])
def test_features_without_logits(workspace, tmp_path, approach, has_head):
    rng, labels = np.random.default_rng(0), np.arange(80) % 4 - 1
    arrays = {"head_weight": np.eye(3, 6), "head_bias": rng.normal(size=3)} if has_head else {}
    for split in ("train", "val", "test"):
        features = 4 * np.eye(6)[labels] + rng.normal(size=(80, 6))
        arrays |= {f"{split}_features": features, f"{split}_labels": labels}
    (tmp_path / "model").mkdir()
    np.savez("model/own.npz", **arrays)
    job = workspace.run("protocol=features", "data.root=model/own.npz", f"approach={approach}")
    onnx = has_head and approach == "softmax" and bool(find_spec("onnxscript"))  # Tracing is slow.
    export_and_isolate(job, tmp_path, features, onnx=onnx)
