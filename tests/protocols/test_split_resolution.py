"""Data that suggests ambiguous splits stops the run, and the setting that the error names resolves it."""

import logging
import tarfile

import numpy as np
import pytest
import torch

from osr_bench.cli.main import main
from osr_bench.errors import InputError


def count_samples(protocol):
    return [len(split.classes) for split in protocol.splits.values()]


def write_texts(path, row_count, split=None, labels="ab"):
    rows = [
        f"{path.stem} {label} {split} {n},{label}" + f",{split}" * bool(split)
        for label in labels
        for n in range(row_count)
    ]
    header = "text,label" + ",stage" * bool(split)
    with path.open("a") as stream:
        stream.write("\n".join([header, *rows, ""]))
    return path


@pytest.mark.parametrize(
    ("files", "ambiguous", "settings", "expected"),
    [
        (["train", "eval", "test"], "eval.csv", {"val_split": "eval.csv"}, [20, 20, 20]),
        (["train", "val", "validation"], "val.csv, validation.csv", {"unused_split": "val.csv"}, [16, 4, 20]),
        (["train", "test_v2"], "test_v2.csv", {"test_split": "test_v2.csv"}, [16, 4, 20]),
        (["data", "data_test"], "data_test.csv", {"test_split": "data_test.csv"}, [16, 4, 20]),
        (["data", "test"], "test.csv", {"ignore_splits": True}, [12, 4, 4]),
        (["test", "train"], "would be trained on", {"ignore_splits": True}, [12, 4, 4]),
    ],
)
def test_ambiguous_files(load_protocol, tmp_path, files, ambiguous, settings, expected):
    main_file, *_ = [write_texts(tmp_path / f"{name}.csv", 10) for name in files]
    with pytest.raises(InputError, match=ambiguous) as error:
        load_protocol("text", main_file)
    assert f"protocol.{next(iter(settings))}" in str(error.value)
    assert count_samples(load_protocol("text", main_file, **settings)) == expected


def test_files_of_another_data_set_are_not_splits(load_protocol, tmp_path):
    main_file, *_ = [write_texts(tmp_path / f"{name}.csv", 10) for name in ("a_train", "b_train", "b_test")]
    assert count_samples(load_protocol("text", main_file)) == [12, 4, 4]


def test_split_column_and_test_file_combine(load_protocol, tmp_path):
    main_file = write_texts(write_texts(tmp_path / "train.csv", 10, "train"), 2, "dev")
    write_texts(tmp_path / "test.csv", 7)
    assert count_samples(load_protocol("text", main_file)) == [20, 4, 14]
    write_texts(main_file, 1, "test")
    with pytest.raises(InputError, match="conflicts with the test file"):
        load_protocol("text", main_file)


def test_ambiguous_column_value(load_protocol, tmp_path):
    for split, row_count in (("train", 10), ("eval", 1), ("test", 9), ("extra", 2)):
        file = write_texts(tmp_path / "data.csv", row_count, split)
    with pytest.raises(InputError, match=r"column stage .* eval, extra.*protocol\.val_split"):
        load_protocol("text", file)
    assert count_samples(load_protocol("text", file, val_split="eval", unused_split="extra")) == [20, 2, 18]
    with pytest.raises(InputError, match=r"protocol\.unused_split lists extar"):
        load_protocol("text", file, val_split="eval", train_split=["train", "extra"], unused_split="extar")


@pytest.mark.parametrize(
    ("directories", "ambiguous", "settings", "expected"),
    [
        (["train", "eval"], "eval", {"test_split": "eval"}, [16, 4, 20]),
        (["train", "query"], "query", {"test_split": "query"}, [16, 4, 20]),
        (["seg_train", "seg_test", "seg_pred"], "seg_pred", {"unused_split": "seg_pred"}, [16, 4, 20]),
        (["train", "val", "valid", "test"], "val, valid", {"val_split": ["val", "valid"]}, [20, 40, 20]),
        (["val", "test"], "no train split", {"train_split": "val"}, [16, 4, 20]),
        (["train", "test", "bus"], "bus", {"ignore_splits": True}, [36, 12, 12]),
    ],
)
def test_ambiguous_directories(
    load_protocol, create_image_files, tmp_path, directories, ambiguous, settings, expected
):
    create_image_files(tmp_path, *(f"{directory}/{name}" for directory in directories for name in "ab"))
    with pytest.raises(InputError, match=ambiguous) as error:
        load_protocol("folder", tmp_path)
    assert f"protocol.{next(iter(settings))}" in str(error.value)
    assert count_samples(load_protocol("folder", tmp_path, **settings)) == expected


