import pytest

from osr_bench.deploy.inputs import find_texts, parse_text_argument
from osr_bench.errors import InputError


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "text,label,split\nhello,,x\nworld,a,\n", ["hello", "world"]),
        ("a.csv", 'text\nhello, world\n"quoted, too"\n', ["hello, world", "quoted, too"]),
        ("a.csv", "text,,\nhello,,\n", ["hello"]),
        ("a.csv", "wake me,alarm\nring at six,alarm\n", ["wake me", "ring at six"]),
        ("a.tsv", 'id\ttext\n1\t"Hello" she said\n', ['"Hello" she said']),
        pytest.param("a.csv", "text\n" + "w" * 140_000, ["w" * 140_000], id="long"),
    ],
)
def test_every_row_is_read(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert list(find_texts([tmp_path / name])) == expected


def test_ids_are_not_read_as_texts(tmp_path):
    (tmp_path / "a.csv").write_text("q1,hello\nq2,world\nq3,hello\n")
    with pytest.raises(InputError, match="no header with text"):
        list(find_texts([tmp_path / "a.csv"]))


def test_directory_is_not_read_as_a_text(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        list(find_texts([parse_text_argument(str(tmp_path))]))
