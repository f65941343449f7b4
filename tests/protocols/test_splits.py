import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osr_bench.errors import InputError
from osr_bench.protocols import catalog
from osr_bench.protocols.imagenet_splits import compute_thesis_split, compute_wacv_split
from osr_bench.protocols.loaders import imagenet
from osr_bench.protocols.overview import sum_counts_by_role

# Classes, train, val and test of the knowns, negatives and unknowns.
# 1 to 3 are the thesis's Table 3.1; the others are those of Palechor, Bhoumik and Günther.
PUBLISHED = {
    "1": [(116, 116212, 29061, 5800), (67, 69680, 17420, 3350), (166, 0, 0, 8300)],
    "2": [(31, 31793, 7950, 1550), (30, 28891, 7228, 1500), (55, 0, 0, 2750)],
    "3": [(155, 157744, 39446, 7750), (91, 93394, 23349, 4550), (166, 0, 0, 8300)],
    "wacv1": [(116, 116218, 29055, 5800), (67, 69680, 17420, 3350), (166, 0, 0, 8300)],
    "wacv2": [(30, 28895, 7224, 1500), (31, 31794, 7949, 1550), (55, 0, 0, 2750)],
    "wacv3": [(151, 154522, 38633, 7550), (97, 98202, 24549, 4850), (164, 0, 0, 8200)],
}
# From the authors' p2_train.csv and p2_val.csv (AIML-IfI/openset-imagenet, commit 0882f6b, data/v2):
# the SHA-256 of each row's index among all images, sorted by class and then by file name.
AUTHORS_WACV2_DIGEST = "7217491e34f4f0e4a4386ce93c243c64977397b6588edb688094621fa063c71d"


@pytest.mark.parametrize("name", catalog.NAMES)
def test_counts_equal_the_published_tables(name):
    counts = sum_counts_by_role(*imagenet.summarize_protocol(name))
    assert [
        tuple(counts[column][role] for column in ("classes", "train", "val", "test"))
        for role in ("known", "negative", "unknown")
    ] == PUBLISHED[name]


def test_wacv2_has_the_authors_rows_in_their_order():
    counts = catalog.read_train_counts()
    sizes = {entry.id: counts[entry.id] for entry in catalog.read_classes("wacv2") if entry.label >= -1}
    indices = [rows.tolist() for rows in compute_wacv_split(sizes)]
    assert hashlib.sha256(str(indices).encode()).hexdigest() == AUTHORS_WACV2_DIGEST


@pytest.mark.parametrize("rule", [compute_thesis_split, compute_wacv_split])
@settings(max_examples=25)
@given(sizes=st.dictionaries(st.text("abc", min_size=1), st.integers(5, 40), min_size=2, max_size=8))
def test_every_image_is_used_once_and_every_class_trains(rule, sizes):
    train, val = rule(sizes)
    wnids = [wnid for wnid, size in sizes.items() for _ in range(size)]
    assert sorted([*train, *val]) == list(range(len(wnids)))
    assert {wnids[index] for index in train} == set(sizes)


def test_too_few_images_to_stratify():
    with pytest.raises(InputError, match="6 training images in 3 classes"):
        compute_wacv_split({"a": 2, "b": 2, "c": 2})
