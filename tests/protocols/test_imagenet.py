import subprocess
import sys
import tarfile

import pytest

from osr_bench.errors import InputError
from osr_bench.protocols import catalog
from osr_bench.protocols.loaders import imagenet

AIREDALE, CAIRN, RIDGEBACK, CHIHUAHUA = "n02096051", "n02096177", "n02087394", "n02085620"


def load_imagenet(root, allow_missing=False, name="2"):
    return imagenet.load_protocol(variant=name, root=root and str(root), allow_missing=allow_missing)


def assert_classes_match_directories(protocol):
    for split in protocol.splits.values():
        directories = [path.split("/")[1] for path in split.inputs.paths]
        assert directories == [protocol.classes[index].id for index in split.classes]


def test_val_is_the_last_fifth_in_string_order(class_directories):
    protocol = load_imagenet(class_directories)
    path = f"train/{AIREDALE}/{AIREDALE}_{{}}.JPEG".format
    assert protocol.splits["train"].inputs.paths[:4] == [path(1), path(10), path(100), path(11)]
    assert protocol.splits["val"].inputs.paths[0] == path(2)
    assert protocol.count_samples("val") == {"known": 31, "negative": 30, "unknown": 0}
    assert protocol.count_samples("test") == {"known": 62, "negative": 60, "unknown": 110}


@pytest.mark.parametrize("name", ["2", "wacv2"])
def test_missing_classes(name, make_imagenet, tmp_path):
    missing = [f"train/{AIREDALE}", f"val/{RIDGEBACK}", f"val/{CHIHUAHUA}", f"{CAIRN}_1"]
    make_imagenet(tmp_path, without=missing)
    with pytest.raises(InputError, match=rf"4 of the 116.*{AIREDALE} \(Airedale\).*allow_missing=true"):
        load_imagenet(tmp_path, name=name)

    protocol = load_imagenet(tmp_path, allow_missing=True, name=name)
    assert protocol.partial
    assert set(protocol.missing_classes) == {AIREDALE, CAIRN, RIDGEBACK, CHIHUAHUA}
    assert [entry.label for entry in protocol.classes[:30]] == [*range(29), -1]
    assert_classes_match_directories(protocol)


def test_single_known_class_raises(make_imagenet, tmp_path):
    make_imagenet(tmp_path, without=[entry.id for entry in catalog.read_classes("2")[1:31]])
    with pytest.raises(InputError, match="two known classes, and this directory has 1"):
        load_imagenet(tmp_path, allow_missing=True)


def test_differing_image_counts_mark_protocol_partial(class_directories, monkeypatch, caplog):
    counts = dict.fromkeys(catalog.read_train_counts(), 5)
    monkeypatch.setattr(catalog, "read_train_counts", lambda: counts)
    monkeypatch.setattr(catalog, "VAL_IMAGES_PER_CLASS", 2)
    assert not load_imagenet(class_directories).partial
    assert not caplog.records

    counts[CAIRN] = 6
    assert load_imagenet(class_directories).partial
    (warning,) = caplog.messages
    assert f"{CAIRN} (5 training images, not 6)" in warning

    counts[CAIRN] = 5
    monkeypatch.setattr(catalog, "VAL_IMAGES_PER_CLASS", 3)
    assert load_imagenet(class_directories).partial


@pytest.mark.parametrize("root", [None, "", "~no-such-user/imagenet"])
def test_missing_imagenet_error_names_the_settings(root):
    with pytest.raises(InputError, match=r"data\.root.*IMAGENET_ROOT.*make demo"):
        load_imagenet(root)


def test_missing_data_is_reported_before_any_slow_import(tmp_path):
    code = """
import contextlib, sys
from osr_bench.errors import InputError
from osr_bench.protocols.loaders import digits, features, imagenet
with contextlib.suppress(InputError):
    imagenet.load_protocol("wacv3", sys.argv[1], False)
with contextlib.suppress(InputError):
    features.load_protocol(sys.argv[1])
print(sys.modules.keys() & {"torch", "sklearn", "scipy", "pandas", "nltk"})
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "set()"


def test_imagenet64_counts(real_data, tmp_path):
    for file in real_data.glob("imagenet64_*.tar.gz"):
        with tarfile.open(file) as archive:
            for path in (tmp_path / member.name for member in archive if member.isfile()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
    protocol = load_imagenet(tmp_path / "imagenet64", allow_missing=True, name="wacv3")
    assert protocol.count_samples("test") == {"known": 75 * 30, "negative": 53 * 30, "unknown": 57 * 30}
    assert_classes_match_directories(protocol)
