import tarfile

import numpy as np
import oracles
import pytest
import torch
from harness import read_history, read_result, read_scores
from sklearn.metrics import roc_auc_score

from osr_bench.posthoc import EVM


def write_features(path, **changes):
    features, labels, logits, _, _ = oracles.make_clusters(0, (60, 60, 60, 60, 60))
    labels = np.where(labels > 2, 2 - labels, labels)
    arrays = {}
    for part, split in enumerate(("train", "val", "test")):
        rows = (np.arange(300) % 3 == part) & ((labels != -2) | (split == "test"))
        arrays |= {f"{split}_features": features[rows], f"{split}_labels": labels[rows]}
        arrays[f"{split}_logits"] = logits[rows, :3]
    arrays = {name: array for name, array in (arrays | changes).items() if array is not None}
    np.savez(path, **arrays)
    return arrays


def test_five_approaches_share_their_networks_and_a_repeat_computes_nothing(workspace, stage_calls):
    command = "-m", "approach=softmax,eos,openmax,evm,proser", "evm.tail_size=10", "trainer.max_epochs=6"
    first = workspace.run(*command)
    assert (stage_calls.count("train"), stage_calls.count("extract")) == (3, 7)
    stage_calls.clear()
    second = workspace.run(*command)
    assert stage_calls == []

    for job in "01234":
        assert read_scores(first / job) == read_scores(second / job)
        found, rows = (
            read_result(first / job),
            {name: np.array(a) for name, a in read_scores(first / job).items()},
        )
        assert found["test"]["accuracy"] > 0.5
        for section, split, other in [
            ("val", "val", -1),
            ("test", "test", -2),
            ("test_negative", "test", -1),
        ]:
            target = rows[f"{split}_target"]
            judged = (target >= 0) | (target == other)
            auroc = roc_auc_score(target[judged] >= 0, rows[f"{split}_score"][judged])
            assert found[section]["auroc"] == pytest.approx(auroc)
    assert "evm.tail_size" not in read_result(first / "0")["settings"]

    for job, monitor in [("0", "val/accuracy"), ("1", "val/confidence"), ("4", "val/dummy_auroc")]:
        found, epochs = read_result(first / job), read_history(first / job)
        best = max(epochs, key=lambda row: row[monitor])
        assert found["network"]["best_epoch"] == best["epoch"]
        # The stored weights are that epoch's: scoring them again gives its figures.
        assert found["val"]["auoscr"] == pytest.approx(best["val/auoscr"], abs=1e-3)


def test_the_grid_command_trains_once_and_scores_once(workspace, stage_calls, real_data):
    with tarfile.open(real_data / "dogs96.tar.gz") as archive:
        archive.extractall(workspace.root, filter="data")
    out = workspace.run(
        *["approach=evm", "protocol=3", "-m", "evm.tail_size=10,75,1000"],
        *["data.root=dogs96", "data.allow_missing=true", "trainer.max_epochs=1"],
    )
    assert stage_calls == ["train", "extract", "extract", "extract", "score"]
    assert [read_result(out / job)["settings"]["evm.tail_size"] for job in "012"] == [10, 75, 1000]
    assert read_result(out / "0")["settings"]["evm.distance_multiplier"] == 0.4
    assert read_result(out / "0")["partial"]


@pytest.mark.parametrize(("base", "trainings"), [("eos", 1), ("proser", 2)])
def test_a_scorer_runs_on_another_base(workspace, stage_calls, base, trainings):
    out = workspace.run("-m", f"approach={base},openmax", f"base={base if base == 'eos' else 'softmax'}")
    on_base = workspace.run("approach=openmax", f"base={base}")
    assert stage_calls.count("train") == trainings
    assert read_result(on_base)["network"]["key"] == read_result(out / "0")["network"]["key"]
    assert read_result(on_base)["settings"]["base"] == base


def test_settings_that_matter_train_again_and_the_others_do_not(workspace, stage_calls):
    first = workspace.run()
    workspace.run("data.workers=1", "evm.tail_size=5", "optimizer.weight_decay=0", "trainer.accelerator=auto")
    assert stage_calls.count("train") == 1
    for change in ["seed=1", "optimizer=sgd", "data.rotation=0", "trainer.limit_train_batches=2"]:
        assert read_scores(workspace.run(change)) != read_scores(first)


def test_features_give_what_the_library_gives(workspace, stage_calls, device):
    arrays = write_features("my features, 2=b.npz")
    data = "protocol=features", "data.root=my features, 2=b.npz"
    out = workspace.run(*data, "approach=evm", "evm.tail_size=5,9", f"trainer.accelerator={device}", "-m")
    assert stage_calls == ["score"]
    for job, tail in [("0", 5), ("1", 9)]:
        evm = EVM(tail).fit(torch.from_numpy(arrays["train_features"]).to(device), arrays["train_labels"])
        assert read_scores(out / job)["test_score"] == evm.predict(arrays["test_features"]).score.tolist()


def test_changed_features_miss_the_stored_scores(workspace):
    arrays = write_features("f.npz")
    first = workspace.run("protocol=features", "data.root=f.npz", "approach=openmax")
    write_features("f.npz", train_features=arrays["train_features"] + 1)
    second = workspace.run("protocol=features", "data.root=f.npz", "approach=openmax")
    assert read_scores(first) != read_scores(second)
    assert read_result(first)["data_fingerprint"] != read_result(second)["data_fingerprint"]


@pytest.mark.parametrize("bad", [5, 7])
def test_one_failing_point_fails_alone(workspace, monkeypatch, bad):
    real = EVM.fit_group

    def learn(scorers, *args):
        if any(scorer.tail_size == bad for scorer in scorers):
            raise MemoryError("no room")
        real(scorers, *args)

    monkeypatch.setattr(EVM, "fit_group", staticmethod(learn))
    write_features("f.npz")
    with pytest.raises(SystemExit, match=f"1 of 4 jobs failed.\n  job {bad - 5}: MemoryError: no room"):
        workspace.run("protocol=features", "data.root=f.npz", "approach=evm", "evm.tail_size=5,6,7,8", "-m")
    out = workspace.root / "out1"
    assert [(out / job / "result.json").exists() for job in "0123"] == [tail != bad for tail in (5, 6, 7, 8)]
    assert (out / str(bad - 5) / "error.txt").read_text().startswith("MemoryError: no room")


def test_a_finished_directory_is_kept(workspace):
    write_features("f.npz")
    command = "protocol=features", "data.root=f.npz", "approach=evm", "hydra.run.dir=kept"
    workspace.run(*command)
    before = read_result(workspace.root / "kept")
    workspace.run(*command)
    with pytest.raises(SystemExit, match=r"expected evm\.tail_size=75, got evm\.tail_size=3"):
        workspace.run(*command, "evm.tail_size=3")
    write_features(
        "f.npz", val_features=np.ones((80, 8)), val_labels=np.zeros(80), val_logits=np.ones((80, 3))
    )
    with pytest.raises(SystemExit, match="result on other data"):
        workspace.run(*command)
    assert read_result(workspace.root / "kept") == before
