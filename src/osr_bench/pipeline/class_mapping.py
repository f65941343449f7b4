"""Which output of a pretrained head belongs to which class of a protocol."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from osr_bench.config.identity import CLASS_MAP_KEYWORDS
from osr_bench.errors import InputError, format_list
from osr_bench.labels import get_role
from osr_bench.protocols.protocol import OpenSetClass
from osr_bench.protocols.readers.delimited import read_table
from osr_bench.protocols.samples import normalize_unicode
from osr_bench.utils.paths import expand_path

WNID = re.compile(r"n\d{8}")
HINT = (
    "Set model.class_map to a CSV file with the columns class and output, to `sorted` if the outputs are the "
    "known classes in alphabetical order, to `protocol` if they are in the protocol's label order, or to "
    "`imagenet`."
)


class ClassMapping:
    """Finds a class's outputs in the user's file, or else by its id or name among the model's labels.

    Args:
        classes: The protocol's classes.
        labels: The names of each output, if the model has them. A name may list synonyms with commas.
        class_map: The value of `model.class_map`.

    Raises:
        InputError: If the file is invalid.
    """

    def __init__(
        self, classes: Sequence[OpenSetClass], labels: Sequence[Sequence[str]], class_map: str | None
    ) -> None:
        self.classes, self.known = classes, [entry for entry in classes if entry.label >= 0]
        self.has_id_labels = class_map in ("sorted", "protocol")
        if class_map == "imagenet":
            from osr_bench.models.pretrained import list_imagenet_labels

            labels = list_imagenet_labels()
        elif self.has_id_labels:
            ids = [entry.id for entry in self.known]
            labels = [[class_id] for class_id in (_sort_class_ids(ids) if class_map == "sorted" else ids)]
        self.label_count = len(labels)
        self.has_wnids = any(WNID.fullmatch(name) for names in labels for name in names)
        # An exact name takes precedence over another spelling, and that over a synonym.
        self.outputs_by_name: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
        for output, names in enumerate(labels):
            for name in names:
                spellings = [name], [_normalize_name(name)], map(_normalize_name, name.split(","))
                for table, keys in zip(self.outputs_by_name, spellings, strict=True):
                    for key in keys:
                        table[key].add(output)
        is_keyword = self.has_id_labels or class_map in CLASS_MAP_KEYWORDS
        self.given = self._read_file(class_map) if class_map and not is_keyword else {}

    def map_known_classes(self, output_count: int) -> list[int]:
        """Return each known class's output. Raises `InputError` unless each has exactly one of its own."""
        if self.label_count not in (0, output_count):
            raise InputError(
                f"model.class_map names {self.label_count:,} outputs, and the head has {output_count:,}."
            )
        outputs = {entry: self._find_outputs(entry) for entry in self.known}
        usage = Counter(output for found in outputs.values() for output in found)
        problems = {
            f"match none of the head's {output_count:,} outputs": [
                e.name for e, found in outputs.items() if not found or max(found) >= output_count
            ],
            "match several outputs": [
                f"{e.name} {sorted(found)}" for e, found in outputs.items() if len(found) > 1
            ],
            "share an output": [
                e.name for e, found in outputs.items() if len(found) == 1 and usage[min(found)] > 1
            ],
        }
        for description, names in problems.items():
            if names:
                raise InputError(
                    f"{len(names):,} known class(es) {description}: {format_list(names)}. {HINT}"
                )
        return [min(found) for found in outputs.values()]

    def find_overlap(self) -> dict[str, list[str]] | None:
        """Return the ids of the negative and unknown classes with an output, if outputs have names."""
        if not (self.label_count or self.given):
            return None
        return {
            role: [e.id for e in self.classes if get_role(e.label) == role and self._find_outputs(e)]
            for role in ("negative", "unknown")
        }

    def _find_outputs(self, entry: OpenSetClass) -> set[int]:
        if entry.id in self.given:
            return {self.given[entry.id]}
        # Stanford Dogs and others append a name to the wnid. With a wnid, equal names are other meanings.
        if self.has_wnids and (wnid := WNID.match(entry.id)):
            return self._match_name(wnid[0])
        return self._match_name(entry.id) or (set() if self.has_id_labels else self._match_name(entry.name))

    def _match_name(self, name: str) -> set[int]:
        keys = name, _normalize_name(name), _normalize_name(name)
        return next(
            (table[key] for table, key in zip(self.outputs_by_name, keys, strict=True) if key in table), set()
        )

    def _read_file(self, location: str) -> dict[str, int]:
        """Return the output of each class id. Rows of other classes are allowed, for other class splits."""
        table = read_table(
            expand_path(location), lambda cells: {"class", "output"} <= {*map(str.casefold, cells)}
        )
        if not (header := [cell.casefold() for cell in table.header]):
            raise InputError(f"Expected {location} to have a header with the columns class and output.")
        ids_by_name: dict[str, list[str]] = defaultdict(list)
        for entry in self.classes:
            for name in {_normalize_name(entry.id), _normalize_name(entry.name)}:
                ids_by_name[name].append(entry.id)
        ids = {entry.id for entry in self.classes}
        given: dict[str, int] = {}
        columns = (table.columns[header.index(name)] for name in ("class", "output"))
        for line, name, cell in zip(table.line_numbers, *columns, strict=True):
            number = re.fullmatch(r"(\d+)(\.0+)?", cell)
            outputs = {int(number[1])} if number else self._match_name(cell)
            if len(outputs) != 1:
                raise InputError(
                    f"{location}, line {line}: expected the output to be an index from 0, or a label of "
                    f"exactly one output of the model, got {cell!r}."
                )
            for class_id in [name] if name in ids else ids_by_name[_normalize_name(name)]:
                if given.setdefault(class_id, min(outputs)) != min(outputs):
                    raise InputError(
                        f"{location}, line {line}: {name} already has another output. A class needs exactly "
                        "one."
                    )
        return given


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+|(?<=\w)-", " ", normalize_unicode(name).casefold()).strip()


def _sort_class_ids(class_ids: list[str]) -> list[str]:
    """The order of torchvision's ImageFolder and scikit-learn's LabelEncoder."""
    ordered = sorted(class_ids)
    if all(map(str.isdecimal, ordered)) and ordered != sorted(ordered, key=int):
        raise InputError(
            "model.class_map=sorted is ambiguous, because these class names sort differently as numbers and "
            "as text. Set it to a CSV file with the columns class and output."
        )
    return ordered
