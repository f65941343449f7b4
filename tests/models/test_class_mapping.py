import pytest

from osr_bench.errors import InputError
from osr_bench.models.pretrained import list_imagenet_labels
from osr_bench.pipeline.class_mapping import ClassMapping
from osr_bench.protocols.protocol import OpenSetClass


def create_mapping(known, unknown=(), labels=None, class_map=None):
    classes = [OpenSetClass(name, name, label) for label, name in enumerate(known)]
    classes += [OpenSetClass(name, name, -2) for name in unknown]
    return ClassMapping(classes, list_imagenet_labels() if labels is None else labels, class_map)


def test_classes_match_by_wnid_name_and_synonym():
    known = ["n01443537", "n02085620-Chihuahua", "Golden_Retriever", "Tinca tinca", "shih-tzu"]
    mapping = create_mapping(known, ["beagle", "unicorn", "n99999999"])
    assert mapping.map_known_classes(1000) == [1, 151, 207, 0, 155]
    assert mapping.find_overlap() == {"negative": [], "unknown": ["beagle"]}


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (["beagle", "unicorn"], "match none of the head's 1,000 outputs: unicorn"),
        (["beagle", "crane"], r"match several outputs: crane \[134, 517\]"),
        (["tench", "n01440764"], "share an output: tench, n01440764"),
    ],
)
def test_a_class_without_exactly_one_output_is_an_error(known, message):
    with pytest.raises(InputError, match=message):
        create_mapping(known).map_known_classes(1000)


@pytest.mark.parametrize(
    "content",
    [
        "class,output\nbird,134\ndog,beagle\nfox,277\n",
        "\ufeffMy classes\r\n\r\nOutput;Class\r\n134.0;Bird\r\nn02088364;DOG\r\n277;fox\r\n5;absent\r\n;\r\n",
    ],
)
def test_a_file_maps_by_index_or_label(tmp_path, content):
    (file := tmp_path / "map.csv").write_text(content)
    mapping = create_mapping(["dog", "bird", "tench"], ["fox"], class_map=str(file))
    assert mapping.map_known_classes(1000) == [162, 134, 0]
    assert mapping.find_overlap()["unknown"] == ["fox"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,0\nb,1\n", "header with the columns class and output"),
        ("class,output\na,0\nb,-1\n", "line 3: expected the output to be an index"),
        ("class,output\na,0\nb,1\na,2\n", "line 4: a already has another output"),
        ("class,output\na,1\nb,2\n", "match none of the head's 2 outputs: b"),
    ],
)
def test_an_invalid_file_names_its_cause(tmp_path, content, message):
    (file := tmp_path / "map.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        create_mapping(["a", "b"], labels=[], class_map=str(file)).map_known_classes(2)


def test_sorted_is_the_order_of_image_folder_unless_numbers_sort_differently():
    assert create_mapping(["b", "a", "C"], labels=[], class_map="sorted").map_known_classes(3) == [2, 1, 0]
    with pytest.raises(InputError, match="ambiguous"):
        create_mapping(["2", "10"], labels=[], class_map="sorted")
