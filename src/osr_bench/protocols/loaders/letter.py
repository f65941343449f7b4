"""OLETTER (Scheirer et al., 2014): open-set splits of UCI's LETTER, whose 16 attributes are the features."""

import string
from dataclasses import replace
from typing import Any

import numpy as np

from osr_bench.errors import InputError
from osr_bench.protocols.arguments import Name, Roles, Share
from osr_bench.protocols.protocol import Features, Protocol
from osr_bench.protocols.readers.delimited import read_table
from osr_bench.protocols.roles import assign_roles, sort_class_names
from osr_bench.protocols.samples import SampleTable
from osr_bench.protocols.splits import assign_splits, build_protocol
from osr_bench.utils.paths import expand_path

_FILE_NAME = "letter-recognition.data"
_ROW_COUNT, _ATTRIBUTE_COUNT = 20_000, 16


class Settings(Roles):
    root: Name | None
    val_share: Share


def load_protocol(**arguments: Any) -> Protocol:
    """Load UCI's LETTER data. By convention, the last fifth of the rows is the test split.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/oletter.yaml`.

    Returns:
        A protocol of `Features` with shape (N, 16) and no logits.

    Raises:
        InputError: If an argument is invalid, or if the file is absent or malformed.
    """
    settings = Settings.parse_section(arguments)
    if not settings.root:
        raise InputError(
            f"protocol=oletter needs data.root=FILE, the file {_FILE_NAME} of UCI's LETTER data."
        )
    path = expand_path(settings.root)
    path = path / _FILE_NAME if path.is_dir() else path
    # Some copies have a header.
    table = read_table(
        path, lambda cells: len(cells) > _ATTRIBUTE_COUNT and not any(map(str.isdecimal, cells))
    )
    rows = list(zip(*table.columns, strict=True))
    letters = sort_class_names(string.ascii_uppercase)
    for number, (letter, *values) in zip(table.line_numbers, rows, strict=True):
        if letter not in letters or len(values) != _ATTRIBUTE_COUNT or not all(map(str.isdecimal, values)):
            raise InputError(
                f"{path}, line {number}: expected a capital letter and {_ATTRIBUTE_COUNT} integers."
            )

    features = np.array([cells[1:] for cells in rows], np.float32)
    splits = ["train" if index < 4 * len(rows) // 5 else "test" for index in range(len(rows))]
    samples = SampleTable.create(list(map(" ".join, rows)), table.columns[0], splits)
    classes, problems = assign_roles(letters, settings, samples)
    samples = assign_splits(samples, classes, settings.val_share, 0, path.name)
    protocol = build_protocol(classes, samples, lambda indices: Features(features[indices], None), problems)
    return replace(protocol, partial=len(rows) != _ROW_COUNT, published=True)
