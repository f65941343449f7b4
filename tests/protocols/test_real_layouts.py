"""The layouts of public data sets load as published, or stop with a setting that resolves them."""

import logging

import pytest

from osr_bench.errors import InputError
from osr_bench.protocols import export


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_texts(path, labels="ab"):
    rows = (f"{path.parent.name} {path.stem} {label} {n},{label}" for label in labels for n in range(10))
    return write_lines(path, ["text,label", *rows])


def count_samples(protocol):
    assert not protocol.problems
    return [len(split.classes) for split in protocol.splits.values()]


def test_openood_directory_names_its_unread_lists(load_protocol, create_image_files, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for name in ("train_cifar10", "val_cifar10", "test_cifar10", "val_tin", "test_tin"):
        create_image_files(tmp_path / "images", name)
        write_lines(
            tmp_path / f"lists/{name}.txt",
            (f"{name}/{n}.jpg {-1 if 'tin' in name else n % 2}" for n in range(10)),
        )
    root, file = tmp_path / "images", tmp_path / "lists/train_cifar10.txt"
    assert count_samples(load_protocol("folder", root, file=file)) == [10, 10, 10]
    assert "not read as its splits: test_tin.txt, val_tin.txt" in caplog.text
    protocol = load_protocol("folder", root, file=file, test_split=["test_cifar10.txt", "test_tin.txt"])
    assert protocol.count_samples("test") == {"known": 10, "negative": 10, "unknown": 0}
    assert "count as negatives, not as unknowns" in caplog.text
    with pytest.raises(InputError, match="would be trained on"):
        load_protocol("folder", root, file=file.with_name("test_tin.txt"))
    with pytest.raises(InputError, match=r"set data\.root=DIR and protocol\.file"):
        load_protocol("folder", file)


@pytest.mark.parametrize("name", ["data.csv", "{}.csv"])
def test_lists_in_split_directories(load_protocol, tmp_path, name):
    train, test = (write_texts(tmp_path / split / name.format(split)) for split in ("train", "test"))
    assert count_samples(load_protocol("text", train)) == [16, 4, 20]
    with pytest.raises(InputError, match=r"would be trained on.*ignore_splits"):
        load_protocol("text", test)
    assert count_samples(load_protocol("text", test, ignore_splits=True)) == [12, 4, 4]


@pytest.mark.parametrize(("name", "lines"), [("test.jsonl", ["{}"]), ("test.csv", ["id", "1"])])
def test_unreadable_split_file_is_refused_until_unused(load_protocol, tmp_path, name, lines):
    train = write_texts(tmp_path / "train.csv")
    write_lines(tmp_path / name, lines)
    with pytest.raises(InputError, match=r"protocol\.unused_split"):
        load_protocol("text", train)
    assert count_samples(load_protocol("text", train, unused_split=name)) == [12, 4, 4]


def test_unlabeled_test_file_is_not_a_class(load_protocol, tmp_path):
    train, _ = write_texts(tmp_path / "train.csv"), write_texts(tmp_path / "test.csv")
    write_lines(tmp_path / "private.csv", ["text", "hello"])
    with pytest.raises(InputError, match=r"1 test row.* no label"):
        load_protocol("text", train, test_split=["test.csv", "private.csv"])


@pytest.mark.parametrize(("name", "label"), [("text", "query"), ("folder", "file")])
def test_label_that_is_also_a_heading_is_not_a_header(
    load_protocol, create_image_files, tmp_path, name, label
):
    for split in ("train", "test"):
        create_image_files(tmp_path, f"{split}_a", f"{split}_{label}")
        content = "{}_{}/{}.jpg" if name == "folder" else "{} {} {}"
        rows = (f"{content.format(split, own, n)},{own}" for own in ("a", label) for n in range(10))
        write_lines(tmp_path / f"{split}.csv", rows)
    assert count_samples(load_protocol(name, tmp_path / "train.csv")) == [16, 4, 20]


@pytest.mark.parametrize("name", ["seg_train", "seg_test"])
def test_root_that_is_one_split_is_refused(load_protocol, create_image_files, tmp_path, name):
    create_image_files(tmp_path, "seg_train/a", "seg_train/b", "seg_test/a", "seg_test/b")
    with pytest.raises(InputError, match=r"seg_test, seg_train.*parent directory.*ignore_splits"):
        load_protocol("folder", tmp_path / name)
    assert count_samples(load_protocol("folder", tmp_path / name, ignore_splits=True)) == [12, 4, 4]


@pytest.mark.parametrize("name", ["test.csv", "meta/test.txt"])
def test_split_lists_in_a_tree_are_refused(load_protocol, create_image_files, tmp_path, name):
    write_lines(create_image_files(tmp_path, "a", "b") / "a/train_01.txt", ["an annotation"])
    assert count_samples(load_protocol("folder", tmp_path)) == [12, 4, 4]
    write_lines(tmp_path / name, ["a/0.jpg,a"])
    with pytest.raises(InputError, match=r"suggest splits.*protocol\.file"):
        load_protocol("folder", tmp_path)


def test_metadata_without_labels_gives_its_splits(load_protocol, create_image_files, tmp_path):
    rows = (f"{name}/{n}.jpg,{'train' if n < 5 else 'test'}" for name in "ab" for n in range(10))
    write_lines(create_image_files(tmp_path, "a", "b") / "metadata.csv", ["file_name,split", *rows])
    assert count_samples(load_protocol("folder", tmp_path)) == [8, 2, 10]
    with pytest.raises(InputError, match="label_column=breed"):
        load_protocol("folder", tmp_path, label_column="breed")


@pytest.mark.parametrize("labels", [["0", "1", "-1"], ["b", "a", "c"]])
def test_metadata_roles_and_names_override_directories(load_protocol, create_image_files, tmp_path, labels):
    expected = {f"{d}/{n}.jpg": label for d, label in zip("abc", labels, strict=True) for n in range(10)}
    write_lines(
        create_image_files(tmp_path, *"abc") / "metadata.csv",
        ["file_name,label", *map(",".join, expected.items())],
    )
    protocol = load_protocol("folder", tmp_path)
    for split in protocol.splits.values():
        assert [protocol.classes[i].name for i in split.classes] == [expected[p] for p in split.inputs.paths]


def test_tiny_imagenet(load_protocol, create_image_files, tmp_path, caplog):
    wnids = ["n00000001", "n00000002", "n00000003"]
    root = create_image_files(
        tmp_path / "tiny", *(f"train/{wnid}/images" for wnid in wnids), "val/images", "test/images"
    )
    for path in (root / "wnids.txt", *(root / f"train/{wnid}/{wnid}_boxes.txt" for wnid in wnids)):
        path.touch()
    rows = [f"{n}.jpg\t{wnids[n % 3]}\t0\t0\t9\t9" for n in range(11)]
    write_lines(root / "val/val_annotations.txt", rows[:10])
    protocol = load_protocol("folder", root, unknown=1)
    assert count_samples(protocol) == [16, 4, 10]
    assert "boxes" not in caplog.text
    export.write_csv(protocol, tmp_path, "folder")
    assert load_protocol("folder", root, file=tmp_path / "folder_train.csv").classes == protocol.classes

    write_lines(root / "val/val_annotations.txt", rows)
    assert "val/images/10.jpg" in load_protocol("folder", root).problems[0]
    for lines, message in (([*rows, rows[0]], "more than once"), (["0.jpg"], "a tab and a class")):
        write_lines(root / "val/val_annotations.txt", lines)
        with pytest.raises(InputError, match=message):
            load_protocol("folder", root)


def test_mvtec_subdirectories_are_reported(load_protocol, create_image_files, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    directories = ("train/good", "test/good", "test/broken", "ground_truth/broken")
    create_image_files(
        tmp_path, *(f"{name}/{directory}" for name in ("bottle", "cable") for directory in directories)
    )
    with pytest.raises(InputError, match=r"ground_truth.*protocol\.unused_split"):
        load_protocol("folder", tmp_path)
    assert count_samples(load_protocol("folder", tmp_path, unused_split="ground_truth")) == [16, 4, 40]
    assert "bottle (broken, good)" in caplog.text


@pytest.mark.parametrize("name", ["background.csv", "test_questions.csv"])
def test_background_beside_the_main_splits(load_protocol, tmp_path, name):
    main_file, _ = write_texts(tmp_path / "data.csv"), write_texts(tmp_path / "test.csv")
    write_texts(tmp_path / "other_train.csv")
    background = write_texts(tmp_path / name, labels="x")
    protocol = load_protocol("text", main_file, test_split="test.csv", background=background)
    assert count_samples(protocol) == [22, 6, 22]
