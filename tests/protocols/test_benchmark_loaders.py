"""The loaders of `standard`, `ssb` and `openood`, on tiny copies in the published layouts."""

import shutil
from dataclasses import replace

import benchmark_layouts as layouts
import numpy as np
import pytest
from benchmark_layouts import CIFAR10, SSB_WRITERS, TEST_COUNT, TRAIN_COUNT, select_classes, write_npz

from osr_bench.errors import InputError
from osr_bench.models.pretrained import list_imagenet_labels
from osr_bench.pipeline.class_mapping import ClassMapping
from osr_bench.protocols.benchmark_tables import read_benchmark_classes, read_openood_lists
from osr_bench.protocols.loaders import openood, ssb, standard


@pytest.fixture
def load(load_protocol):
    def call_loader(name, root, **overrides):
        defaults = {"allow_missing": False} | ({} if name == "openood" else {"val_share": 0})
        return load_protocol(name, root, **defaults | overrides)

    return call_loader


def list_paths(protocol, split):
    return protocol.splits[split].inputs.paths


def test_labels_follow_the_published_order(load, tmp_path):
    file = write_npz(tmp_path / "mnist.npz", list("0123456789"), shape=(28, 28))
    protocol = load("standard", file, dataset="mnist")
    digits = [2, 4, 5, 9, 8, 3, 0, 1, 6, 7]
    for split in protocol.splits.values():
        assert split.inputs.pixels[:, 0, 0].tolist() == [digits[index] for index in split.classes]
    assert protocol.count_samples("train") == {"known": 60, "negative": 0, "unknown": 0}
    assert protocol.count_samples("test") == {"known": 12, "negative": 0, "unknown": 8}
    assert (protocol.partial, protocol.published) == (True, True)


