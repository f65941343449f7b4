"""The sections of a result. Each compares one split's knowns with its negatives or its unknowns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from osr_bench.config.synthetic import GENERATOR_NAMES
from osr_bench.labels import NEGATIVE, UNKNOWN, get_role

BY_SOURCE = "test_by_source"
BY_GROUP = "test_by_group"


@dataclass(frozen=True)
class Section:
    """A subset of the samples on which metrics are computed.

    Attributes:
        name: Its key in results, such as `test` or `test_by_source/svhn`.
        split: `val` or `test`.
        label: The label of the samples to reject, -1 or -2.
        sources: The data sets that those samples come from, or a generator of synthetic unknowns.
            Empty means all data sets.
    """

    name: str
    split: str
    label: int
    sources: tuple[str, ...] = ()

    @property
    def role(self) -> str:
        return get_role(self.label)

    def list_array_names(self, columns: Iterable[str], class_sources: Sequence[str] = ()) -> list[str]:
        """Return the arrays of `scores.npz` from which `select_rows` gives `columns`."""
        columns = dict.fromkeys([*columns, "target", *["class"] * bool(self.sources)])
        generator = self.find_generator(class_sources)
        synthetic = [f"{generator}_{column}" for column in columns if generator and column != "class"]
        return [*(f"{self.split}_{column}" for column in columns), *synthetic]

    def find_generator(self, class_sources: Sequence[str]) -> str | None:
        """Return the generator's name if the unknowns are synthetic. A real data set may have that name."""
        return next((s for s in self.sources if s in GENERATOR_NAMES and s not in class_sources), None)

    def select_rows(
        self, scores: Mapping[str, np.ndarray], class_sources: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """Return this section's rows of each array of its split, named without the split's prefix.

        Synthetic unknowns follow the test knowns. They have no class, so their `class` is -1.

        Args:
            scores: Arrays of `scores.npz`, with `<split>_target` and, for `sources`, `<split>_class`.
            class_sources: Each class's data set.
        """
        prefix = f"{self.split}_"
        target = scores[f"{prefix}target"]
        is_rejected = target == self.label
        if self.sources:
            is_rejected &= np.isin(class_sources, self.sources)[scores[f"{prefix}class"]]
        rows = (target >= 0) | is_rejected
        columns = {
            name.removeprefix(prefix): scores[name][rows] for name in scores if name.startswith(prefix)
        }
        if generator := self.find_generator(class_sources):
            classes = np.full_like(scores[f"{generator}_target"], -1)
            for name, values in columns.items():
                added = classes if name == "class" else scores[f"{generator}_{name}"]
                columns[name] = np.concatenate([values, added])
        return columns


MAIN_SECTIONS = {
    "val": Section("val", "val", NEGATIVE),
    "test": Section("test", "test", UNKNOWN),
    "test_negative": Section("test_negative", "test", NEGATIVE),
}


def get_section(name: str) -> Section:
    """Return a main section, or the section `test_by_source/<source>`."""
    return MAIN_SECTIONS.get(name) or Section(name, "test", UNKNOWN, (name.removeprefix(f"{BY_SOURCE}/"),))
