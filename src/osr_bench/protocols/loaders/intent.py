"""The open intent detection benchmarks of TEXTOIR (Zhang, Li, Xu, Zhang, Zhao and Gao, ACL 2021)."""

import csv
from collections import Counter
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from osr_bench.data.tokenization import build_vocabulary, encode_texts
from osr_bench.errors import InputError, format_list
from osr_bench.labels import UNKNOWN
from osr_bench.protocols.arguments import Arguments, Name
from osr_bench.protocols.protocol import OpenSetClass, Protocol, Texts
from osr_bench.protocols.readers.columns import ColumnReader
from osr_bench.protocols.samples import SampleTable
from osr_bench.protocols.splits import build_protocol
from osr_bench.utils.paths import expand_path

FILE_NAMES = {"train": "train.tsv", "val": "dev.tsv", "test": "test.tsv"}
PUBLISHED_COUNTS = {
    "banking": {"train": 9003, "val": 1000, "test": 3080},
    "oos": {"train": 15000, "val": 3000, "test": 5700},
    "stackoverflow": {"train": 12000, "val": 2000, "test": 6000},
}
OUT_OF_SCOPE = "oos"
MAX_WORD_COUNT, MIN_WORD_FREQUENCY = 128, 2  # For a model without its own tokenizer.
LAYOUT_HINT = (
    "Set data.root to the `data` directory of https://github.com/thuiar/TEXTOIR, which holds "
    "{banking,oos,stackoverflow}/{train,dev,test}.tsv."
)


class Settings(Arguments):
    root: Name | None
    dataset: Literal["banking", "oos", "stackoverflow"]
    known_ratio: Annotated[float, Field(gt=0, lt=1)]
    split: Annotated[int, Field(ge=0, le=9)]


def list_intents(dataset: str, split: int) -> list[str]:
    """Return the intents in the order of a published split. Each known ratio takes a prefix.

    Examples:
        >>> list_intents("banking", 0)[:2]
        ['pending_top_up', 'why_verify_identity']
    """
    table = files("osr_bench.protocols") / "tables" / "textoir_intents.csv"
    rows = [row for row in csv.DictReader(table.read_text("utf-8").splitlines()) if row["dataset"] == dataset]
    return [row["intent"] for row in sorted(rows, key=lambda row: int(row[f"rank_{split}"]))]


def load_protocol(**arguments: Any) -> Protocol:
    """Load one split of an intent benchmark. Train and val have known intents only.

    Args:
        **arguments: The keys of the config's `protocol` section, as in `conf/protocol/intent.yaml`.

    Returns:
        A protocol of `Texts`, which is partial unless each file has its published number of rows.

    Raises:
        InputError: If an argument is invalid, a file is absent or malformed, or a label is no intent of the
            data set.
    """
    settings = Settings.parse_section(arguments)
    intents = list_intents(settings.dataset, settings.split)
    known = intents[: round(len(intents) * settings.known_ratio)]
    if len(known) < 2:
        raise InputError(
            f"protocol.known_ratio={settings.known_ratio} gives {len(known)} of the {len(intents)} intents, "
            "and at least 2 are needed."
        )
    samples = _read_samples(settings, intents + [OUT_OF_SCOPE] * (settings.dataset == "oos"))
    is_partial = Counter(samples.splits.tolist()) != PUBLISHED_COUNTS[settings.dataset]
    samples = samples.select(np.isin(samples.class_ids.astype(str), known) | (samples.splits == "test"))
    classes = [OpenSetClass(name, name, label) for label, name in enumerate(known)]
    classes += [OpenSetClass(name, name, UNKNOWN) for name in sorted(set(samples.class_ids) - set(known))]
    vocabulary = build_vocabulary(samples.keys[samples.splits == "train"], MAX_WORD_COUNT, MIN_WORD_FREQUENCY)

    def get_inputs(rows: NDArray[np.intp]) -> Texts:
        texts = samples.keys[rows].tolist()
        return Texts(encode_texts(texts, vocabulary, MAX_WORD_COUNT), vocabulary, texts, texts)

    return replace(build_protocol(classes, samples, get_inputs, []), partial=is_partial, published=True)


def _read_samples(settings: Settings, labels: list[str]) -> SampleTable:
    if not settings.root:
        raise InputError(f"protocol=intent needs data.root. {LAYOUT_HINT}")
    root = expand_path(settings.root)
    directory = root / settings.dataset if (root / settings.dataset).is_dir() else root
    if absent := [name for name in FILE_NAMES.values() if not (directory / name).is_file()]:
        raise InputError(f"{root} lacks {settings.dataset}/{absent[0]}. {LAYOUT_HINT}")
    return SampleTable.concatenate(
        [_read_split(directory / name, split, labels, settings.dataset) for split, name in FILE_NAMES.items()]
    )


def _read_split(file: Path, split: str, labels: list[str], dataset: str) -> SampleTable:
    columns = ColumnReader("text", reads_splits=False).read_columns(file)
    spellings = {label.casefold(): label for label in labels}
    if unexpected := sorted({label for label in columns.labels if label.casefold() not in spellings}):
        raise InputError(
            f"{file} has labels that are no intents of protocol.dataset={dataset}: {format_list(unexpected)}."
        )
    class_ids = [spellings[label.casefold()] for label in columns.labels]
    return SampleTable.create(columns.contents, class_ids, [split] * len(class_ids))
