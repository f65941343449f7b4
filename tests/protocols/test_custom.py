import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from osr_bench.errors import InputError
from osr_bench.protocols import catalog
from osr_bench.protocols.difficulty import find_nearest_knowns
from osr_bench.protocols.loaders import wordnet

PROTOCOL_1 = """
known: dog.n.01
negative: [n02118333, wild_dog.n.01, wolf.n.01, feline.n.01, bear.n.01, n02441326, ungulate.n.01, n02469914]
unknown:
  - food.n.02
  - motor vehicle.n.01
  - Device.n.01
"""


@pytest.fixture
def write_yaml(tmp_path, tree):
    def write_file(text):
        (tmp_path / "own.yaml").write_text(text)
        return str(tmp_path / "own.yaml")

    return write_file


def test_yaml_file_reproduces_protocol_1(write_yaml):
    assert wordnet.read_classes(write_yaml(PROTOCOL_1)) == catalog.read_classes("1")


def test_wordnet_protocol_loads_images(write_yaml, class_directories):
    file = write_yaml("known: [hunting_dog.n.01]\nnegative:\nunknown: [toy_dog.n.01]")
    protocol = wordnet.load_protocol(file=file, root=str(class_directories), allow_missing=False)
    assert protocol.count_samples("test") == {"known": 122, "negative": 0, "unknown": 16}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("known: dog.n.01\nunknown: toy_dog.n.01", r"8 class\(es\) are both known and unknown.*Chihuahua"),
        ("known: dog\nunknown: unicorn.n.01", r"Did you mean dog\.n\.01.*unicorn\.n\.01 is neither"),
        ("known: dog.n.99\nunknown: run.v.01", r"dog\.n\.99 is no.*run\.v\.01 is no"),
        ("known: n02085620\nunknown: bird.n.01", "two known classes"),
        ("known: dog.n.01\nunknowns: bird.n.01", "no setting unknowns"),
        ("known: dog.n.01\nknown: fish.n.01\nunknown: bird.n.01", "duplicate key"),
        ("- dog.n.01", "no keys"),
        ("known: [dog.n.01", "line 1"),
    ],
)
def test_invalid_file_raises_input_error(text, message, write_yaml):
    with pytest.raises(InputError, match=message):
        wordnet.read_classes(write_yaml(text))


def test_nearest_known_matches_shortest_path(tree):
    indices = {wnid: index for index, wnid in enumerate(tree.names)}
    edges = np.array([(indices[a], indices[b]) for a in tree.children for b in tree.children[a]], np.int32)
    classes = catalog.read_classes("3")
    known = [entry.id for entry in classes if entry.label >= 0]
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(indices),) * 2).tocsr()
    steps = shortest_path(graph, directed=False, indices=[indices[wnid] for wnid in known])
    assert find_nearest_knowns(tree, classes) == {
        entry.id: min(zip(steps[:, indices[entry.id]], known, strict=True)) for entry in classes[len(known) :]
    }
