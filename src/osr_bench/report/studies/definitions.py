"""The settings whose variation makes a study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from osr_bench.report.runs import Run
from osr_bench.report.settings import format_value

LEVEL_KEY = "protocol.level"
DISTANCE_LABEL = "Negatives' mean WordNet distance to the knowns"
EVM_USES = ("none", "in the tails", "own class")


@dataclass(frozen=True)
class Factor:
    """A quantity that a study varies.

    Attributes:
        label: Its column heading and axis label.
        keys: The settings that determine it.
        get_value: Returns its value for a run. Values are shown in ascending order.
        value_labels: The text of values that are not shown as they are.
    """

    label: str
    keys: tuple[str, ...]
    get_value: Callable[[Run], Any]
    value_labels: Mapping[Any, str] = field(default_factory=dict)

    @classmethod
    def from_key(cls, label: str, key: str) -> "Factor":
        return cls(label, (key,), lambda run: run.settings.get(key), {None: "null"})

    def get_shown_value(self, run: Run) -> Any:
        value = self.get_value(run)
        return self.value_labels.get(value, value)

    def format_value(self, run: Run) -> str:
        return format_value(self.get_shown_value(run))


@dataclass(frozen=True)
class Study:
    """An experiment that a stored sweep of this `name` runs.

    Attributes:
        name: The sweep's name, and part of the file names.
        title: The heading of its table and figure.
        factors: The first that varies is on the x-axis, and the others distinguish the lines.
        note: What a reader needs to interpret it.
        spans_data_sets: Whether its points are the levels of a graded series, and thus different data.
    """

    name: str
    title: str
    factors: tuple[Factor, ...]
    note: str = ""
    spans_data_sets: bool = False

    @property
    def keys(self) -> list[str]:
        return [key for factor in self.factors for key in factor.keys]


_EVM_KEYS = ("evm.use_negatives", "evm.negative_class")
_PROSER_NAMES = ("mixup_weight", "dummy_weight", "class_weight", "mixup_alpha")

STUDIES = (
    Study(
        "evm_negatives",
        "EVM's use of negatives",
        (
            Factor(
                "Training negatives",
                _EVM_KEYS,
                lambda run: sum(bool(run.settings.get(key)) for key in _EVM_KEYS),
                dict(enumerate(EVM_USES)),
            ),
        ),
    ),
    Study(
        "similarity",
        "Similarity of the negatives",
        (Factor.from_key("Level", LEVEL_KEY),),
        "All levels have the same known and unknown samples, and equally many negatives. A distance counts "
        "WordNet's edges from a negative class to the nearest known or unknown class.",
        spans_data_sets=True,
    ),
    Study("feature_dim", "Feature dimension", (Factor.from_key("Feature dimension", "model.feature_dim"),)),
    Study(
        "proser_loss",
        "PROSER's loss",
        tuple(Factor.from_key(name, f"proser.{name}") for name in _PROSER_NAMES),
    ),
)
