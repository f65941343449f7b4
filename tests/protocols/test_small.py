import string
import struct

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from osr_bench.errors import InputError
from osr_bench.protocols.difficulty import compute_openness


def create_arrays(classes, shape=(8, 8, 3), brightness=0):
    """Each class has 20 training images of value brightness + 2 * class, and 5 test images 1 higher."""
    arrays = {"classes": np.array(list(classes))}
    for offset, (part, count) in enumerate([("train", 20), ("test", 5)]):
        arrays[f"y_{part}"] = labels = np.tile(np.arange(len(classes)), count)
        arrays[f"x_{part}"] = np.stack(
            [np.full(shape, brightness + 2 * y + offset, np.uint8) for y in labels]
        )
    return arrays


@pytest.fixture
def main_file(tmp_path):
    np.savez(tmp_path / "main.npz", **create_arrays("abcdefghij"))
    np.savez(tmp_path / "gray.npz", **create_arrays("awxy", shape=(5, 6), brightness=100))
    return tmp_path / "main.npz"


def get_first_pixels(protocol, split):
    pixels = protocol.splits[split].inputs.pixels
    return pixels.reshape(len(pixels), -1)[:, 0].astype(int)


def test_cifar10_setting_1_counts_and_labels(load_protocol, main_file):
    protocol = load_protocol("cifar10", main_file)
    assert [list(protocol.count_samples(s).values()) for s in protocol.splits] == [
        [108, 0, 0],
        [12, 0, 0],
        [30, 0, 20],
    ]
    for name, split in protocol.splits.items():
        expected = [2 * int(protocol.classes[index].id) + (name == "test") for index in split.classes]
        assert get_first_pixels(protocol, name).tolist() == expected
    assert compute_openness(protocol.classes) == pytest.approx(0.2254, abs=1e-4)


def test_five_draws_match_the_documentation(load_protocol, main_file):
    drawn = ["".join(c.id for c in load_protocol("mnist", main_file, split=n).classes[:6]) for n in range(5)]
    assert drawn == ["345689", "013478", "134578", "235689", "123467"]


def test_background_and_unknowns_share_no_class(load_protocol, main_file, get_class_names):
    gray = str(main_file.with_name("gray.npz"))
    protocol = load_protocol(
        "cifar10_setting2", main_file, background=gray, background_classes=["w"], unknown_sets=[gray]
    )
    assert (get_class_names(protocol, "negative"), get_class_names(protocol, "unknown")) == (
        ["w"],
        ["x", "y"],
    )
    assert [protocol.count_samples(split)["negative"] for split in protocol.splits] == [18, 2, 5]
    assert set(get_first_pixels(protocol, "test")[protocol.get_labels("test") == -2]) == {105, 107}
    assert protocol.splits["test"].inputs.pixels.shape[1:] == (8, 8, 3)
    with pytest.raises(InputError, match="all of them already have another role"):
        load_protocol("cifar10_setting2", main_file, background=gray, unknown_sets=[gray])


def test_unknown_sets_record_their_source(load_protocol, main_file, tmp_path):
    (tmp_path / "scenes").mkdir()
    for number in range(3):
        Image.new("RGB", (20 + number, 9), (255, 0, 0)).save(tmp_path / f"scenes/{number}.png")
    protocol = load_protocol(
        "mnist",
        main_file.with_name("gray.npz"),
        known=["w", "x"],
        unknown_sets=[str(main_file), str(tmp_path / "scenes")],
    )
    assert [c.source for c in protocol.classes] == ["", "", "gray", "gray", *["main"] * 10, "scenes"]
    assert protocol.splits["test"].inputs.pixels.shape == (73, 5, 6)
    assert get_first_pixels(protocol, "test")[-1] == 76  # The luma of red.


def test_torchvision_files_load(load_protocol, get_class_names, tmp_path, monkeypatch):
    data = create_arrays(string.digits, shape=(28, 28))
    (raw := tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    for part, prefix in [("train", "train"), ("test", "t10k")]:
        for kind, array in [("images", data[f"x_{part}"]), ("labels", data[f"y_{part}"].astype(np.uint8))]:
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (raw / f"{prefix}-{kind}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())
    with pytest.raises(InputError, match=r"svhn is not in .*protocol\.download=true"):
        load_protocol("fashion_mnist", tmp_path, unknown_sets="svhn")

    monkeypatch.setattr("torchvision.datasets.SVHN._check_integrity", lambda self: True)
    savemat(tmp_path / "test_32x32.mat", {"X": np.full((32, 32, 3, 2), 200, np.uint8), "y": [[10], [7]]})
    protocol = load_protocol("fashion_mnist", tmp_path, known=["Trouser", 9], unknown=0, unknown_sets="svhn")
    assert (get_class_names(protocol, "known"), get_class_names(protocol, "unknown")) == (
        ["Trouser", "Ankle boot"],
        ["0", "7"],
    )
    assert get_first_pixels(protocol, "test").tolist() == [3, 19] * 5 + [200, 200]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_train": np.zeros((40, 8, 8, 3))}, "must be uint8"),
        ({"x_train": np.zeros((40, 3, 8, 8), np.uint8)}, "N x H x W"),
        ({"y_test": np.arange(10)}, "from 0 to 1"),
        ({"y_test": np.zeros(3, int)}, "10 labels"),
        ({"classes": np.array(["a", "a"])}, "distinct"),
    ],
)
def test_invalid_file_raises_input_error(change, message, load_protocol, tmp_path):
    np.savez(tmp_path / "bad.npz", **create_arrays("ab") | change)
    with pytest.raises(InputError, match=rf"bad\.npz: .*{message}"):
        load_protocol("cifar10", tmp_path / "bad.npz")


def test_oletter_splits_and_roles(load_protocol, get_class_names, tmp_path):
    rows = [
        f"{letter},{n},{index}{',0' * 14}\n"
        for n in range(10)
        for index, letter in enumerate(string.ascii_uppercase)
    ]
    (tmp_path / "letter-recognition.data").write_text("".join(rows))
    baseline, tuned = (
        load_protocol("oletter", tmp_path, split=3),
        load_protocol("oletter", tmp_path, split=3, negative=4),
    )
    assert baseline.count_samples("test") == {"known": 30, "negative": 0, "unknown": 22}
    assert tuned.count_samples("val") == {"known": 15, "negative": 4, "unknown": 0}
    assert sorted(get_class_names(tuned, "negative") + get_class_names(tuned, "unknown")) == get_class_names(
        baseline, "unknown"
    )
    for name, split in tuned.splits.items():
        row_number, letter = split.inputs.features[:, :2].T
        assert ((row_number >= 8) == (name == "test")).all()
        assert [string.ascii_uppercase[int(index)] for index in letter] == [
            tuned.classes[c].id for c in split.classes
        ]
    assert tuned.partial

    (tmp_path / "letter-recognition.data").write_text("".join([*rows, "A,1,2\n"]))
    with pytest.raises(InputError, match="line 261"):
        load_protocol("oletter", tmp_path)
