import contextlib
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.io import savemat

from osr_bench.errors import InputError
from osr_bench.protocols.loaders import imagenet

FLAT_VAL = "val/{stem}.JPEG"
DEVKIT = "ILSVRC2012_devkit_t12"


def load_imagenet(root, name="2"):
    return imagenet.load_protocol(variant=name, root=str(root), allow_missing=False)


def list_samples(root, name="2"):
    """Each split's original file stems and classes, in order."""
    result = {}
    for key, split in load_imagenet(root, name).splits.items():
        assert all((split.inputs.root / path).is_file() for path in split.inputs.paths)
        stems = [re.search(r"(n\d{8}|ILSVRC2012_val)_\d+", path)[0] for path in split.inputs.paths]
        result[key] = list(zip(stems, split.classes.tolist(), strict=True))
    return result


def write_kaggle_labels(directory, wnids):
    rows = [f"ILSVRC2012_val_{index:08d},{w} 1 2 3 4 {w} 5 6 7 8 " for index, w in enumerate(wnids, start=1)]
    text = "\r\n".join(["ImageId,PredictionString", *reversed(rows), "", ",", ""])
    (directory / "LOC_val_solution.csv").write_bytes(text.encode("utf-8-sig"))


def write_devkit_labels(directory, wnids):
    ids = {wnid: index for index, wnid in enumerate(sorted(set(wnids), reverse=True), start=1)}
    data = directory / DEVKIT / "data"
    data.mkdir(parents=True)
    records = [[(index, wnid)] for wnid, index in ids.items()]
    savemat(data / "meta.mat", {"synsets": np.array(records, dtype=[("ILSVRC2012_ID", "O"), ("WNID", "O")])})
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("".join(f"{ids[w]}\n" for w in wnids))


def write_devkit_archive(directory, wnids):
    write_devkit_labels(directory, wnids)
    shutil.make_archive(directory / DEVKIT, "gztar", directory, DEVKIT)
    shutil.rmtree(directory / DEVKIT)


def write_torchvision_labels(directory, wnids):
    torch.save((dict.fromkeys(wnids, ("name",)), wnids), directory / "meta.bin")


@pytest.mark.parametrize(
    "write", [write_kaggle_labels, write_devkit_labels, write_devkit_archive, write_torchvision_labels]
)
def test_flat_val_matches_class_directories(write, make_imagenet, val_wnids, class_directories, tmp_path):
    write(make_imagenet(tmp_path, val=FLAT_VAL), val_wnids)
    assert list_samples(tmp_path) == list_samples(class_directories)


def test_kaggle_root_may_be_any_level(make_imagenet, val_wnids, class_directories, tmp_path):
    download = tmp_path / "imagenet-object-localization-challenge"
    images = make_imagenet(download / "ILSVRC/Data/CLS-LOC", val=FLAT_VAL)
    write_kaggle_labels(download, val_wnids)
    for root in (images, *images.parents[:4]):
        assert list_samples(root) == list_samples(class_directories)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train/{wnid}/{stem}.jpg", "val/{wnid}/{stem}.Jpeg"),
        ("train/{wnid}/{stem}_{wnid}.JPEG", "val/{wnid}/{stem}_{wnid}.JPEG"),
        ("train/{stem}_{wnid}.JPEG", "validation/{stem}_{wnid}.JPEG"),
        ("ILSVRC2012_img_train/{wnid}/{stem}.JPEG", "Val/{wnid}/{stem}.JPEG"),
    ],
)
def test_layout_variants_give_equal_samples(train, val, make_imagenet, class_directories, tmp_path):
    make_imagenet(tmp_path, train, val)
    for directory, _, names in os.walk(tmp_path):
        for hidden_name in (".DS_Store", "Thumbs.db", *(f"._{name}" for name in names)):
            (tmp_path / directory / hidden_name).touch()
    for name in ("2", "wacv2"):
        assert list_samples(tmp_path, name) == list_samples(class_directories, name)


@pytest.mark.parametrize("name", ["2", "wacv2"])
def test_listing_order_does_not_matter(name, class_directories, monkeypatch):
    expected = list_samples(class_directories, name)
    scandir = os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda directory: contextlib.nullcontext(list(scandir(directory))[::-1])
    )
    assert list_samples(class_directories, name) == expected


def test_hash_seed_does_not_matter(class_directories):
    code = (
        "import sys; from osr_bench.protocols.loaders.imagenet import load_protocol\n"
        "for name in ('2', 'wacv2'): print(load_protocol(name, sys.argv[1], False))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code, class_directories], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert first.count(b".JPEG") == 2 * (61 * 5 + 116 * 2)


def test_home_directory_is_expanded(class_directories, monkeypatch):
    monkeypatch.setenv("HOME", str(class_directories.parent))
    assert list_samples(f"~/{class_directories.name}") == list_samples(class_directories)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"], r"img_train\.tar.*extracted"),
        (["train/n02096051.tar", "val/a.JPEG"], r"n02096051\.tar.*extracted"),
        (["train/n02096051/a.JPEG", "ILSVRC2012_img_val.tar"], r"no val directory.*img_val\.tar"),
        (["train/n02096051/a.JPEG", "val/ILSVRC2012_val_00000001.JPEG"], "no file gives their classes"),
        (["train/n02096051/a.JPEG", "val/.DS_Store", "LOC_val_solution.csv"], "val contains no ILSVRC2012"),
        (["train/n02096051/a.JPEG", "val/a.JPEG", "meta.bin"], r"meta\.bin cannot be read"),
        (["train/airedale/a.JPEG", "val/airedale/a.JPEG"], "class directories such as"),
        (["train", "val"], "train cannot be listed"),
        (["n02096051/a.JPEG"], "no train and val directories"),
    ],
)
def test_invalid_layout_error_names_the_cause(files, message, tmp_path):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        load_imagenet(tmp_path)


def test_mismatched_labels_and_images_raise(make_imagenet, val_wnids, tmp_path):
    write_kaggle_labels(make_imagenet(tmp_path, val=FLAT_VAL), val_wnids[:-1])
    with pytest.raises(InputError, match=r"no class for 1 of the 232 images.*00000232\.JPEG"):
        load_imagenet(tmp_path)

    write_kaggle_labels(tmp_path, val_wnids)
    for number in (1, 117):
        (tmp_path / f"val/ILSVRC2012_val_{number:08d}.JPEG").unlink()
    with pytest.raises(InputError, match=f"lacks 1 of the 116 classes.*{val_wnids[0]}"):
        load_imagenet(tmp_path)
