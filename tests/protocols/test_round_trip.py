"""A random labeled data set, written in each supported layout and spelling, reads back unchanged."""

import csv
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osr_bench.data.tokenization import split_words

SPLITS = ("train", "val", "test")


@dataclass
class Case:
    """`rows` are (identifier, class name, split)."""

    rows: list
    split_names: dict
    template: str
    separator: str
    line_end: str
    encoding: str
    quoting: int
    has_header: bool
    title: bool
    suffix_text: str

    def select_rows(self, split):
        return [row for row in self.rows if row[2] == split]

    def write_table(self, path, header, rows, has_header=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding=self.encoding, newline="") as stream:
            writer = csv.writer(
                stream, delimiter=self.separator, lineterminator=self.line_end, quoting=self.quoting
            )
            writer.writerows([["Export of May"], []] * self.title)
            writer.writerows([header] * (has_header or self.has_header) + list(rows) + [[]])
        return path


@st.composite
def generate_case(draw):
    names = ["cat", "train", "café", "sea lion", "NA", "007", "a, b", "valley"]
    classes = draw(st.lists(st.sampled_from(names), min_size=3, max_size=4, unique=True))
    classes += draw(st.sampled_from([[], ["-1"], ["-1", "-2"]]))
    pairs = [
        (name, split)
        for name in classes
        for split in SPLITS
        for _ in range(draw(st.integers(3, 4)) if name != "-2" or split == "test" else 0)
    ]
    spell = draw(st.sampled_from([str.lower, str.upper, str.title]))
    synonyms = [["train", "training"], ["val", "valid", "validation", "dev"], ["test", "testing"]]
    return Case(
        rows=draw(st.permutations([(f"s{index}", *pair) for index, pair in enumerate(pairs)])),
        split_names={s: spell(draw(st.sampled_from(w))) for s, w in zip(SPLITS, synonyms, strict=True)},
        template=draw(st.sampled_from(["{}", "seg_{}", "{}_parts", "x{}", "my {} set"])),
        separator=draw(st.sampled_from(",;\t|")),
        line_end=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        encoding=draw(st.sampled_from(["utf-8", "utf-8-sig"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        has_header=draw(st.booleans()),
        title=draw(st.booleans()),
        suffix_text=draw(st.sampled_from(["", ' "quoted"', ", more", ' 40"', "\nnext line"])),
    )


def create_images(root, case, pattern, rows=None):
    """Write an empty file for each row. Return (path, class name, split name) rows."""
    listed = []
    for identifier, name, split in rows or case.rows:
        path = pattern.format(id=identifier, name=name, split=case.template.format(case.split_names[split]))
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
        listed.append((path, name, case.split_names[split]))
    return listed


def write_tree(pattern):
    def write_layout(root, case):
        create_images(root, case, pattern)
        return {"root": root}

    return write_layout


def write_list_with_column(root, case):
    rows = create_images(root, case, "all/{id}.jpg")
    return {"root": case.write_table(root / "list.csv", ["Image Path", "class", "stage"], rows)}


def write_list_with_split_directories(root, case):
    rows = [row[:2] for row in create_images(root, case, "images/{split}/{id}.jpg")]
    return {"root": case.write_table(root / "list.csv", ["path", "label"], rows)}


def write_sibling_lists(root, case):
    files = {}
    for split, name in case.split_names.items():
        rows = [row[:2] for row in create_images(root / "images", case, "{id}.png", case.select_rows(split))]
        files[split] = case.write_table(root / f"{case.template.format(name)}.csv", ["file", "label"], rows)
    return {"root": root / "images", "file": files["train"]}


def write_openood_lists(root, case):
    case.rows = [(identifier, name.replace(" ", "_"), split) for identifier, name, split in case.rows]
    for split, name in case.split_names.items():
        rows = create_images(root / "images", case, "set/{id}.png", case.select_rows(split))
        text = "".join(f"{path} {label}{case.line_end}" for path, label, _ in rows)
        (root / f"{name}_set.txt").write_bytes(text.encode(case.encoding))
    return {"root": root / "images", "file": root / f"{case.split_names['train']}_set.txt"}


def write_metadata_in_root(root, case):
    rows = [row[:2] for row in create_images(root, case, "{split}/{id}.jpg")]
    case.write_table(root / "metadata.csv", ["file_name", "label"], rows, has_header=True)
    return {"root": root}


def write_metadata_in_splits(root, case):
    for split, name in case.split_names.items():
        directory = root / case.template.format(name)
        rows = [row[:2] for row in create_images(directory, case, "{id}.jpg", case.select_rows(split))]
        case.write_table(directory / "metadata.csv", ["file_name", "label"], rows, has_header=True)
    return {"root": root}


def write_metadata_named_by_its_train_file(root, case):
    write_metadata_in_splits(root, case)
    return {"root": root / case.template.format(case.split_names["train"]) / "metadata.csv"}


def write_tiny_imagenet(root, case):
    case.template, case.split_names = "{}", dict(zip(SPLITS, SPLITS, strict=True))
    create_images(root, case, "{split}/{name}/images/{id}.JPEG", [r for r in case.rows if r[2] != "val"])
    rows = create_images(root / "val/images", case, "{id}.JPEG", case.select_rows("val"))
    lines = "".join(f"{path}\t{name}\t0\t0\t9\t9\n" for path, name, _ in rows)
    (root / "val/val_annotations.txt").write_text(lines, encoding="utf-8")
    return {"root": root}


def get_text_rows(case, rows):
    return [
        (f"{identifier} text{case.suffix_text.replace(chr(10), case.line_end)}", name, case.split_names[s])
        for identifier, name, s in rows
    ]


def write_texts_with_column(root, case):
    return {
        "root": case.write_table(root / "a.csv", ["Query", "intent", "split"], get_text_rows(case, case.rows))
    }


def write_textoir_directory(root, case):
    for split, name in case.split_names.items():
        rows = [row[:2] for row in get_text_rows(case, case.select_rows(split))]
        case.write_table(root / f"{name}.tsv", ["text", "label"], rows, has_header=True)
    return {"root": root}


IMAGE_LAYOUTS = {
    "split/class": write_tree("{split}/{name}/{id}.jpg"),
    "split/split/class": write_tree("{split}/{split}/{name}/{id}.jpg"),
    "wrapper/split/wrapper/class": write_tree("data/{split}/images/{name}/{id}.jpg"),
    "class/split": write_tree("{name}/{split}/{id}.jpg"),
    "split column": write_list_with_column,
    "list of split directories": write_list_with_split_directories,
    "sibling lists": write_sibling_lists,
    "OpenOOD": write_openood_lists,
    "metadata.csv": write_metadata_in_root,
    "split/metadata.csv": write_metadata_in_splits,
    "train/metadata.csv as the root": write_metadata_named_by_its_train_file,
    "Tiny ImageNet": write_tiny_imagenet,
}


def read_back(load_protocol, protocol_name, write_layout, case, get_identifiers):
    with tempfile.TemporaryDirectory() as directory:
        (root := Path(directory, "data")).mkdir()
        protocol = load_protocol(protocol_name, **write_layout(root, case))
    assert not protocol.problems
    roles = {entry.name: min(entry.label, 0) for entry in protocol.classes}
    assert roles == {name: {"-1": -1, "-2": -2}.get(name, 0) for _, name, _ in case.rows}
    return sorted(
        (identifier, protocol.classes[index].name, name)
        for name, split in protocol.splits.items()
        for identifier, index in zip(get_identifiers(split.inputs), split.classes, strict=True)
    )


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
@settings(max_examples=10)
@given(case=generate_case())
def test_images_read_back(load_protocol, layout, case):
    rows = read_back(
        load_protocol, "folder", IMAGE_LAYOUTS[layout], case, lambda i: [Path(p).stem for p in i.paths]
    )
    assert rows == sorted(case.rows)


@pytest.mark.parametrize("write_layout", [write_texts_with_column, write_textoir_directory])
@settings(max_examples=40)
@given(case=generate_case())
def test_texts_read_back(load_protocol, write_layout, case):
    rows = read_back(load_protocol, "text", write_layout, case, lambda inputs: inputs.texts)
    assert rows == sorted(
        (" ".join(split_words(f"{i} text{case.suffix_text}")), *rest) for i, *rest in case.rows
    )
