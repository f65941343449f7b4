"""How the six shipped class lists follow from WordNet's superclasses."""

from collections.abc import Iterable

from osr_bench.labels import NEGATIVE, UNKNOWN
from osr_bench.protocols.protocol import OpenSetClass
from osr_bench.protocols.wordnet import Tree

_WNIDS = {
    "aircraft": "n02686568",
    "bear": "n02131653",
    "bird": "n01503061",
    "boat": "n02858304",
    "car": "n02958343",
    "clothing": "n03051540",
    "computer": "n03082979",
    "device": "n03183080",
    "dog": "n02084071",
    "feline": "n02120997",
    "fish": "n02512053",
    "food": "n07555863",
    "fox": "n02118333",
    "fruit": "n13134947",
    "fungus": "n12992868",
    "furniture": "n03405725",
    "hunting_dog": "n02087122",
    "insect": "n02159955",
    "monkey": "n02484322",
    "motor_vehicle": "n03791235",
    "musteline": "n02441326",
    "primate": "n02469914",
    "reptile": "n01661091",
    "toy_dog": "n02085374",
    "truck": "n04490091",
    "ungulate": "n02370806",
    "vegetable": "n07707451",
    "wild_dog": "n02115335",
    "wolf": "n02114100",
}
_ANIMALS = "fox wild_dog wolf feline bear musteline ungulate"
_ROUND_ROBIN_SUPERCLASSES = (
    "dog bird insect furniture fish monkey car feline truck fruit fungus boat computer"
)


def derive(tree: Tree) -> dict[str, tuple[OpenSetClass, ...]]:
    """Derive the class lists of the six ImageNet protocols.

    Args:
        tree: The result of `wordnet.load_tree`.

    Returns:
        The classes by protocol name (`1` to `3`, `wacv1` to `wacv3`): known, then negative, then unknown
            classes, each in wnid order.
    """
    return {
        "1": _derive_protocol_1(tree),
        "2": _derive_protocol_2(tree, first_half_known=False),
        "3": _derive_protocol_3(tree, count_inner_nodes=True),
        "wacv1": _derive_protocol_1(tree),
        "wacv2": _derive_protocol_2(tree, first_half_known=True),
        "wacv3": _derive_protocol_3(tree, count_inner_nodes=False),
    }


def build_classes(
    tree: Tree, known: Iterable[str], negative: Iterable[str], unknown: Iterable[str]
) -> tuple[OpenSetClass, ...]:
    """Order and label three disjoint groups of wnids."""
    labeled = [(wnid, label) for label, wnid in enumerate(sorted(known))]
    labeled += [(wnid, NEGATIVE) for wnid in sorted(negative)]
    labeled += [(wnid, UNKNOWN) for wnid in sorted(unknown)]
    return tuple(OpenSetClass(wnid, tree.names[wnid], label) for wnid, label in labeled)


def _list_classes(tree: Tree, superclasses: str) -> list[str]:
    return tree.classes(*(_WNIDS[name] for name in superclasses.split()))


def _derive_protocol_1(tree: Tree) -> tuple[OpenSetClass, ...]:
    return build_classes(
        tree,
        known=_list_classes(tree, "dog"),
        negative=_list_classes(tree, f"{_ANIMALS} primate"),
        unknown=_list_classes(tree, "food motor_vehicle device"),
    )


def _derive_protocol_2(tree: Tree, first_half_known: bool) -> tuple[OpenSetClass, ...]:
    """The thesis's text calls the first half known, but its Table 3.1 and its script use the second."""
    dogs = _list_classes(tree, "hunting_dog")
    first, second = dogs[: len(dogs) // 2], dogs[len(dogs) // 2 :]
    known, negative = (first, second) if first_half_known else (second, first)
    return build_classes(tree, known, negative, unknown=_list_classes(tree, f"toy_dog {_ANIMALS}"))


def _derive_protocol_3(tree: Tree, count_inner_nodes: bool) -> tuple[OpenSetClass, ...]:
    """Assign each superclass's members to roles round-robin. In the thesis, inner nodes advance the cycle."""
    known: list[str] = []
    negative: list[str] = []
    unknown = _list_classes(tree, "reptile clothing ungulate vegetable aircraft")
    role_cycle = (known, negative, known, unknown, known, negative)
    for name in _ROUND_ROBIN_SUPERCLASSES.split():
        classes = _list_classes(tree, name)
        for index, wnid in enumerate(tree.list_descendants(_WNIDS[name]) if count_inner_nodes else classes):
            if wnid in classes:
                role_cycle[index % len(role_cycle)].append(wnid)
    return build_classes(tree, known, negative, unknown)
