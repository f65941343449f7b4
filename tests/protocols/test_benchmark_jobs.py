"""Whole jobs on the image benchmarks, and the defaults of their configs."""

from statistics import fmean

import benchmark_layouts as layouts
import pytest
from benchmark_layouts import CIFAR10, select_classes, write_npz
from harness import read_result

import osr_bench
from osr_bench.cli.main import main
from osr_bench.config.composition import compose_config, create_job
from osr_bench.errors import InputError
from osr_bench.protocols.benchmark_tables import read_benchmark_classes

TINY_JOB = ("trainer.max_epochs=1", "data.allow_missing=true", "data.root=data")


def compose_job_config(overrides):
    return create_job(compose_config(overrides.split(), None)).config


def test_standard_trains_on_all_images_and_sets_no_threshold_on_them(workspace):
    write_npz(workspace.root / "cifar.npz", CIFAR10)
    arguments = "protocol=standard", "data.root=cifar.npz", "trainer.max_epochs=1"
    result = read_result(directory := workspace.run(*arguments))
    assert (result["partial"], result["validates_on_train"]) == (True, True)
    assert (result["counts"]["train"]["known"], result["duplicates"]) == (60, {"val": 0, "test": 0})
    with pytest.raises(InputError, match=r"protocol.val_share=0.1"):
        osr_bench.load(directory, trust=["harness"])
    classifier = osr_bench.load(workspace.run(*arguments, "protocol.val_share=0.1"), trust=["harness"])
    assert classifier.calibration.accepted.total == 6


def test_standard_runs_on_the_directory_of_tiny_imagenet(workspace):
    layouts.write_tiny_imagenet(workspace.root / "data", select_classes("standard", "tiny_imagenet"))
    result = read_result(workspace.run("protocol=standard", "protocol.dataset=tiny_imagenet", *TINY_JOB))
    assert result["counts"]["test"] == {"known": 6, "negative": 0, "unknown": 2}
    assert result["duplicates"] == {"val": 0, "test": 0}


@pytest.mark.parametrize("dataset", ["cub", "imagenet"])
def test_ssb_reports_easy_and_hard_unknowns(workspace, dataset):
    layouts.SSB_WRITERS[dataset](workspace.root / "data", select_classes("ssb", dataset))
    result = read_result(workspace.run("protocol=ssb", f"protocol.dataset={dataset}", *TINY_JOB))
    assert list(result["test_by_source"]) == ["easy", "hard"]
    assert result["partial"]


def test_openood_reports_near_and_far_means(workspace):
    wnids = [entry.id for entry in read_benchmark_classes("openood", "imagenet200")[:3]]
    layouts.write_openood(workspace.root / "data", "imagenet200", wnids)
    result = read_result(workspace.run("protocol=openood", "protocol.dataset=imagenet200", *TINY_JOB))
    for group, sources in {
        "near": ["ssb_hard", "ninco"],
        "far": ["inaturalist", "texture", "openimage_o"],
    }.items():
        expected = fmean(result["test_by_source"][source]["auroc"] for source in sources)
        assert result["test_by_group"][group]["auroc"] == pytest.approx(expected)
    assert (result["partial"], result["held_out_negatives"]) == (True, True)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("protocol=standard approach=arpl", 0),
        ("protocol=standard recipe=arpl", 0),
        ("protocol=standard recipe=modern", 0.1),
        ("protocol=standard threshold.tpr=0.95", 0.1),
        ("protocol=ssb model.checkpoint=a.pth", 0),
        ("protocol=ssb model.checkpoint=a.pth model.weights=frozen", 0.1),
    ],
)
def test_val_is_held_out_where_a_job_selects_on_it(overrides, expected):
    assert compose_config(overrides.split(), None).protocol.val_share == expected


@pytest.mark.parametrize(
    ("protocol", "dataset", "expected"),
    [
        ("standard", "mnist", ("vgg32", 32, 1, False)),
        ("standard", "tiny_imagenet", ("vgg32", 64, 1, False)),
        ("ssb", "cars", ("resnet", 448, 1, False)),
        ("ssb", "imagenet", ("resnet", 224, 0.875, "shorter_side")),
        ("openood", "cifar100", ("small_resnet", 32, 1, "shorter_side")),
        ("openood", "imagenet1k", ("resnet", 224, 0.875, "shorter_side")),
    ],
)
def test_defaults_are_the_published_network_and_preprocessing(protocol, dataset, expected):
    config = compose_job_config(f"protocol={protocol} protocol.dataset={dataset}")
    data = config.data
    assert (config.model.backbone, data.image_size, data.crop_fraction, data.keep_aspect) == expected
    assert config.model.feature_dim is None


def test_the_overview_needs_no_data(capsys):
    main(["protocol", "ssb"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["150", "Black_capped_Vireo", "known", "0"] in rows
    assert sum("hard" in row for row in rows) == 68
