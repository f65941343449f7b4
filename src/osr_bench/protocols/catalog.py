"""The packaged tables of ImageNet and its six protocols; tables/README.md credits them."""

import csv
import re
from importlib.resources import files

from osr_bench.errors import InputError, format_list
from osr_bench.protocols.protocol import OpenSetClass

THESIS_NAMES = ("1", "2", "3")
WACV_NAMES = ("wacv1", "wacv2", "wacv3")
NAMES = THESIS_NAMES + WACV_NAMES

VAL_IMAGES_PER_CLASS = 50
WNID = re.compile(r"n\d{8}")


def read_classes(name: str) -> tuple[OpenSetClass, ...]:
    """Return the known, then the negative, then the unknown classes, each in wnid order."""
    if name not in NAMES:
        raise InputError(f"There is no ImageNet protocol {name!r}. Choose one of {format_list(NAMES)}.")
    variant = "wacv" if name in WACV_NAMES else "thesis"
    rows = read_packaged_table(f"{variant}_p{name[-1]}")
    return tuple(OpenSetClass(row["wnid"], row["name"], int(row["label"])) for row in rows)


def read_train_counts() -> dict[str, int]:
    """Return the number of training images in each of ILSVRC2012's 1000 classes."""
    return {row["wnid"]: int(row["count"]) for row in read_packaged_table("ilsvrc2012_train_counts")}


def read_parent_choices() -> dict[str, str]:
    """Return the parent that the protocols use for each synset that has several."""
    return {row["wnid"]: row["parent"] for row in read_packaged_table("wordnet_parent_choice")}


def read_packaged_table(stem: str) -> list[dict[str, str]]:
    """Return the rows of `tables/<stem>.csv`."""
    text = (files("osr_bench.protocols") / "tables" / f"{stem}.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
