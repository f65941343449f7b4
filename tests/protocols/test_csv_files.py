import pytest

from osr_bench.errors import InputError
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.readers.lists import read_lists
from osr_bench.protocols.split_names import SplitResolver

CLEAN = 'text,label\n"red, ripe",café\nplain,café\n"say ""no""",NA\n'
SAMPLES = [("red, ripe", "café", ""), ("plain", "café", ""), ('say "no"', "NA", "")]
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read_samples(tmp_path):
    def read_text(text, /, encoding="utf-8", **headings):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        reader = ColumnReader("text", {"text": None} | headings)
        [table] = read_lists(tmp_path / "list.csv", reader, SplitResolver()).values()
        return list(zip(table.keys, table.class_ids, table.splits, strict=True))

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        BODY,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,\n\n"),
        CLEAN.replace("text,label", " Text , Class name"),
        CLEAN.replace("é", "e\u0301"),
        "Export of May, all rows\n\n" + CLEAN,
        "My texts,\n" + BODY,
        CLEAN.replace("plain", "text,label\nplain"),
        'sep=;\nid;label;text\n1;café;red, ripe\n2;café;plain\n3;NA;"say ""no"""',
        'red, ripe;café\nplain;café\nsay "no";NA\n',
        'red, ripe\tcafé\nplain\tcafé\nsay "no"\tNA\n',
    ],
)
def test_csv_dialects_give_equal_samples(text, read_samples):
    assert read_samples(text) == SAMPLES


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("-1.0 2E+00", "-1 2"),
        ("\u22121 007", "-1 007"),
        ("1.0 1.10", "1.0 1.10"),
        ("1.0 nan", "1.0 nan"),
        ("-1.0 cat", "-1 cat"),
    ],
)
def test_numeric_labels(labels, expected, read_samples):
    samples = read_samples("text,label\n" + "".join(f"a,{label}\n" for label in labels.split()))
    assert [label for _, label, _ in samples] == expected.split()


def test_split_column_is_detected_from_values(read_samples):
    assert [split for *_, split in read_samples("text,label,usage\na,x,Training\nb,x,test\n")] == [
        "train",
        "test",
    ]


def test_custom_headings(read_samples):
    assert read_samples("Frage,Art\n" + BODY, text="frage", label="Art") == SAMPLES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n,,\n", "is empty"),
        ("text,label\n", "no rows"),
        ("Frage,Art\n" + BODY, r"protocol\.label_column"),
        ("text,label,category\na,b,c\n", "several columns for the label: label, category"),
        (CLEAN + "red, ripe,fruit\n", "more cells in line 5"),
        (CLEAN + "Total\n", "no label in line 5"),
        (CLEAN + '"open,fruit\nnext,fruit\n', "line 5: the quotes"),
        ("text,label,split\na,b,train\nc,d,holdout\n", "ambiguous: holdout"),
        ("text,label,stage\na,b,train\nc,d,test\ne,f,\n", "no split in line 4"),
        ("text,label,is_valid\na,b,True\nc,d,False\n", "column is_valid .* ambiguous: True, False"),
        ("text,label\na,250.0\nb,250.00\n", r"labels 250\.0 and 250\.00"),
        ('text,label\nz,x\n"bright,x\nplain,x\nwidth 40",x\n', "line 3: a double quote merges 3 lines"),
        ("1,hello\n2,world\n3,hello\n", "no header"),
    ],
)
def test_malformed_file_error_names_the_cause(text, message, read_samples):
    with pytest.raises(InputError, match=message):
        read_samples(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_encoding_raises(encoding, read_samples):
    with pytest.raises(InputError, match="UTF-8"):
        read_samples(CLEAN, encoding)


@pytest.mark.parametrize("texts", [['"bright', "plain", 'width 40"'], ['"Hello" she said', "b", "c"]])
def test_unquoted_tsv_keeps_its_quotes_and_rows(texts, read_samples):
    assert read_samples("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)) == [
        (t, "x", "") for t in texts
    ]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("text", ["\nfirst", "two\nlines", "one, two\nthree"])
def test_quoted_cell_may_span_lines(separator, text, read_samples):
    content = f'text{separator}label\n"{text}"{separator}x\nnext{separator}x\n'
    assert read_samples(content) == [(text.strip(), "x", ""), ("next", "x", "")]
