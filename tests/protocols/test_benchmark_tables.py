"""The shipped splits against the published tables."""

import csv
from collections import defaultdict

import pytest

from osr_bench.protocols import catalog
from osr_bench.protocols.benchmark_tables import read_benchmark_classes, read_openood_lists

SOURCES = {
    "known": "",
    "unknown": "",
    "unknown_easy": "easy",
    "unknown_medium": "hard",
    "unknown_hard": "hard",
}


@pytest.fixture
def read_published(real_data):
    def read_groups(stem):
        groups = defaultdict(list)
        for row in csv.DictReader(
            (real_data.parent / f"benchmarks/splits/{stem}.csv").read_text().splitlines()
        ):
            groups[row.get("benchmark"), int(row.get("split_index", 0))].append(row)
        return groups

    return read_groups


def describe_rows(rows, id_column):
    return [(r[id_column], i if r["role"] == "known" else -2, SOURCES[r["role"]]) for i, r in enumerate(rows)]


def describe_classes(classes):
    return [(entry.id, entry.label, entry.source) for entry in classes]


def test_standard_splits_equal_the_published_ones(read_published):
    groups = read_published("standard_arpl_vaze")
    assert len(groups) == 30
    for (dataset, split), rows in groups.items():
        classes = read_benchmark_classes("standard", dataset, split)
        assert describe_classes(classes) == describe_rows(rows, "class_name")


def test_ssb_splits_equal_the_published_ones(read_published):
    groups = read_published("ssb_fine_grained") | read_published("ssb_imagenet")
    assert len(groups) == 4
    for (benchmark, _), rows in groups.items():
        classes = read_benchmark_classes("ssb", benchmark.rpartition("_")[2])
        assert describe_classes(classes) == describe_rows(rows, "class_id")
        assert [entry.name for entry in classes] == [row["class_name"] for row in rows]


def test_openood_tables_equal_the_published_ones(read_published):
    (rows,) = read_published("openood_imagenet200").values()
    assert describe_classes(read_benchmark_classes("openood", "imagenet200")) == describe_rows(rows, "wnid")
    roles = {"id_train": "train", "id_val": "val", "id_test": "test", "near_ood": "near", "far_ood": "far"}
    groups = read_published("openood_composition")
    assert len(groups) == 4
    for (benchmark, _), rows in groups.items():
        expected = [
            (
                roles.get(r["role"], r["role"]),
                r["dataset"],
                int(r["image_count"]),
                r["image_list"],
                r["image_root"],
            )
            for r in rows
        ]
        assert [tuple(vars(each).values()) for each in read_openood_lists(benchmark[8:])] == expected


@pytest.mark.parametrize(
    ("dataset", "table"), [("imagenet200", ("openood", "imagenet200")), ("imagenet1k", ("ssb", "imagenet"))]
)
def test_imagenet_classes_and_training_sizes_agree_with_the_devkit(dataset, table):
    wnids = [entry.id for entry in read_benchmark_classes(*table) if entry.label >= 0]
    counts = catalog.read_train_counts()
    assert wnids == sorted(wnids)
    assert read_openood_lists(dataset)[0].image_count == sum(counts[wnid] for wnid in wnids)
