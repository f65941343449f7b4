"""Exports, modified stores, and untrusted directories."""

import errno
import json
import os
import shutil
import sys

import pytest
import torch
from harness import read_result

import osr_bench
from osr_bench.cli.main import main
from osr_bench.errors import InputError
from osr_bench.posthoc import EVM

RANDOM_SCORER = """
from dataclasses import dataclass
import torch
from osr_bench.posthoc import Prediction, Scorer

@dataclass(eq=False)
class Random(Scorer):
    def learn(self, train):
        self.direction_ = torch.randn(train.features.shape[1])

    def score(self, queries):
        return Prediction(queries.logits.argmax(dim=1), queries.features @ self.direction_)
"""


def load_trusted(directory, **options):
    return osr_bench.load(directory, **{"trust": "harness"} | options)


def edit_json(file, keys, value):
    content = inner = json.loads(file.read_text())
    *outer, last = (int(key) if key.isdigit() else key for key in keys.split("."))
    for key in outer:
        inner = inner[key]
    inner[last] = value
    file.write_text(json.dumps(content))


@pytest.fixture
def export(job, tmp_path):
    main(["export", str(job), str(tmp_path / "export"), "--trust", "harness"])
    return tmp_path / "export"


@pytest.fixture
def untrusted_modules(tmp_path, monkeypatch):
    for module in ("untrusted", "harness_prefixed"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)


def test_export_is_self_contained_and_has_no_path(isolated_photos, photos, tmp_path, monkeypatch):
    classifier = load_trusted(isolated_photos.run("approach=evm", "model=tiny_pretrained"), fpr=0.4)
    classifier.export(tmp_path / "export")
    for name in ("store", "photos", "out1"):
        shutil.rmtree(tmp_path / name)
    monkeypatch.delattr(EVM, "fit_group")
    exported = load_trusted(tmp_path / "export", fpr=0.4)
    assert exported.predict(photos.images) == classifier.predict(photos.images)
    assert str(exported) == str(classifier)
    assert "pretrained" in str(exported)
    for file in (tmp_path / "export").iterdir():
        assert file.suffix in (".json", ".safetensors")
        assert tmp_path.name.encode() not in file.read_bytes()


def test_export_overwrites_nothing_and_is_atomic(job, export, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    classifier = load_trusted(job)
    for existing in (export, export / "export.json"):
        with pytest.raises(InputError, match="overwrites nothing"):
            classifier.export(existing)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        classifier.export(tmp_path / "second")
    assert list(tmp_path.iterdir()) == [export]


def test_corrupt_or_later_export_is_rejected(export):
    weights = export / "network.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"flip")
    with pytest.raises(InputError, match=r"network\.safetensors is missing, or does not match its checksum"):
        load_trusted(export)
    edit_json(export / "export.json", "format", 3)
    with pytest.raises(InputError, match="has format 3"):
        load_trusted(export)


def test_moved_store_with_cleared_features_is_extracted_again(isolated_photos, tmp_path, caplog):
    job = isolated_photos.run("approach=evm", "model=tiny_pretrained")
    expected = load_trusted(job).predict(isolated_photos.images)
    moved = isolated_photos.store.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"backbone is missing.*--cache-dir"):
        load_trusted(job)
    main(["cache", "clear", "features", "scores", "images", "--dir", str(moved)])
    assert load_trusted(job, cache_dir=moved).predict(isolated_photos.images) == expected
    assert "Refitted" not in caplog.text
    main(["cache", "clear", "features", "scores", "--dir", str(moved)])
    next((tmp_path / "photos" / "train" / "other").iterdir()).unlink()
    with pytest.raises(InputError, match="data, which has changed"):
        load_trusted(job, cache_dir=moved)


def test_another_network_under_the_same_key_is_rejected(isolated_photos):
    job, _ = isolated_photos.run(), isolated_photos.run("seed=1")
    own, other = sorted(
        isolated_photos.list_entries("networks"), key=lambda e: e.name != read_result(job)["network"]["key"]
    )
    shutil.rmtree(own)
    other.rename(own)
    with pytest.raises(InputError, match="replaced by another"):
        load_trusted(job)


@pytest.mark.parametrize("key", ["scorer.name", "network.backbone.name", "network.modules.0.name"])
@pytest.mark.parametrize(
    "name",
    [
        "untrusted:anything",
        "osr_bench.__main__:main",
        "osr_bench.posthoc.Grid",
        "osr_bench.training.trainer:os.getcwd",
        "osr_bench.models.network:to_channels_last",
        "harness:os.getcwd",
        "harness_prefixed:anything",
    ],
)
def test_export_cannot_import_untrusted_code(export, untrusted_modules, key, name):
    edit_json(export / "export.json", f"classifier.{key}", name)
    with pytest.raises(InputError, match=r"not built in|of osr_bench or of a trusted package"):
        load_trusted(export)


def test_job_cannot_import_untrusted_code(isolated_photos):
    job = isolated_photos.run("approach=ood")
    with pytest.raises(InputError, match="--trust harness"):
        osr_bench.load(job)
    edit_json(job / "result.json", "config.ood.arguments", {"model": "x"})
    with pytest.raises(InputError, match="got `model`"):
        load_trusted(job)
    edit_json(job / "result.json", "config.ood.arguments", {})
    shutil.rmtree(isolated_photos.store / "features")
    edit_json(job / "result.json", "config.protocol.loader", "os:getcwd")
    with pytest.raises(InputError, match="The loader 'os:getcwd' is not"):
        load_trusted(job)


def test_extracting_again_imports_no_unchecked_code(isolated_photos, untrusted_modules):
    job = isolated_photos.run("approach=ghost")
    result_file, random_state = job / "result.json", torch.get_rng_state()
    edit_json(result_file, "config.callbacks", {"first": {"_target_": "untrusted.Callback"}})
    edit_json(result_file, "config.optimizer.name", "untrusted.Optimizer")
    shutil.rmtree(isolated_photos.store / "features")
    load_trusted(job)
    assert isolated_photos.list_entries("features")
    assert torch.equal(random_state, torch.get_rng_state())

    for kind in ("features", "scores"):
        shutil.rmtree(isolated_photos.store / kind)
    edit_json(result_file, "config.base.module", "untrusted.Module")
    with pytest.raises(InputError, match=r"'untrusted\.Module' is not built in"):
        load_trusted(job)
    edit_json(result_file, "network", None)
    with pytest.raises(InputError, match="is corrupt"):
        load_trusted(job)


def test_trusted_scorer_is_calibrated_on_its_own_scores(photos, tmp_path, monkeypatch, caplog):
    (tmp_path / "random_scorer.py").write_text(RANDOM_SCORER)
    monkeypatch.syspath_prepend(tmp_path)
    job = photos.run("approach=maxlogit", "approach.scorer=random_scorer:Random")
    first = load_trusted(job, trust=["harness", "random_scorer"])
    assert "does not reproduce the job's validation scores" in caplog.text
    first.export(tmp_path / "export")
    monkeypatch.delattr(sys.modules["random_scorer"].Random, "learn")
    second = load_trusted(tmp_path / "export", trust=["harness", "random_scorer"], accept=1)
    scores = [decision.score for decision in second.predict(photos.root / "photos" / "train")]
    assert min(abs(score - second.calibration.threshold) for score in scores) < 1e-5
