"""Whatever changes a result changes its settings and its store key, and nothing else does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from harness import read_history, read_result, read_scores, write_imagenet
from PIL import Image
from timm.models._hub import save_for_hf

import osr_bench
from osr_bench.cli.main import main
from osr_bench.config import source_hash
from osr_bench.config.directory import CONFIG_DIR, PACKAGE
from osr_bench.config.registry import resolve_component
from osr_bench.report.jobs import load_jobs
from osr_bench.report.runs import create_data_sets
from osr_bench.report.selection import create_comparisons
from osr_bench.storage import store
from osr_bench.storage.job_directory import JobDirectory
from osr_bench.training import OpenSetModule

PHOTOS = "protocol=folder", "data.root=photos", "trainer.max_epochs=1"


@pytest.fixture
def photos(workspace):
    return write_imagenet(workspace.root / "all", list("abcde"), train=15).joinpath("train").rename("photos")


def test_released_sources_are_recorded():
    released = json.loads(source_hash.RELEASED_SOURCES.read_text())
    assert source_hash.compute_source_checksums() == released, "See docs/contributing.md on `make checksums`."


@pytest.mark.parametrize(
    ("files", "expected"),
    [(["posthoc/weibull.py", "training/losses.py"], "1 1 0 1 0"), (["training/callbacks.py"], "0 0 0 1 1")],
)
def test_edited_built_in_source_changes_only_the_components_that_use_it(tmp_path, files, expected):
    shutil.copytree(PACKAGE, tmp_path / "osr_bench", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(CONFIG_DIR, tmp_path / "osr_bench" / "conf", dirs_exist_ok=True)
    for file in files:
        with (tmp_path / "osr_bench" / file).open("a") as stream:
            stream.write("EDITED = True\n")
    names = ["evm", "openmax", "maxlogit", "eos", "softmax"]
    script = (
        "import sys; from osr_bench.config import registry, source_hash;"
        "components = {component.name: component for component in registry.COMPONENTS};"
        "print(*(len(source_hash.get_code_version(components[name])) for name in sys.argv[1:]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *names], cwd=tmp_path, text=True)
    assert printed.strip() == expected


def test_revision_separates_results_and_an_older_export_keeps_its_fit(workspace, monkeypatch):
    def load_export(job, name):
        osr_bench.load(job, trust="harness").export(name)
        return osr_bench.load(name, trust="harness")

    overrides, image = ("approach=ood", "ood.detector=Mahalanobis"), Image.new("RGB", (8, 8), "gray")
    with monkeypatch.context() as patch:  # As release 0.1.0 fitted and stored it.
        patch.setattr("osr_bench.posthoc.ood.CUSTOM_FITS", {})
        for module in ("config.job", "pipeline.score_stage", "deploy.packing"):
            patch.setattr(f"osr_bench.{module}.get_scorer_revision", lambda *_: {})
        released = workspace.run(*overrides)
        expected = load_export(released, "released").predict(image)
    current = workspace.run(*overrides)
    assert read_result(current)["settings"] == read_result(released)["settings"] | {"ood.revision": 1}
    assert read_scores(current)["test_score"] != read_scores(released)["test_score"]
    assert osr_bench.load("released", trust="harness").predict(image) == expected
    assert load_export(current, "current").predict(image)[0].score != expected[0].score


def test_edit_of_an_imported_file_counts_once_it_is_loaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_loss.py").write_text("import torch\nfrom own_constants import WEIGHT\nclass Loss: ...\n")
    (tmp_path / "own_constants.py").write_text("WEIGHT = 1\n")
    first = source_hash.get_code_version(resolve_component("module", "own_loss.Loss"))
    (tmp_path / "own_constants.py").write_text("WEIGHT = 20\n")
    assert source_hash.get_code_version(resolve_component("module", "own_loss.Loss")) == first
    del sys.modules["own_loss"], sys.modules["own_constants"]
    assert source_hash.get_code_version(resolve_component("module", "own_loss.Loss")) != first


def test_replaced_local_weights_miss_the_store_and_equal_ones_hit_an_older_key(
    workspace, photos, monkeypatch
):
    def run_with_weights(seed):
        torch.manual_seed(seed)
        save_for_hf(timm.create_model("test_resnet"), str(workspace.root), safe_serialization=True)
        return workspace.run(*PHOTOS, "model=timm", "model.architecture=local-dir:.", "model.weights=frozen")

    with monkeypatch.context() as patch:
        patch.setattr("osr_bench.pipeline.backbone_stage.compute_model_checksum", lambda _: {})
        released = run_with_weights(0)
    repeated, replaced = run_with_weights(0), run_with_weights(1)
    assert read_result(repeated)["network"] == read_result(released)["network"]
    assert read_scores(replaced)["test_score"] != read_scores(repeated)["test_score"]
    for key in ("settings", "pretrained_checksum"):
        assert read_result(replaced)[key] != read_result(repeated)[key]


def test_second_command_in_one_process_reads_changed_data(workspace, photos):
    first = workspace.run(*PHOTOS)
    next(photos.glob("a/*")).unlink()
    assert read_result(workspace.run(*PHOTOS))["data_fingerprint"] != read_result(first)["data_fingerprint"]


def test_renamed_class_is_refused_in_a_finished_job_directory(workspace):
    root = write_imagenet(Path("photos"), list("abc"))
    shutil.copytree(
        write_imagenet(Path("more"), list("xyzabc")) / "val", root / "test", ignore=lambda *_: "xyz"
    )
    workspace.run(*PHOTOS, "hydra.run.dir=job")
    for directory in list(root.glob("*/c")):
        directory.rename(directory.with_name("cat"))
    with pytest.raises(SystemExit, match="other class names"):
        workspace.run(*PHOTOS, "hydra.run.dir=job")


def test_corrupt_pixels_are_rebuilt_and_valid_ones_are_read_once(workspace, photos, monkeypatch):
    expected = read_scores(workspace.run(*PHOTOS))
    corrupt, copied, *_ = sorted(workspace.store.glob("images/*/pixels.raw"))
    status = corrupt.stat()
    corrupt.write_bytes(bytes(status.st_size))
    os.utime(corrupt, ns=(status.st_atime_ns, status.st_mtime_ns))
    copied.write_bytes(copied.read_bytes())
    assert read_scores(workspace.run(*PHOTOS, "cache_dir=other")) == expected

    def rerun():
        main(["cache", "clear", "networks", "features", "scores", "--yes", "--dir", str(workspace.store)])
        return read_scores(workspace.run(*PHOTOS))

    assert rerun() == expected
    hashed, compute = [], store.compute_file_checksum
    monkeypatch.setattr(
        store, "compute_file_checksum", lambda file: hashed.append(file.name) or compute(file)
    )
    assert rerun() == expected
    assert "pixels.raw" not in hashed


def test_cache_clear_keeps_what_a_running_job_uses(workspace, photos, monkeypatch):
    workspace.run(*PHOTOS, "data.image_size=9")
    command = [sys.executable, "-m", "osr_bench", "cache", "clear", "images", "--dir", str(workspace.store)]
    printed = []
    monkeypatch.setattr(
        OpenSetModule, "on_train_start", lambda _: printed.append(subprocess.check_output(command))
    )
    workspace.run(*PHOTOS)
    assert printed == [b"Cleared 5 entries. Kept 5 that running jobs use.\n"]
    assert subprocess.check_output(command) == b"Cleared 5 entries.\n"


def test_spelling_of_roles_and_paths_changes_nothing(workspace, photos):
    def run_list(name, root, roles):
        Path(name).write_text("".join(f"{root / f},{f.parent.name}\n" for f in sorted(photos.glob("*/*"))))
        return read_result(
            workspace.run("protocol=folder", f"protocol.file={name}", f"protocol.unknown={roles}")
        )

    shutil.copytree(photos, workspace.root / "elsewhere" / "photos")
    first = run_list("list.csv", workspace.root / "elsewhere", "[d,e]")
    shutil.copytree(photos, workspace.root / "moved" / "photos")
    second = run_list("./list.csv", workspace.root / "moved", "[e,d]")
    assert second["settings"] == first["settings"]
    assert second["data_fingerprint"] == first["data_fingerprint"]


def test_replaced_scorer_and_truncated_run_are_separate_jobs(workspace):
    jobs = [
        workspace.run(*overrides)
        for overrides in [
            ["approach=msp"],
            ["approach=msp", "approach.scorer=osr_bench.posthoc.MaxLogit"],
            ["trainer.fast_dev_run=true"],
        ]
    ]
    assert read_result(jobs[1])["settings"]["msp.scorer"] == "maxlogit"
    finished, excluded = load_jobs(jobs)
    [data] = create_data_sets(finished)
    assert not excluded
    [msp] = [each for each in create_comparisons(data) if each.reference and not each.baseline]
    assert len(msp.choices[0].candidates) == 2
    assert "trainer.fast_dev_run" not in msp.find_baseline(msp.runs[0]).settings


@pytest.mark.parametrize("approach", ["softmax", "proser", "maxlogit"])
def test_search_and_report_select_by_one_value(workspace, approach):
    job = workspace.run(f"approach={approach}")
    [choice] = create_comparisons(create_data_sets(load_jobs([job])[0])[0])[0].choices
    value = JobDirectory(job).read_result().get_selection_value(JobDirectory(job).read_history())
    assert value == pytest.approx(choice.criterion.get_values(choice.run)[0])
    assert read_result(job)["network"]["device_count"] == 1
    if approach == "proser":
        assert value == max(row["val/dummy_auroc"] for row in read_history(job))


def test_result_at_chance_is_flagged_everywhere(workspace, capsys):
    arrays, rng = {}, np.random.default_rng(0)
    for split in ("train", "val", "test"):
        labels = np.arange(60) % 3 - 1
        logits = np.where(labels[:, None] < 0, 9.0, 1) * np.eye(2)[0]
        arrays |= {
            f"{split}_features": rng.random((60, 3)),
            f"{split}_labels": labels,
            f"{split}_logits": logits,
        }
    np.savez("f.npz", **arrays)
    job = workspace.run("protocol=features", "data.root=f.npz", "approach=maxlogit")
    assert read_result(job)["at_chance"] == ["accuracy", "auroc"]
    assert "at or below chance in test accuracy and auroc" in capsys.readouterr().err
    main(["report", str(job)])
    assert "At or below chance in test AUROC, with at least one seed: MaxLogit" in capsys.readouterr().out


def test_sweeper_launches_in_batches_of_max_batch_size(workspace, capsys):
    out = workspace.run("-m", "approach=msp,maxlogit,entropy", "hydra.sweeper.max_batch_size=2")
    assert [read_result(out / str(index))["settings"]["approach"] for index in range(3)] == [
        "msp",
        "maxlogit",
        "entropy",
    ]
    printed = "".join(capsys.readouterr())
    assert "Launching 2 jobs" in printed
    assert "Launching 1 jobs" in printed