def test_class_names_with_split_words_stay_classes(
    load_protocol, create_image_files, get_class_names, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    classes = ["bullet_train", "festival", "oval", "test_tube", "valley"]
    assert (
        get_class_names(load_protocol("folder", create_image_files(tmp_path, *classes)), "known") == classes
    )
    assert "Cutting from each class 20% for val and 20% for test" in caplog.text


@pytest.mark.parametrize("unlabeled", ["test", "test/images"])
def test_unlabeled_test_directory_is_counted_and_skipped(
    load_protocol, create_image_files, tmp_path, caplog, unlabeled
):
    create_image_files(
        create_image_files(tmp_path, "train/a", "train/b"), "val/a", "val/b", unlabeled, count=3
    )
    assert count_samples(load_protocol("folder", tmp_path)) == [16, 4, 6]
    assert f"Skipping its 3 sample(s): {unlabeled}/0.jpg" in caplog.text


def test_unlabeled_test_file_is_skipped_and_unlabeled_val_is_refused(
    load_protocol, create_image_files, tmp_path, caplog
):
    (tmp_path / "test.csv").write_text("id,text\n1,hello\n")
    assert count_samples(load_protocol("text", write_texts(tmp_path / "train.csv", 10))) == [12, 4, 4]
    assert "Skipping its 1 sample(s): hello" in caplog.text
    with pytest.raises(InputError, match=r"val split .* no labels.*protocol\.unused_split"):
        load_protocol("folder", create_image_files(tmp_path / "images", "train/a", "train/b", "val"))


def test_classes_that_lack_a_split_are_named(load_protocol, create_image_files, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    create_image_files(
        tmp_path, *(f"train/{name}" for name in ("a", "b", "cat", "u")), "test/a", "test/b", "test/u"
    )
    assert not load_protocol("folder", tmp_path, unknown="u").problems
    assert (
        "no test sample: cat" in caplog.text
        and "Skipping 10 sample(s)" in caplog.text
        and "u (10)" in caplog.text
    )
    [problem] = load_protocol("folder", create_image_files(tmp_path, "test/cats")).problems
    assert "no training samples: cats" in problem and "only training samples: cat" in problem


def test_metadata_without_labels_or_with_other_names_keeps_the_directories(
    load_protocol, create_image_files, get_class_names, tmp_path
):
    create_image_files(tmp_path, "a", "b")
    for heading, value in (("caption", "a photo"), ("label", "{index}")):
        rows = [f"{d}/{n}.jpg,{value.format(index=i)}" for i, d in enumerate("ba") for n in range(10)]
        (tmp_path / "metadata.csv").write_text("\n".join([f"file_name,{heading}", *rows]))
        assert get_class_names(load_protocol("folder", tmp_path), "known") == ["a", "b"]


def test_background_rows_with_the_catch_all_label_are_negatives(load_protocol, tmp_path):
    write_texts(tmp_path / "test.csv", 3, labels=["a", "b", "oos"])
    background = write_texts(tmp_path / "questions.csv", 20, labels=["oos", "-2"])
    protocol = load_protocol("clinc150", write_texts(tmp_path / "train.csv", 10), background=background)
    assert sum(protocol.count_samples(split)["negative"] for split in protocol.splits) == 20


def test_image_arrays_use_their_val_split_and_role_labels(load_protocol, tmp_path):
    labels = {"train": [0, 1, -1] * 4, "val": [0, 1, -1], "test": [0, 1, -2, -2]}
    arrays = {f"y_{split}": y for split, y in labels.items()}
    arrays |= {f"x_{split}": np.zeros((len(y), 4, 4), np.uint8) for split, y in labels.items()}
    np.savez(tmp_path / "set.npz", classes=["a", "b"], **arrays)
    protocol = load_protocol("cifar10", tmp_path / "set.npz", known=None)
    assert {split: protocol.get_labels(split).tolist() for split in protocol.splits} == labels


@pytest.mark.parametrize(
    ("protocol", "name", "message"),
    [
        ("features", "outputs.pt", "torch.save format.*numpy.savez"),
        ("features", "outputs.npz", "torch.save format.*numpy.savez"),
        ("cifar10", "outputs.npz", "torch.save format"),
        ("text", "data_full.json", "JSON format.*CSV"),
        ("text", "train.parquet", "Parquet format.*to_csv"),
        ("folder", "list.xlsx", "spreadsheet format.*CSV"),
    ],
)
def test_unsupported_format_is_named_with_its_conversion(load_protocol, tmp_path, protocol, name, message):
    torch.save({"train_features": torch.zeros(2)}, tmp_path / name)
    with pytest.raises(InputError, match=message):
        load_protocol(protocol, tmp_path / name)


@pytest.mark.parametrize(
    ("override", "name"),
    [("[${oc.env:HOME}]", "${oc.env:HOME}"), ("café", "café"), ("sea lion", "sea lion"), ("[a\\b]", "a\\b")],
)
def test_names_on_the_command_line_stay_text(workspace, capsys, override, name):
    write_texts(workspace.root / "${x}.csv", 10, labels=["a", "b", name])
    main(["protocol", "text", "data.root=${x}.csv", f"protocol.unknown={override}"])
    assert [
        line.split("unknown")[0].strip() for line in capsys.readouterr().out.splitlines() if "-2" in line
    ] == [name]


def test_unresolvable_interpolation_gives_one_line(workspace):
    with pytest.raises(SystemExit, match=r"^Error: [^\n]*'x' not found[^\n]*$"):
        workspace.run("protocol=features", "data.root=${x}.npz")


@pytest.mark.parametrize(
    ("name", "class_count", "sample_counts"),
    [
        ("banking", 77, [9003, 1000, 3080]),
        ("oos", 150, [15000, 3000, 5700]),
        ("stackoverflow", 20, [12000, 2000, 6000]),
    ],
)
def test_textoir_loads_as_published(load_protocol, real_data, tmp_path, name, class_count, sample_counts):
    with tarfile.open(real_data / "intents.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    protocol = load_protocol("text", tmp_path / "intents" / name)
    assert (protocol.num_known, count_samples(protocol), protocol.problems) == (
        class_count,
        sample_counts,
        (),
    )


def test_class_named_train_with_split_subdirectories_is_a_class(load_protocol, create_image_files, tmp_path):
    create_image_files(
        tmp_path, *(f"{name}/x{split}" for name in ("bus", "train") for split in ("train", "test"))
    )
    assert count_samples(load_protocol("folder", tmp_path)) == [16, 4, 20]
