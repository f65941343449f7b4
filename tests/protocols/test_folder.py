import logging

import pytest

from osr_bench.errors import InputError
from osr_bench.protocols import export
from osr_bench.protocols.loaders import imagenet


def list_samples(protocol):
    return {
        name: sorted(zip(split.inputs.paths, protocol.get_labels(name).tolist(), strict=True))
        for name, split in protocol.splits.items()
    }


def test_all_classes_are_known_by_default_and_logged(
    load_protocol, create_image_files, get_class_names, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    protocol = load_protocol("folder", create_image_files(tmp_path, "bus", "train", "car/old"))
    assert get_class_names(protocol, "known") == ["bus", "car", "train"]
    assert [protocol.count_samples(split)["known"] for split in protocol.splits] == [18, 6, 6]
    assert protocol.splits["test"].inputs.photos
    assert not protocol.problems
    assert "All 3 classes are known" in caplog.text


def test_each_image_has_one_split_and_its_directory_class(load_protocol, create_image_files, tmp_path):
    protocol = load_protocol("folder", create_image_files(tmp_path, *"abcde"), negative=1, unknown=["c"])
    pairs = [
        (path, protocol.classes[index].name)
        for split in protocol.splits.values()
        for path, index in zip(split.inputs.paths, split.classes, strict=True)
    ]
    assert sorted(pairs) == [(f"{name}/{n}.jpg", name) for name in "abcde" for n in range(10)]
    assert protocol.count_samples("test") == {"known": 6, "negative": 2, "unknown": 10}


def test_split_directories_are_used(load_protocol, create_image_files, tmp_path):
    create_image_files(
        tmp_path, *(f"{split}/{name}" for split in ("Train", "valid", "test") for name in "ab"), "test/new"
    )
    samples = list_samples(load_protocol("folder", tmp_path))
    assert samples == list_samples(load_protocol("folder", tmp_path, unknown="new"))
    assert {split: {path.split("/")[0] for path, _ in rows} for split, rows in samples.items()} == {
        "train": {"Train"},
        "val": {"valid"},
        "test": {"test"},
    }


def test_hidden_files_symlinks_and_unicode_names(
    load_protocol, create_image_files, get_class_names, tmp_path, caplog
):
    root = create_image_files(tmp_path / "my photos", "cafe\u0301, x=1", "dog", "__MACOSX/dog", ".thumbnails")
    for name in ["A.JPG", "b.PnG", "._A.JPG", ".DS_Store", "Thumbs.db", "c.heic"]:
        (root / "dog" / name).touch()
    (root / "linked").symlink_to(create_image_files(tmp_path, "elsewhere") / "elsewhere")
    (root / "dog/up").symlink_to(root)
    (root / "linked/back").symlink_to(root / "linked")
    protocol = load_protocol("folder", root, known=["café, x=1", "dog", "linked"])
    assert (get_class_names(protocol, "unknown"), protocol.problems) == ([], ())
    assert sum(len(split.classes) for split in protocol.splits.values()) == 32
    assert "1 file(s)" in caplog.text and "dog/c.heic" in caplog.text


def test_all_problems_are_reported_and_valid_samples_kept(
    load_protocol, create_image_files, get_class_names, tmp_path
):
    create_image_files(
        create_image_files(create_image_files(tmp_path, "a", "b", "c"), "tiny", count=2), "no_images", count=0
    )
    (tmp_path / "unlabeled.png").touch()
    (tmp_path / "a/gone.jpg").symlink_to("nowhere")
    protocol = load_protocol("folder", tmp_path, negative=["c"], unknown=["c"])
    assert len(protocol.problems) == 5
    for part in ["unlabeled.png", "a/gone.jpg", "c has two roles", "empty: no_images", "tiny (2)"]:
        assert part in " ".join(protocol.problems)
    assert get_class_names(protocol, "known") == ["a", "b", "tiny"]
    assert all((tmp_path / path).is_file() for rows in list_samples(protocol).values() for path, _ in rows)


def test_list_matches_directory_tree(load_protocol, create_image_files, tmp_path):
    root = create_image_files(tmp_path / "images", "a", "b, c", "é")
    rows = [f".\\{name}\\{n}.jpg;{name}\r\n" for n in range(10) for name in ("e\u0301", "a", "b, c")]
    expected = load_protocol("folder", root, unknown=1)
    for file, overrides in [(root / "x.csv", {}), (tmp_path / "x.csv", {"file": tmp_path / "x.csv"})]:
        file.write_text("".join(rows), encoding="utf-8-sig", newline="")
        protocol = load_protocol("folder", root if overrides else file, unknown=1, **overrides)
        assert [s.inputs for s in protocol.splits.values()] == [s.inputs for s in expected.splits.values()]
        assert list_samples(protocol) == list_samples(expected)


def test_list_reports_duplicate_and_absent_paths(load_protocol, create_image_files, tmp_path):
    rows = [f"{name}/{n}.jpg,{name}\n" for name in "ab" for n in range(11)]
    (create_image_files(tmp_path, "a", "b") / "x.csv").write_text(
        "".join(["path,label\n", *rows, "a/0.jpg,b\n"])
    )
    twice, absent = load_protocol("folder", tmp_path / "x.csv").problems
    assert twice.endswith("more than once: a/0.jpg.")
    assert absent.endswith("a/10.jpg, b/10.jpg.")
    (tmp_path / "x.csv").write_text("".join(["a/0.jpg,\n", *rows[1:]]))
    with pytest.raises(InputError, match="no label in line 1"):
        load_protocol("folder", tmp_path / "x.csv")


@pytest.mark.parametrize("layout", ["class directories", "flat", "flat, with the published paths"])
def test_published_files_give_the_published_protocol(
    load_protocol, make_imagenet, val_wnids, tmp_path, layout
):
    nested = make_imagenet(tmp_path / "nested")
    root = (
        nested if layout == "class directories" else make_imagenet(tmp_path / "flat", val="val/{stem}.JPEG")
    )
    rows = [f"ILSVRC2012_val_{number:08d},{wnid} 1 1 2 2" for number, wnid in enumerate(val_wnids, start=1)]
    (root / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    expected = imagenet.load_protocol("wacv2", str(root), False)
    export.write_csv(
        expected if layout == "flat" else imagenet.load_protocol("wacv2", str(nested), False), tmp_path, "p2"
    )
    protocol = load_protocol("folder", root, file=tmp_path / "p2_train.csv")
    assert list_samples(protocol) == list_samples(expected)
    assert [(c.id, c.label) for c in protocol.classes] == [(c.id, c.label) for c in expected.classes]
    assert not protocol.problems and not protocol.splits["train"].inputs.photos


def test_written_lists_keep_the_splits_and_the_reserved_classes(load_protocol, create_image_files, tmp_path):
    root = create_image_files(tmp_path / "images", *"abcdefghijklmn")
    original = load_protocol("folder", root, negative=5, unknown=2)
    export.write_csv(original, tmp_path, "folder")
    protocol = load_protocol("folder", root, file=tmp_path / "folder_train.csv")
    assert (list_samples(protocol), protocol.classes) == (list_samples(original), original.classes)
    classes_file = tmp_path / "folder_image_classes.csv"
    classes_file.write_text(classes_file.read_text().replace(",a\n", ",b\n"))
    with pytest.raises(InputError, match="does not match"):
        load_protocol("folder", root, file=tmp_path / "folder_train.csv")


def test_unusable_root_raises_input_error(load_protocol, create_image_files, tmp_path):
    for root, message in [
        (None, "needs data.root"),
        (tmp_path / "absent", "does not exist"),
        (create_image_files(tmp_path / "bare", "a", count=0), "contains no images"),
        (create_image_files(tmp_path, "flat") / "flat", "outside the class directories"),
        (create_image_files(tmp_path / "one", "a"), "two known classes"),
    ]:
        with pytest.raises(InputError, match=message):
            load_protocol("folder", root)
