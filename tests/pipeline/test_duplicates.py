"""Samples on both sides of a split are refused in users' data, and counted in any other."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import read_result, write_imagenet
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from osr_bench.cli.main import main
from osr_bench.data.decoding import Crop
from osr_bench.pipeline.duplicates import THUMBNAIL_SIZE, find_duplicates

SPLITS = ("train", "val", "test")


@given(st.lists(st.lists(st.integers(0, 12), max_size=10), min_size=3, max_size=3))
def test_duplicates_are_the_samples_that_an_earlier_split_has(values):
    hashes = dict(zip(SPLITS, (np.array(each, np.uint64) for each in values), strict=True))
    expected = [
        (SPLITS[index], row)
        for index, each in enumerate(values)
        for row, value in enumerate(each)
        if any(value in earlier for earlier in values[:index])
    ]
    duplicates = find_duplicates(hashes)
    assert [duplicate.sample for duplicate in duplicates] == expected
    assert all(hashes[a.split][a.row] == hashes[b.split][b.row] for a, b in duplicates)


def create_photo(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((200, 150), Image.Resampling.BICUBIC)


def test_reencoded_copies_are_found_among_distinct_photos():
    def compute_thumbnail(seed, **encoding):
        create_photo(seed).save(stream := io.BytesIO(), **encoding)
        return Crop(THUMBNAIL_SIZE, THUMBNAIL_SIZE, photos=True)(Image.open(stream)).ravel()

    thumbnails = [compute_thumbnail(seed, format="JPEG", quality=95) for seed in range(300)]
    thumbnails += [compute_thumbnail(seed, format="JPEG", quality=60) for seed in range(290, 320)]
    hashes = {"train": np.arange(300, dtype=np.uint64), "test": np.arange(300, 330, dtype=np.uint64)}
    pairs = [(d.sample.row, d.original.row) for d in find_duplicates(hashes, np.stack(thumbnails))]
    assert pairs == [(row, 290 + row) for row in range(10)]


def write_features():
    rng = np.random.default_rng(0)
    arrays = {f"{split}_features": rng.normal(size=(40, 5)) for split in SPLITS}
    arrays["test_features"][7] = arrays["train_features"][3]
    np.savez("f.npz", **arrays, **{f"{split}_labels": np.arange(40) % 4 - 1 for split in SPLITS})
    return ["protocol=features", "data.root=f.npz", "approach=evm"], "row 3 of train = row 7 of test"


def write_arrays():
    pixels, labels = (
        np.random.default_rng(0).integers(256, size=(200, 8, 8, 3), dtype=np.uint8),
        np.arange(100) % 4,
    )
    pixels[100] = pixels[0]
    arrays = {"x_train": pixels[:100], "x_test": pixels[100:], "y_train": labels, "y_test": labels}
    np.savez("i.npz", classes=list("abcd"), **arrays)
    return ["protocol=cifar10", "data.root=i.npz", "protocol.known=[a,b,c]"], "= row 0 of test"


def write_texts():
    rows = [f"{split},{label},{label} {split} {n}" for split in SPLITS for label in "abc" for n in range(5)]
    Path("t.csv").write_text("\n".join(["split,label,text", *rows, "test,b,A Train 2"]))
    return ["protocol=text", "data.root=t.csv", "model=gru"], "'a train 2' .train. = 'a train 2' .test."


def write_reencoded_photo():
    root = write_imagenet(Path("photos"), list("abc"))
    shutil.copytree(
        write_imagenet(Path("more"), list("xyzabc")) / "val", root / "test", ignore=lambda *_: "xyz"
    )
    create_photo(0).save(root / "train" / "a" / "original.png")
    create_photo(0).save(root / "test" / "a" / "copy.jpg")
    return ["protocol=folder", "data.root=photos"], "train/a/original.png .train. = test/a/copy.jpg .test."


@pytest.mark.parametrize("write_data", [write_features, write_arrays, write_texts, write_reencoded_photo])
def test_users_duplicate_is_refused_or_else_reported(workspace, capsys, write_data):
    overrides, pair = write_data()
    with pytest.raises(SystemExit, match=f"1 sample.*{pair}.*data.allow_duplicates=true"):
        workspace.run(*overrides)
    job = workspace.run(*overrides, "data.allow_duplicates=true", "trainer.max_epochs=1")
    assert read_result(job)["duplicates"] == {"val": 0, "test": 1}
    assert "data.allow_duplicates" not in read_result(job)["settings"]
    if write_data is write_features:
        main(["report", str(job)])
        assert "Duplicates: 0 val and 1 test" in capsys.readouterr().out


def test_published_duplicate_is_counted(workspace):
    root = write_imagenet(Path("imagenet"), ["n01440764", "n01443537", "n01484850"], train=6)
    rows = {split: [] for split in SPLITS}
    for label, directory in enumerate(sorted((root / "train").iterdir())):
        for index, file in enumerate(sorted(directory.iterdir())):
            rows[SPLITS[max(0, index - 3)]].append(f"{file.relative_to(root)},{label - 1}")
    shutil.copy(*(root / rows[split][0].partition(",")[0] for split in ("train", "test")))
    for split in SPLITS:
        Path(f"p_{split}.csv").write_text("\n".join(rows[split]))
    job = workspace.run("protocol=folder", "data.root=imagenet", "protocol.file=p_train.csv")
    assert read_result(job)["duplicates"] == {"val": 0, "test": 1}