@pytest.mark.parametrize(("val_share", "train_count"), [(0, 60), (0.1, 54)])
def test_val_overlaps_train_only_with_a_share_of_zero(load, tmp_path, val_share, train_count):
    protocol = load("standard", write_npz(tmp_path / "a.npz", CIFAR10), val_share=val_share)
    train, val = ({row.tobytes() for row in protocol.splits[s].inputs.pixels} for s in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (train_count, 6, 60)
    assert protocol.validates_on_train == (val_share == 0)


def test_cifar_plus_matches_classes_by_name(load, tmp_path, monkeypatch):
    unknown = [e.id for e in read_benchmark_classes("standard", "cifar_plus_10", 3) if e.label < 0]
    names = ["unused", *reversed(unknown)]
    root, other = write_npz(tmp_path / "a.npz", CIFAR10), write_npz(tmp_path / "b.npz", names)
    monkeypatch.setitem(standard.PUBLISHED_SIZES, "cifar10", {"train": 100, "test": 20})
    monkeypatch.setitem(standard.PUBLISHED_SIZES, "cifar100", {"test": 22})
    protocol = load("standard", root, dataset="cifar_plus_10", split=3, unknown_root=other)
    test, is_unknown = protocol.splits["test"], protocol.get_labels("test") == -2
    actual = [names[index] for index in test.inputs.pixels[is_unknown, 0, 0, 0]]
    assert actual == [protocol.classes[index].id for index in test.classes[is_unknown]]
    assert sorted(actual) == sorted(unknown * TEST_COUNT)
    assert not protocol.partial
    with pytest.raises(InputError, match=r"lacks \d+ of the 54 classes.*data.allow_missing=true"):
        load("standard", root, dataset="cifar_plus_50", unknown_root=other)


def test_tiny_imagenet_tests_on_its_val_images(load, tmp_path):
    classes = select_classes("standard", "tiny_imagenet")
    layouts.write_tiny_imagenet(tmp_path, classes)
    protocol = load("standard", tmp_path, dataset="tiny_imagenet", allow_missing=True)
    assert list(protocol.classes) == classes
    numbers = [int(path.removeprefix("val/images/val_")[:-5]) for path in list_paths(protocol, "test")]
    assert protocol.splits["test"].classes.tolist() == [n // (TRAIN_COUNT + TEST_COUNT) for n in numbers]
    assert len(numbers) == 4 * TEST_COUNT


@pytest.mark.parametrize("dataset", SSB_WRITERS)
def test_ssb_reads_the_published_layout(load, tmp_path, dataset):
    classes = select_classes("ssb", dataset)
    SSB_WRITERS[dataset](tmp_path, classes)
    with pytest.raises(InputError, match=r"classes.*data.allow_missing=true"):
        load("ssb", tmp_path, dataset=dataset)
    protocol = load("ssb", tmp_path, dataset=dataset, allow_missing=True)
    assert list(protocol.classes) == classes
    assert [entry.source for entry in protocol.classes[3:]] == ["easy", "hard"]
    assert np.bincount(protocol.splits["train"].classes).tolist() == [TRAIN_COUNT] * 3
    assert np.bincount(protocol.splits["test"].classes).tolist() == [TEST_COUNT] * 5
    assert protocol.partial


def test_only_complete_data_is_not_partial(load, tmp_path, monkeypatch):
    classes = select_classes("ssb", "cub")
    layouts.write_cub(tmp_path, classes)
    monkeypatch.setattr(ssb, "read_benchmark_classes", lambda *_: classes)
    assert load("ssb", tmp_path).partial
    monkeypatch.setitem(ssb.PUBLISHED_SIZES, "cub", {"train": 5 * TRAIN_COUNT, "test": 5 * TEST_COUNT})
    protocol = load("ssb", tmp_path)
    assert not protocol.partial
    (tmp_path / "CUB_200_2011" / list_paths(protocol, "test")[0]).unlink()
    with pytest.raises(InputError, match=r"lacks 1 image"):
        load("ssb", tmp_path)
    assert load("ssb", tmp_path, allow_missing=True).partial


def test_cars_in_class_directories_are_matched_by_name(load, tmp_path, create_image_files):
    classes = select_classes("ssb", "cars")
    create_image_files(
        tmp_path / "car_data/car_data", *(f"{s}/{e.name}" for e in classes for s in ("train", "test"))
    )
    protocol = load("ssb", tmp_path, dataset="cars", allow_missing=True)
    names = [classes[index].name for index in protocol.splits["test"].classes]
    assert [path.split("/")[3] for path in list_paths(protocol, "test")] == names
    assert len(names) == 50


def test_imagenet_21k_may_be_in_another_directory(load, tmp_path):
    layouts.write_ssb_imagenet(tmp_path / "1k", select_classes("ssb", "imagenet"), tmp_path / "21k")
    protocol = load(
        "ssb", tmp_path / "1k", dataset="imagenet", unknown_root=tmp_path / "21k", allow_missing=True
    )
    images = protocol.splits["test"].inputs
    assert [(images.root / path).is_file() for path in images.paths] == [True] * 5 * TEST_COUNT


def test_openood_validates_on_negatives_that_never_train(load, tmp_path, monkeypatch):
    layouts.write_openood(tmp_path, "cifar10", CIFAR10)
    protocol = load("openood", tmp_path)
    assert [entry.id for entry in protocol.classes[:10]] == CIFAR10
    counts = [list(protocol.count_samples(split).values()) for split in ("train", "val", "test")]
    assert counts == [[50, 0, 0], [10, 2, 0], [10, 0, 12]]
    far = ("mnist", "svhn", "texture", "places365")
    assert protocol.source_groups == {"near": ("cifar100", "tiny_imagenet"), "far": far}
    assert (protocol.partial, protocol.validates_on_train) == (True, False)

    sizes = {"train": 50, "val": 10, "test": 10}
    lists = [replace(each, image_count=sizes.get(each.role, 2)) for each in read_openood_lists("cifar10")]
    monkeypatch.setattr(openood, "read_openood_lists", lambda _: lists)
    assert not load("openood", tmp_path).partial
    (tmp_path / "benchmark_imglist/cifar10/test_svhn.txt").unlink()
    with pytest.raises(InputError, match=r"svhn.*data.allow_missing=true"):
        load("openood", tmp_path)
    shutil.rmtree(tmp_path / "images_classic/mnist")
    protocol = load("openood", tmp_path, allow_missing=True)
    assert (protocol.partial, protocol.missing_classes) == (True, ("unknown/mnist", "unknown/svhn"))
    assert protocol.source_groups["far"] == far[2:]


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("test", "cifar10/test/cat/0.png -1", "from 0 to 9, got -1"),
        ("test", "cifar10/test/cat/0.png", "line 1: expected a relative path and a label"),
        ("train", "cifar10/train/dog/0.png 0\ncifar10/train/cat/0.png 1", "sorted order, got 0 for dog"),
    ],
)
def test_a_malformed_list_names_its_cause(load, tmp_path, name, line, message):
    layouts.write_openood(tmp_path, "cifar10", CIFAR10[:2])
    (tmp_path / f"benchmark_imglist/cifar10/{name}_cifar10.txt").write_text(line)
    with pytest.raises(InputError, match=message):
        load("openood", tmp_path)


@pytest.mark.parametrize(
    ("name", "dataset", "expected"),
    [
        ("standard", "cifar10", "cs.toronto.edu"),
        ("standard", "svhn", "train_32x32.mat"),
        ("standard", "tiny_imagenet", "val_annotations.txt"),
        ("ssb", "cub", "data.caltech.edu"),
        ("ssb", "cars", "kaggle.com"),
        ("ssb", "aircraft", "robots.ox.ac.uk"),
        ("ssb", "imagenet", "imagenet_21k_val_files.json"),
        ("openood", "imagenet200", "github.com/Jingkang50/OpenOOD"),
    ],
)
def test_absent_data_is_an_error_with_its_source(load, tmp_path, name, dataset, expected):
    for root in (None, tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=expected):
            load(name, root, dataset=dataset)


def test_heads_map_to_the_known_classes():
    classes = read_benchmark_classes("standard", "tiny_imagenet")
    assert ClassMapping(classes, [], "protocol").map_known_classes(20) == list(range(20))
    assert ClassMapping(classes, [], "sorted").map_known_classes(20) != list(range(20))
    labels = list_imagenet_labels()
    assert ClassMapping(read_benchmark_classes("ssb", "imagenet"), labels, None).map_known_classes(1000) == [
        *range(1000)
    ]
    outputs = ClassMapping(read_benchmark_classes("openood", "imagenet200"), labels, None).map_known_classes(
        1000
    )
    assert outputs[:3] == [1, 2, 4]
