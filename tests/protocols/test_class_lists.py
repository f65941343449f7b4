import hashlib

import pytest

from osr_bench.errors import InputError
from osr_bench.labels import get_role
from osr_bench.protocols import catalog, derivation

# SHA-256 of the reference class lists, as `wnid,role,label,name` files with LF line ends.
REFERENCE_DIGESTS = {
    "1": "854a6c7381ceefc03ab3a6784446fd6cd6983c3fccd1ee3489c56d0eee6b5fc0",
    "2": "099a551eb63f3ade335ec00c3160623ca3006936e60fe2e8c962524c5bb1a429",
    "3": "30c7b97f3fc5a7505c31f88209ea5a0415c1dda8e24bbe32d5888ad22cfdbae0",
    "wacv1": "854a6c7381ceefc03ab3a6784446fd6cd6983c3fccd1ee3489c56d0eee6b5fc0",
    "wacv2": "cac079c2f3a8b889a0dff150380023ad0649f56a0ecf77cf3752ae5aeca42708",
    "wacv3": "6a8db24d81772f4b6a7f12c88f220e138073c2d92c9892480995b5ab14437931",
}
DOG, CHIHUAHUA, WHIPPET = "n02084071", "n02085620", "n02091134"


@pytest.mark.parametrize("name", catalog.NAMES)
def test_shipped_list_equals_the_reference(name):
    rows = [f"{c.id},{get_role(c.label)},{c.label},{c.name}\n" for c in catalog.read_classes(name)]
    text = "wnid,role,label,name\n" + "".join(rows)
    assert hashlib.sha256(text.encode()).hexdigest() == REFERENCE_DIGESTS[name]


def test_shipped_lists_follow_from_wordnet(tree):
    assert derivation.derive(tree) == {name: catalog.read_classes(name) for name in catalog.NAMES}


def test_leaves_are_the_ilsvrc2012_classes(tree):
    assert len(tree.names) == 1820
    assert tree.classes("n00001740") == sorted(catalog.read_train_counts())


def test_tree_lists_classes_of_superclass(tree):
    assert (len(tree.classes(DOG)), len(tree.list_descendants(DOG))) == (116, 150)
    assert WHIPPET not in tree.classes(DOG)
    assert tree.classes(CHIHUAHUA) == [CHIHUAHUA]
    assert tree.classes(DOG, CHIHUAHUA) == tree.classes(DOG)
    with pytest.raises(InputError, match="n00000001"):
        tree.classes("n00000001")


def test_train_counts_match_ilsvrc2012():
    counts = catalog.read_train_counts()
    assert (len(counts), sum(counts.values()), min(counts.values())) == (1000, 1_281_167, 732)


def test_an_unknown_protocol_lists_the_choices():
    with pytest.raises(InputError, match="wacv3"):
        catalog.read_classes("4")
