import csv
import tarfile
from pathlib import Path

import numpy as np
import pytest

from osr_bench.errors import InputError
from osr_bench.protocols.loaders.intent import list_intents, load_protocol

KNOWN_COUNTS = {"banking": [19, 38, 58], "oos": [38, 75, 112], "stackoverflow": [5, 10, 15]}
RATIOS = [0.25, 0.5, 0.75]


def write_files(directory, dataset, separator="\t", line_end="\n", convert=str):
    directory.mkdir(parents=True)
    rows = [
        ("text", "label"),
        *((f"{n} {i}", convert(n)) for n in list_intents(dataset, 0) for i in range(3)),
    ]
    for name in ("train", "dev", "test"):
        (directory / f"{name}.tsv").write_text("".join(separator.join(row) + line_end for row in rows))


def load_split(root, dataset="stackoverflow", known_ratio=0.5, split=0):
    return load_protocol(root=root and str(root), dataset=dataset, known_ratio=known_ratio, split=split)


@pytest.mark.parametrize("dataset", KNOWN_COUNTS)
def test_orders_are_those_of_textoir_seeds(dataset):
    names = sorted(list_intents(dataset, 0))
    for seed in range(10):
        expected = np.random.RandomState(seed).choice(names, len(names), replace=False)
        assert list_intents(dataset, seed) == expected.tolist()


@pytest.mark.parametrize("dataset", KNOWN_COUNTS)
def test_every_split_equals_the_published_one(real_data, tmp_path, dataset):
    with (real_data.parent / "benchmarks/splits/textoir_intents.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["benchmark"] == dataset]
    write_files(tmp_path / dataset, dataset)
    for split in range(10):
        for index, ratio in enumerate(RATIOS):
            roles = ["known_25", "known_50", "known_75"][: index + 1]
            expected = [
                r["class_name"] for r in rows if r["split_index"] == str(split) and r["role"] in roles
            ]
            protocol = load_split(tmp_path, dataset, ratio, split)
            assert [entry.name for entry in protocol.classes if entry.label >= 0] == expected
            assert len(expected) == KNOWN_COUNTS[dataset][index]
            assert protocol.partial


def test_real_data_is_complete_and_only_test_has_unknowns(real_data, tmp_path):
    with tarfile.open(real_data / "intents.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    protocols = {dataset: load_split(tmp_path / "intents", dataset, 0.25) for dataset in KNOWN_COUNTS}
    assert not any(protocol.partial or protocol.problems for protocol in protocols.values())
    assert [list(protocols["oos"].count_samples(split).values()) for split in ("train", "val", "test")] == [
        [3800, 0, 0],
        [760, 0, 0],
        [38 * 30, 0, 5700 - 38 * 30],
    ]


def test_saved_variants_and_the_data_set_directory_give_the_same_protocol(tmp_path):
    write_files(tmp_path / "clean/stackoverflow", "stackoverflow")
    write_files(tmp_path / "saved", "stackoverflow", ";", "\r\n\r\n", str.upper)
    clean, saved = load_split(tmp_path / "clean"), load_split(tmp_path / "saved")
    assert saved.classes == clean.classes
    assert saved.splits["test"].inputs.texts == clean.splits["test"].inputs.texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"root": None}, "needs data.root.*github.com/thuiar/TEXTOIR"),
        ({"root": "absent"}, "lacks stackoverflow/train.tsv.*{train,dev,test}.tsv"),
        ({"root": "own", "dataset": "banking"}, "no intents of protocol.dataset=banking"),
        ({"root": "own", "known_ratio": 0.05}, "gives 1 of the 20 intents"),
        ({"root": "own", "split": 10}, "protocol.split=10"),
    ],
)
def test_invalid_input_names_its_cause(workspace, arguments, message):
    write_files(Path("own"), "stackoverflow")
    with pytest.raises(InputError, match=message):
        load_split(**arguments)
