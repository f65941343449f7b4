"""Real models against their own libraries. Each test skips if its model cannot be downloaded."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from harness import load_test_inputs, read_result, read_scores, read_test_features
from PIL import Image
from sklearn.datasets import load_sample_images

from osr_bench.cli.main import main

# ImageNet's outputs for these wnids.
OUTPUTS = {"n02085620": 151, "n03028079": 497, "n11939491": 985, "n02088364": 162}
PROTOCOL = [
    "protocol=folder",
    "data.root=scenes",
    "protocol.unknown=[n02088364]",
    "data.image_size=${pretrained_size_or:8}",
]
EXACT = ["trainer.precision=32", "data.allow_duplicates=true"]


@pytest.fixture
def scenes(workspace):
    """Crops of two photographs. Their sizes are such that all libraries round the center crop alike."""
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    for index, split in enumerate(["train", "train", "train", "val", "test"] * 4):
        (directory := Path("scenes", split, list(OUTPUTS)[index // 5])).mkdir(parents=True, exist_ok=True)
        top, left = rng.integers(100), rng.integers(200)
        Image.fromarray(photographs[index % 2][top : top + 256, left : left + 384]).save(
            directory / f"{index}.png"
        )


def test_timm_classifier_equals_a_plain_loop(workspace, scenes, require_model, caplog):
    name = require_model("timm/resnet18.a1_in1k").removeprefix("timm/")
    job = workspace.run(
        *PROTOCOL,
        *EXACT,
        "model=timm",
        f"model.architecture={name}",
        "model.weights=pretrained",
        "approach=maxlogit",
    )
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(torch.stack([transform(image) for image in load_test_inputs(job)]))[:, [151, 497, 985]]
    assert read_scores(job)["test_score"] == pytest.approx(logits.amax(dim=1).tolist(), abs=0.01)
    assert read_result(job)["pretraining_overlap"]["unknown"] == ["n02088364"]
    main(["report", str(job)])
    assert "pretrained on 1 of the 1 unknown classes" in (job / "report" / "report.html").read_text()


def test_transformers_classifier_equals_its_pipeline(workspace, scenes, require_model):
    name = require_model("microsoft/resnet-50")
    job = workspace.run(
        *PROTOCOL,
        *EXACT,
        "model=transformers",
        f"model.architecture={name}",
        "model.weights=pretrained",
        "approach=maxlogit",
    )
    pipeline = transformers.pipeline("image-classification", name, device="cpu")
    labels = [pipeline.model.config.id2label[output] for output in (151, 497, 985)]
    outputs = pipeline(load_test_inputs(job), top_k=1000, function_to_apply="none")
    expected = [max(each["score"] for each in row if each["label"] in labels) for row in outputs]
    assert read_scores(job)["test_score"] == pytest.approx(expected, abs=0.05)


def test_dinov2_features_equal_its_pooled_output(workspace, scenes, require_model):
    name = require_model("facebook/dinov2-small")
    job = workspace.run(*PROTOCOL, *EXACT, "model=transformers", f"model.architecture={name}")
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(load_test_inputs(job), return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output
    assert read_test_features(job) == pytest.approx(expected.numpy(), abs=0.01)


def test_sentence_embeddings_equal_those_of_sentence_transformers(workspace, require_model):
    from sentence_transformers import SentenceTransformer

    name = require_model("sentence-transformers/all-MiniLM-L6-v2")
    phrases = ["What's my BALANCE?", "Réservez un vol à Zürich", "天气怎么样", "very long " * 200]
    rows = [f"{phrase} {number},{number % 2}\n" for phrase in phrases for number in range(10)]
    Path("texts.csv").write_text("text,label\n" + "".join(rows), encoding="utf-8")
    job = workspace.run(
        "protocol=text", "data.root=texts.csv", "model=transformers", f"model.architecture={name}"
    )
    expected = SentenceTransformer(name, device="cpu").encode(load_test_inputs(job))
    assert read_test_features(job) == pytest.approx(expected, abs=1e-5)
