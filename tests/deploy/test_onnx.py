"""An exported graph gives the classifier's decisions in onnxruntime."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import osr_bench
from osr_bench import posthoc
from osr_bench.cli.main import main
from osr_bench.config.registry import resolve_component
from osr_bench.data.decoding import Crop, decode
from osr_bench.deploy.onnx_export import files, graph, operators
from osr_bench.errors import InputError

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

MANUAL = (Path(__file__).parents[2] / "docs" / "predicting.md").read_text()
SCRIPT = re.search(r"## ONNX.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]
BLOCK_IMPORTS = "import sys; sys.modules.update(osr_bench=None, torch=None)\n"


class LogitSubclass(posthoc.MaxLogit):
    pass


def test_native_scorers_equal_predict():
    generator = torch.Generator().manual_seed(0)
    weight, labels = torch.randn(4, 80, generator=generator), torch.arange(120) % 4
    train = weight[labels] + torch.randn(120, 80, generator=generator)
    train[labels == 3] *= -1  # A class without correctly classified samples.
    noise = torch.randn(30, 80, generator=generator)
    features = torch.cat([train[:30] + noise, train[:8], -weight, noise * 1e-3, noise * 1e3, noise[:1] * 0])
    scorers = [resolve_component("scorer", name).load()() for name in files.NATIVE_SCORERS]
    scorers += [
        posthoc.MaxSoftmax(extra_outputs=1),
        posthoc.ASH(variant="b"),
        posthoc.OpenMax(alpha=9, distance="euclidean"),
        posthoc.EVM(distance="euclidean", cover_threshold=0.5),
    ]
    for scorer in scorers:
        scorer.fit(train, labels, train @ weight.T, posthoc.Head(weight))
    with_negatives = posthoc.EVM(distance_multiplier=1, use_negatives=True, negative_class=True)
    scorers.insert(0, with_negatives.fit(train, labels - 1))

    def score_dense(queries):  # One trace for all scorers is much faster than one for each.
        label, score = zip(*(scorer.score_dense(queries) for scorer in scorers), strict=True)
        return torch.stack(label), torch.stack([each.double() for each in score])

    inputs = {"features": features, "logits": features @ weight.T}
    module = graph.DecisionGraph(None, SimpleNamespace(score_dense=score_dense, classes_=None), -math.inf)
    model = files._trace_graph(module.eval(), {name: tensor[:2].clone() for name, tensor in inputs.items()})
    session = onnxruntime.InferenceSession(model.SerializeToString())
    labels, scores, accepted = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    for scorer, label, score in zip(scorers, labels, scores, strict=True):
        expected = scorer.predict(*inputs.values())
        np.testing.assert_allclose(score, expected.score, rtol=1e-10, atol=1e-12, err_msg=str(scorer))
        # The zero feature has the same cosine distance to every extreme vector.
        np.testing.assert_array_equal(label[:-1], expected.label[:-1], err_msg=str(scorer))
    assert accepted.all() and np.isneginf(scores).any() and (scores[-1] < -1e12).any()


def test_documented_script_gives_the_decisions_without_osr_bench(photos, tmp_path, caplog):
    job = photos.run("approach=proser", "base=distance", "trainer.precision=32")
    main(["export", str(job), str(tmp_path / "export"), "--trust", "harness", "--accept", "0.5", "--onnx"])
    expected = osr_bench.load(tmp_path / "export", trust="harness").predict(photos.images)
    assert len({decision.name is None for decision in expected}) == 2
    arguments = [tmp_path / "export" / "model.onnx", *(decision.input for decision in expected)]
    output = subprocess.check_output([sys.executable, "-c", BLOCK_IMPORTS + SCRIPT, *arguments], text=True)
    _, names, scores = zip(*(line.split("\t") for line in output.splitlines()), strict=True)
    assert list(names) == [decision.name or "unknown" for decision in expected]
    assert list(map(float, scores)) == pytest.approx([decision.score for decision in expected], abs=1e-4)
    assert str(Path(osr_bench.__file__).parent).encode() not in arguments[0].read_bytes()
    assert "float32" not in caplog.text


@pytest.mark.parametrize("keep_aspect", [False, True, "shorter_side"])
@pytest.mark.parametrize("is_photo", [False, True])
def test_documented_script_decodes_as_the_classifier(tmp_path, keep_aspect, is_photo):
    exec(SCRIPT.partition("model_file")[0], namespace := {})
    pixels, exif = np.random.default_rng(0).integers(256, size=(61, 97, 4), dtype=np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels).save(tmp_path / "transparent.png")
    Image.fromarray(pixels[..., :3]).save(tmp_path / "rotated.jpg", exif=exif)
    crop = Crop(11, 8, keep_aspect, is_photo, interpolation="bicubic")
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(namespace["read_image"](file, **vars(crop)), decode(file, crop))


def test_features_and_logits_are_inputs_and_a_wrong_graph_leaves_no_directory(
    workspace, tmp_path, monkeypatch
):
    rng, labels, arrays = np.random.default_rng(0), np.arange(80) % 4 - 1, {}
    for split in ("train", "val", "test"):
        features = np.eye(4)[labels] + rng.normal(size=(80, 4))
        parts = {"features": features, "logits": features[:, :3], "labels": labels}
        arrays |= {f"{split}_{name}": part for name, part in parts.items()}
    np.savez("own.npz", **arrays)
    classifier = osr_bench.load(workspace.run("protocol=features", "data.root=own.npz"), fpr=0.3)
    classifier.export("export", onnx=True)
    session = onnxruntime.InferenceSession("export/model.onnx")
    assert [(each.name, each.shape) for each in session.get_inputs()] == [
        ("features", ["batch", 4]),
        ("logits", ["batch", 3]),
    ]
    assert [each.name for each in session.get_outputs()] == ["class_index", "score", "accepted"]
    assert float(session.get_modelmeta().custom_metadata_map["threshold"]) == classifier.calibration.threshold

    monkeypatch.setitem(operators._REPLACEMENTS, "logsumexp", torch.amax)
    with pytest.raises(InputError, match="disagrees with the classifier on an example input: `score`"):
        classifier.export("wrong", onnx=True)
    assert not list(tmp_path.glob("*wrong*"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scorer": {"name": "ood", "arguments": {}}}, "The scorer ood cannot be exported to ONNX"),
        ({"scorer": {"name": f"{__name__}:LogitSubclass", "arguments": {}}}, "without their subclasses"),
        ({"images": None, "texts": {"vocabulary": ["a"], "max_length": 4}}, "model=gru"),
    ],
)
def test_unsupported_classifier_is_rejected_before_it_is_built(job, tmp_path, changes, message):
    osr_bench.load(job, trust="harness").export(tmp_path / "export")
    manifest = json.loads((file := tmp_path / "export" / "export.json").read_text())
    file.write_text(json.dumps(manifest | {"classifier": manifest["classifier"] | changes}))
    with pytest.raises(SystemExit, match=message):
        main(
            [
                "export",
                str(file.parent),
                str(tmp_path / "new"),
                "--onnx",
                "--trust=harness",
                f"--trust={__name__}",
            ]
        )
    assert not (tmp_path / "new").exists()
