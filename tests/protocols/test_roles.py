from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from osr_bench.errors import InputError
from osr_bench.protocols.arguments import Roles
from osr_bench.protocols.protocol import OpenSetClass
from osr_bench.protocols.roles import assign_roles, sort_class_names
from osr_bench.protocols.samples import SampleTable
from osr_bench.protocols.splits import assign_splits

KNOWN, UNKNOWN = OpenSetClass("k", "k", 0), OpenSetClass("u", "u", -2)


def assign_labels(names="abcde", test_only="", **overrides):
    roles = Roles.parse_section({"known": None, "negative": None, "unknown": None, "split": 0} | overrides)
    rows = [(name, split) for name in names for split in ("train", "test")[name in [*test_only] :]]
    samples = SampleTable.create([""] * len(rows), *zip(*rows, strict=True))
    classes, problems = assign_roles(sort_class_names(names), roles, samples)
    return {entry.id: entry.label for entry in classes}, problems


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4}),
        ({"negative": "b", "unknown": ["a"]}, {"c": 0, "d": 1, "e": 2, "b": -1, "a": -2}),
        ({"known": ["d", "b"]}, {"b": 0, "d": 1, "a": -2, "c": -2, "e": -2}),
        ({"known": ["d", "b"], "unknown": ["e"]}, {"b": 0, "d": 1, "e": -2}),
        ({"known": ["d", "b"], "unknown": 0}, {"b": 0, "d": 1}),
    ],
)
def test_unlisted_classes_get_the_default_role(overrides, expected):
    assert assign_labels(**overrides) == (expected, [])


def test_numbers_are_names_and_sort_by_value():
    assert assign_labels(["10", "9", "2"], known=[10, 9])[0] == {"9": 0, "10": 1, "2": -2}


def test_draws_are_distinct_until_exhausted():
    draws = [assign_labels(known=2, split=split)[0] for split in range(10)]
    assert len({frozenset(name for name in draw if draw[name] >= 0) for draw in draws}) == 10
    with pytest.raises(InputError, match="only 10 draw"):
        assign_labels(known=2, split=10)


@pytest.mark.parametrize("split", range(5))
def test_drawing_negatives_changes_no_other_drawn_role(split):
    def get_members(label, **overrides):
        return {
            name for name, own in assign_labels(split=split, **overrides)[0].items() if min(own, 0) == label
        }

    assert get_members(0, known=2) == get_members(0, known=2, negative=1)
    assert get_members(-2, unknown=1) == get_members(-2, unknown=1, negative=2)


def test_all_role_problems_are_reported():
    _, problems = assign_labels(["cat", "Cat", "dog", "owl"], known=["cat", "dog", "owk"], negative=["dog"])
    assert len(problems) == 3
    for part in ["Did you mean owl?", "dog has two roles, known and negative", "'Cat' and 'cat'"]:
        assert part in " ".join(problems)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"split": 1}, r"protocol\.split=1 does not exist"),
        ({"known": 4, "unknown": 2}, "only 5 classes"),
        ({"known": ["a"]}, "two known classes"),
        ({"known": 0.5}, r"protocol\.known=0\.5"),
        ({"known": [True]}, "quotes"),
        ({"knwon": 2}, r"no setting protocol\.knwon"),
    ],
)
def test_invalid_roles_raise(overrides, message):
    with pytest.raises(InputError, match=message):
        assign_labels(**overrides)


def cut_splits(keys, val_share=0.2, test_share=0.2):
    keys = list(keys)
    samples = assign_splits(
        SampleTable.create(keys, ["k"] * len(keys)), [KNOWN], val_share, test_share, "data"
    )
    return dict(zip(samples.keys, samples.splits, strict=True))


@given(
    st.lists(st.text(), min_size=4, max_size=80, unique=True), st.floats(0.01, 0.49), st.floats(0.01, 0.49)
)
def test_a_new_sample_moves_at_most_two_others(keys, val_share, test_share):
    before, after = cut_splits(keys[1:], val_share, test_share), cut_splits(keys, val_share, test_share)
    assert sum(after[key] != split for key, split in before.items()) <= 2
    assert set(after.values()) == {"train", "val", "test"}
    assert after == cut_splits(keys[::-1], val_share, test_share)


def test_split_sizes_match_shares():
    assert Counter(cut_splits(map(str, range(200)), 0.1, 0.25).values()) == {
        "train": 130,
        "val": 20,
        "test": 50,
    }


@pytest.mark.parametrize(
    ("source_splits", "known", "unknown"),
    [
        (["train"], {"train": 6, "val": 2, "test": 2}, {"test": 10}),
        (["train", "test"], {"train": 8, "val": 2, "test": 10}, {"": 10, "test": 10}),
        (["train", "val"], {"train": 8, "val": 2, "test": 10}, {"": 10, "test": 10}),
        (["train", "val", "test"], {"train": 10, "val": 10, "test": 10}, {"": 20, "test": 10}),
    ],
)
def test_only_missing_splits_are_cut(source_splits, known, unknown):
    rows = [(f"{split}{n}", name, split) for name in "ku" for split in source_splits for n in range(10)]
    samples = assign_splits(SampleTable.create(*zip(*rows, strict=True)), [KNOWN, UNKNOWN], 0.2, 0.2, "data")
    assert [Counter(samples.splits[samples.class_ids == name]) for name in "ku"] == [known, unknown]
    assert all(key.startswith("train") for key in samples.keys[samples.splits == "train"])


@pytest.mark.parametrize(
    ("overrides", "draw_count"),
    [({}, 1), ({"known": 3}, 4), ({"negative": 2}, 6)],
)
def test_class_without_training_samples_is_unknown_in_every_draw(overrides, draw_count):
    draws = [assign_labels(test_only="c", split=split, **overrides) for split in range(draw_count)]
    assert all(draw["c"] == -2 and not problems for draw, problems in draws)
    assert len({tuple(draw.items()) for draw, _ in draws}) == len(draws)
    with pytest.raises(InputError, match=f"only {draw_count} draw"):
        assign_labels(test_only="c", split=draw_count, **overrides)


def test_unknown_draw_leaves_enough_trained_classes_for_negatives():
    for split in range(5):
        draw, _ = assign_labels("abcdef", test_only="ef", known=2, unknown=2, negative=2, split=split)
        assert (draw["e"], draw["f"]) == (-2, -2)


def test_role_labels_are_fixed_and_the_other_classes_follow_the_settings():
    assert assign_labels(["-2", "-1", "a", "b", "c"], unknown="c")[0] == {
        "a": 0,
        "b": 1,
        "-1": -1,
        "c": -2,
        "-2": -2,
    }
    assert "two roles" in assign_labels(["-1", "a", "b"], known=["-1", "a", "b"])[1][0]
