from collections import Counter
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from osr_bench.errors import InputError
from osr_bench.protocols import catalog, overview
from osr_bench.protocols.grading import grade_classes
from osr_bench.protocols.loaders import graded

DEFAULTS = {"based_on": None, "file": None, "level": 0, "level_count": 3, "negative_classes": 2}
DEFAULTS |= {"negative_images": None, "root": None, "allow_missing": True}


def list_ids(classes, label):
    return [entry.id for entry in classes if min(entry.label, 0) == label]


def compute_mean_distance(tree, wnids, targets):
    indices = {wnid: index for index, wnid in enumerate(tree.names)}
    edges = np.array([(indices[a], indices[b]) for a in tree.children for b in tree.children[a]], np.int32)
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(indices),) * 2).tocsr()
    steps = shortest_path(graph, directed=False, indices=[indices[wnid] for wnid in wnids])
    return steps[:, [indices[wnid] for wnid in targets]].min(axis=1).mean()


@pytest.fixture(scope="module")
def miniature(tmp_path_factory, tree, create_image_files):
    """Three knowns and two unknowns of protocol 2, and 26 other classes of 5 to 11 training images."""
    root, classes = tmp_path_factory.mktemp("miniature"), catalog.read_classes("2")
    fixed = list_ids(classes, 0) + list_ids(classes, -2)
    others = [wnid for wnid in catalog.read_train_counts() if wnid not in fixed][::36]
    for index, wnid in enumerate([*fixed[:3], *fixed[-2:], *others]):
        create_image_files(root, f"train/{wnid}", count=5 + index % 7)
        create_image_files(root, f"val/{wnid}", count=2 + index % 2)
    return str(root)


@settings(max_examples=40)
@given(st.lists(st.integers(2, 20), min_size=20, max_size=60), st.integers(2, 5), st.integers(1, 4))
def test_levels_are_disjoint_ordered_and_equally_large(steps, level_count, class_count):
    distances = {f"n{index}": value for index, value in enumerate(steps)}
    levels = grade_classes(distances, level_count, class_count)
    assert levels == grade_classes(dict(reversed(distances.items())), level_count, class_count)
    assert [len(level) for level in levels] == [class_count] * level_count
    assert len(set(chain(*levels))) == level_count * class_count
    values = [sorted(distances[wnid] for wnid in level) for level in levels]
    assert values[0] == sorted(steps)[:class_count]
    assert all(near[-1] <= far[0] for near, far in pairwise(values))


@pytest.mark.parametrize("based_on", ["2", "wacv1"])
def test_complete_imagenet_has_equal_counts_at_each_level(tree, based_on):
    base, totals, distances = catalog.read_classes(based_on), [], []
    for level in range(3):
        overrides = {"based_on": based_on, "level": level, "negative_classes": 30}
        classes, sizes = graded.summarize_protocol(**DEFAULTS | overrides)
        assert [c for c in classes if c.label != -1] == [c for c in base if c.label != -1]
        totals.append(overview.sum_counts_by_role(classes, sizes))
        distances.append(compute_mean_distance(tree, list_ids(classes, -1), list_ids(classes, 0)))
    assert totals[0] == totals[1] == totals[2]
    assert (totals[0]["classes"]["negative"], totals[0]["test"]["negative"]) == (30, 1500)
    assert min(np.diff(distances)) > 3


@pytest.mark.parametrize("negative_images", [None, 8])
def test_levels_of_partial_data_differ_only_in_their_negatives(tree, miniature, negative_images):
    overrides = {"root": miniature, "negative_images": negative_images}
    protocols = [graded.load_protocol(**DEFAULTS | overrides | {"level": level}) for level in range(3)]
    for name in ("train", "val", "test"):
        fixed_paths, negative_sizes = set(), set()
        for protocol in protocols:
            paths, is_negative = np.array(protocol.splits[name].inputs.paths), protocol.get_labels(name) == -1
            wnids = [path.split("/")[1] for path in paths]
            assert wnids == [protocol.classes[index].id for index in protocol.splits[name].classes]
            fixed_paths.add(tuple(paths[~is_negative]))
            negative_sizes.add(tuple(Counter(np.array(wnids)[is_negative]).values()))
        [(first, second)] = negative_sizes
        assert len(fixed_paths) == 1 and first == second
        assert not negative_images or first == {"train": 6, "val": 2}.get(name, first)
    for protocol in protocols:
        negatives = list_ids(protocol.classes, -1)
        assert protocol.partial
        assert protocol.wordnet_distances == {
            role: pytest.approx(compute_mean_distance(tree, negatives, list_ids(protocol.classes, label)))
            for role, label in [("known", 0), ("unknown", -2)]
        }
    assert min(np.diff([protocol.wordnet_distances["known"] for protocol in protocols])) > 0


def test_copy_with_the_complete_series_needs_no_other_class(tree, tmp_path, create_image_files):
    (file := tmp_path / "own.yaml").write_text("known: [wolf.n.01]\nunknown: [bear.n.01]")
    overrides = DEFAULTS | {"file": str(file), "negative_images": 5, "allow_missing": False}
    levels = [graded.summarize_protocol(**overrides | {"level": level})[0] for level in range(3)]
    for entry in chain(*levels):
        create_image_files(tmp_path, f"train/{entry.id}", f"val/{entry.id}", count=5)
    assert graded.load_protocol(**overrides | {"root": str(tmp_path), "level": 1}).classes == levels[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"level": 3}, "below protocol.level_count=3, got 3"),
        ({"level": -1}, "protocol.level=-1"),
        ({"based_on": 1, "file": "own.yaml"}, "got both"),
        ({"based_on": "digits"}, "no ImageNet protocol 'digits'"),
        ({"negative_classes": 9}, "need 27 classes .* got 26"),
        ({"allow_missing": False}, "data.allow_missing=true"),
    ],
)
def test_invalid_settings_raise_input_error(miniature, overrides, message):
    with pytest.raises(InputError, match=message):
        graded.load_protocol(**DEFAULTS | {"root": miniature} | overrides)
