import numpy as np
import pytest

from osr_bench.errors import InputError
from osr_bench.protocols.loaders import features

LABELS = {"train": [7, 3, -1, 3], "val": [3, -1, 7, 7], "test": [-2, 7, -1, 3]}


def create_arrays():
    rng = np.random.default_rng(0)
    result = {f"{split}_labels": np.array(labels) for split, labels in LABELS.items()}
    for kind, width in (("features", 5), ("logits", 2)):
        result |= {f"{split}_{kind}": rng.normal(size=(4, width)) for split in LABELS}
    return result


@pytest.fixture
def load_features(tmp_path):
    def save_and_load(**changes):
        kept = {key: value for key, value in (create_arrays() | changes).items() if value is not None}
        np.savez(tmp_path / "f.npz", **kept)
        return features.load_protocol(root=str(tmp_path / "f.npz"))

    return save_and_load


def test_labels_with_gaps_are_renumbered(load_features):
    protocol = load_features(val_labels=np.array(LABELS["val"], dtype=np.float32))
    assert [(c.id, c.label) for c in protocol.classes] == [("3", 0), ("7", 1), ("-1", -1), ("-2", -2)]
    for split, labels in LABELS.items():
        assert protocol.get_labels(split).tolist() == [{3: 0, 7: 1}.get(label, label) for label in labels]
        inputs = protocol.splits[split].inputs
        np.testing.assert_array_equal(inputs.features, create_arrays()[f"{split}_features"])
        np.testing.assert_array_equal(inputs.logits, create_arrays()[f"{split}_logits"])


def test_logits_and_negatives_are_optional(load_features):
    known = [0, 1, 1, 0]
    no_logits = {f"{split}_logits": None for split in LABELS}
    protocol = load_features(train_labels=known, val_labels=known, test_labels=[0, -2, 1, -2], **no_logits)
    assert protocol.splits["train"].inputs.logits is None
    assert [entry.label for entry in protocol.classes] == [0, 1, -2]
    assert protocol.get_labels("test").tolist() == [0, -2, 1, -2]


@pytest.mark.parametrize(
    ("given", "kept"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), (">f8", "f8"), ("u1", "f4"), ("i8", "f4")]
)
def test_dtype_conversion(given, kept, load_features):
    values = np.arange(20).reshape(5, 4).T
    loaded = load_features(train_features=values.astype(given)).splits["train"].inputs.features
    assert loaded.dtype == kept
    np.testing.assert_array_equal(loaded, values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"val_labels": None}, "lacks val_labels; it contains train_labels"),
        ({"test_logits": None}, "lacks test_logits"),
        ({"train_features": np.ones((4, 5, 1))}, r"train_features .* not \(4, 5, 1\)"),
        ({"train_features": np.ones((3, 5))}, "train_features has 3 rows, but train_labels has 4"),
        ({"test_features": np.ones((4, 6))}, "val_features has 5, test_features has 6"),
        ({"val_features": [[1], [1], [np.nan], [1]]}, "val_features has NaN or infinite values in row 2"),
        ({"test_logits": [[0, -np.inf], [0, 0], [0, 0], [0, 0]]}, "test_logits has NaN .* row 0"),
        ({f"{split}_logits": np.ones((4, 8)) for split in LABELS}, r"8 columns.* 2 known classes \(3, 7\)"),
        ({"train_labels": np.eye(4)}, r"train_labels .* not \(4, 4\)"),
        ({"train_labels": [7, 3, 2.5, 3]}, r"train_labels has 2\.5 in row 2"),
        ({"train_labels": [7, np.nan, 3, 3]}, "train_labels has nan in row 1"),
        ({"test_labels": [7, 3, -3, 3]}, "test_labels has -3 in row 2"),
        ({"train_labels": [7, 3, -2, 3]}, r"train_labels marks unknowns \(-2\) in row 2"),
        ({"val_labels": [-2, 3, 7, 3]}, "val_labels marks unknowns"),
        ({"test_labels": [7, 3, 5, 3]}, "test_labels has known classes that train_labels lacks: 5"),
        ({"train_labels": [3, 3, -1, 3]}, "only one known class"),
        ({"val_labels": []}, "val_labels has no sample of a known class"),
        ({"train_labels": list("abab")}, "train_labels must contain real numbers"),
        ({"train_labels": np.array([7, 3, None, 3])}, "train_labels .* Python objects"),
    ],
)
def test_invalid_array_error_names_the_array(changes, message, load_features):
    with pytest.raises(InputError, match=rf"f\.npz: .*{message}"):
        load_features(**changes)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_corrupt_file_raises(save, tmp_path):
    path = tmp_path / "f.npz"
    save(path, **create_arrays())
    original = path.read_bytes()
    for content in (
        b"",
        b"1,2,3\n",
        original[: len(original) // 2],
        original[:70] + bytes(40) + original[110:],
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match="corrupt"):
            features.load_protocol(root=str(path))


def test_missing_file_raises(tmp_path):
    with pytest.raises(InputError, match=r"data\.root=FILE\.npz"):
        features.load_protocol(root=None)
    with pytest.raises(InputError, match=r"absent\.npz: .*No such file"):
        features.load_protocol(root=str(tmp_path / "absent.npz"))


def test_zero_rows_are_named_and_many_are_refused(load_features, caplog):
    wide = {f"{split}_features": np.ones((4, 16)) for split in LABELS}
    wide["test_features"][2] = 0
    load_features(**wide)
    assert "test_features has 1 of 4 rows that are all zero: row 2." in caplog.text
    wide["test_features"][3] = 0
    with pytest.raises(InputError, match="2 of 4 rows that are all zero: row 2, 3"):
        load_features(**wide)
