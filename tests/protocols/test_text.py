import pytest
from hypothesis import given
from hypothesis import strategies as st

from osr_bench.data.tokenization import build_vocabulary, encode_texts, split_words
from osr_bench.errors import InputError


@pytest.fixture
def corpus(tmp_path):
    rows = [
        f"{split},{name},ask {name} {split}word n{number}\n"
        for split in ("train", "val", "test")
        for name in ("bank", "food", "oos")
        for number in range(5)
    ]
    (tmp_path / "texts.csv").write_text("".join(["split,intent,text\n", *rows]))
    return tmp_path / "texts.csv"


def decode_texts(protocol, split):
    texts = protocol.splits[split].inputs
    return [" ".join(texts.vocabulary[token] for token in row if token) for row in texts.tokens]


def test_split_words():
    assert split_words("Don\u2019t PAY 20€ at the Cafe\u0301!") == [
        "don",
        "'",
        "t",
        "pay",
        "20",
        "€",
        "at",
        "the",
        "café",
        "!",
    ]
    assert split_words("你好ok") == ["你", "好", "ok"]


def test_encode_texts():
    vocabulary = build_vocabulary(["b a c", "a b b late late"], max_length=3, min_count=2)
    assert vocabulary[2:] == ("a", "b")
    assert encode_texts(["B c", " ", "a a a a"], vocabulary, 3).tolist() == [[3, 1, 0], [1, 0, 0], [2, 2, 2]]


@given(st.lists(st.text(max_size=20), min_size=1, max_size=5))
def test_padding_comes_last_and_never_first(texts):
    filled = encode_texts(texts, build_vocabulary(texts, 4, 1), 4) > 0
    assert filled[:, 0].all() and (filled[:, :-1] >= filled[:, 1:]).all() and filled.shape[1] <= 4


def test_vocabulary_uses_only_known_training_texts(load_protocol, corpus):
    protocol = load_protocol("text", corpus, negative="oos")
    assert decode_texts(protocol, "train")[0] == "ask bank trainword n0"
    assert decode_texts(protocol, "test")[-1] == "ask <unseen> <unseen> n4"


def test_out_of_scope_is_negative_until_the_test(load_protocol, corpus):
    protocol = load_protocol("clinc150", corpus)
    assert (
        protocol.count_samples("train")
        == protocol.count_samples("val")
        == {"known": 10, "negative": 5, "unknown": 0}
    )
    assert protocol.count_samples("test") == {"known": 10, "negative": 0, "unknown": 5}


def test_equal_texts_are_cut_into_one_split(load_protocol, tmp_path):
    rows = [f"{form} {name} {n},{name}\n" for name in "ab" for n in range(10) for form in ("Say", "say ")]
    (tmp_path / "texts.csv").write_text("".join(rows))
    protocol = load_protocol("text", tmp_path / "texts.csv")
    assert [len(split.classes) for split in protocol.splits.values()] == [24, 8, 8]
    assert not set(decode_texts(protocol, "train")) & {
        *decode_texts(protocol, "val"),
        *decode_texts(protocol, "test"),
    }


def test_background_texts_are_negatives(load_protocol, corpus, tmp_path):
    file = tmp_path / "other.csv"
    file.write_text("".join(["text\n", "Ask oos testword n1\n", *(f"ask again {n}\n" for n in range(10))]))
    protocol = load_protocol("text", corpus, unknown="oos", background=file)
    assert [protocol.count_samples(split)["negative"] for split in protocol.splits] == [6, 2, 2]
    assert decode_texts(protocol, "train")[:10] == decode_texts(
        load_protocol("text", corpus, unknown="oos"), "train"
    )
    file.write_text("text,label\nwhatever,OOS\n")
    with pytest.raises(InputError, match="a label of the main file"):
        load_protocol("text", corpus, unknown="oos", background=file)


def test_clinc150_counts(load_protocol, real_data):
    protocol = load_protocol("clinc150", real_data / "clinc150.csv")
    counts = [list(protocol.count_samples(split).values()) for split in protocol.splits]
    assert counts == [[15000, 100, 0], [3000, 100, 0], [4500, 0, 1000]]
    assert (protocol.num_known, protocol.problems) == (150, ())
