import pytest
from harness import read_scores, write_imagenet
from safetensors.torch import load_file

from osr_bench.protocols import catalog
from osr_bench.report.jobs import load_jobs
from osr_bench.report.runs import create_data_sets
from osr_bench.report.selection import create_comparisons

FROZEN = [
    "protocol=folder",
    "data.root=all/train",
    "protocol.ignore_splits=true",
    "protocol.negative=2",
    "protocol.unknown=1",
]
FROZEN += [
    "model.backbone=harness.pretrained_backbone",
    "+model.weights=frozen",
    "model.feature_dim=auto",
    "trainer.precision=32",
]


def count_embeddings(workspace):
    entries = workspace.list_entries("embeddings")
    return sum(len(load_file(entry / "embeddings.safetensors")["hashes"]) for entry in entries)


def test_each_image_runs_once_for_all_seeds_class_splits_and_losses(workspace):
    write_imagenet(workspace.root / "all", list("abcdef"))
    sweep = workspace.run("-m", *FROZEN, "protocol.split=0,1,2", "seed=0,1", "approach=softmax,eos")
    assert count_embeddings(workspace) == 60
    assert not workspace.list_entries("images")
    alone = workspace.run(*FROZEN, "protocol.split=2", "cache_dir=other")
    assert read_scores(sweep / "8")["test_score"] == pytest.approx(read_scores(alone)["test_score"], abs=0.02)
    workspace.run(*FROZEN, "data.flip=false", "data.batch_size=8", "data.min_area=1")
    assert count_embeddings(workspace) == 60
    workspace.run(*FROZEN, "data.interpolation=bicubic")
    assert count_embeddings(workspace) > 60


def test_a_corrupt_entry_is_computed_again(workspace):
    write_imagenet(workspace.root / "all", list("abcdef"))
    expected = read_scores(workspace.run(*FROZEN, "approach=maxlogit"))
    for entry in (
        workspace.list_entries("embeddings")
        + workspace.list_entries("features")
        + workspace.list_entries("scores")
    ):
        for file in [*entry.glob("*.safetensors"), *entry.glob("*.npz")]:
            file.write_bytes(file.read_bytes()[:-4] + b"\1\1\1\1")
    assert read_scores(workspace.run(*FROZEN, "approach=maxlogit"))["test_score"] == expected["test_score"]


def test_a_report_counts_the_probe_once_beside_the_seeds_of_other_losses(workspace):
    write_imagenet(workspace.root / "all", list("abcdef"))
    sweep = workspace.run("-m", *FROZEN, "seed=0,1", "approach=softmax,eos,proser")
    [data] = create_data_sets(load_jobs([sweep], False)[0])
    [comparison] = create_comparisons(data)
    assert [len(run.jobs) for run in comparison.runs] == [1, 2, 2]
    assert comparison.runs[2].is_built_on(comparison.baseline)


def test_every_unreadable_image_is_named(workspace):
    wnids = [entry.id for entry in catalog.read_classes("2")[:2]]
    for file in (
        files := sorted((write_imagenet(workspace.root / "imagenet", wnids) / "val").glob("*/*_0.JPEG"))
    ):
        file.write_text(file.name)
    with pytest.raises(SystemExit, match=rf"^Error: Cannot read 2 image.*{files[0].name}.*{files[1].name}"):
        workspace.run("protocol=2", "data.root=imagenet", "data.allow_missing=true", *FROZEN[-4:])
