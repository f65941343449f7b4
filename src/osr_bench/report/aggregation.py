"""The rows of a result table: one comparison, or its mean over class splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations

import numpy as np

from osr_bench.errors import format_list
from osr_bench.report.backbones import format_qualifier, has_several_backbones, sort_by_backbone
from osr_bench.report.jobs import TEST, Metric
from osr_bench.report.runs import DataSet, Run, describe_seeds, group_by_method, has_multiple_seeds
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import (
    Method,
    Settings,
    create_slug,
    freeze_settings,
    group_by,
    join_sentences,
)
from osr_bench.storage.sections import Section

SPLIT_KEY = "protocol.split"


@dataclass(eq=False)
class Aggregate:
    """Each method's selected runs, on one data set or on several class splits."""

    slug: str
    title: str
    caption: str  # The setup, and what the mean and the standard deviation are computed over.
    parts: list[Comparison]  # One for each class split.
    runs: dict[Method, list[Run]]  # One from each part.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> "Aggregate":
        caption = join_sentences(comparison.runs[0].setup_note, describe_seeds(comparison.runs))
        return cls(comparison.slug, comparison.title, caption, [comparison], group_by_method(comparison.runs))

    @property
    def is_split_mean(self) -> bool:
        return len(self.parts) > 1

    @property
    def setup(self) -> Settings:
        return self.parts[0].setup

    @property
    def sections(self) -> list[Section]:
        """The test sections that every part has, starting with the main one."""
        first, *rest = (
            [*part.data.test_sections]
            + [s for s in part.data.source_sections if all(s.name in r.result.sections for r in part.runs)]
            for part in self.parts
        )
        return [section for section in first if all(section in other for other in rest)] or [TEST]

    def get_smallest_data(self, section: Section) -> DataSet:
        """Return the data set with the fewest unknowns, which limits the FPR resolution."""
        data_sets = (part.compared_data if section.sources else part.data for part in self.parts)
        return min(data_sets, key=lambda data: data.get_unknown_count(section))

    def format_data_title(self, *details: str, runs: Sequence[Run] = ()) -> str:
        data = next((part.data for part in self.parts if part.data.result.partial), self.parts[0].data)
        if not self.is_split_mean:
            return data.format_title(runs, *details)
        data = replace(data, name=data.name_without_split)
        return data.format_title(runs, f"mean over {len(self.parts)} class splits", *details)

    def describe_splits(self, runs: Iterable[Run]) -> str:
        splits = ", ".join(str(part.data.settings[SPLIT_KEY]) for part in self.parts)
        seeds = ", each first averaged over its seeds" * has_multiple_seeds(runs)
        return (
            f"Mean ± standard deviation over the class splits {splits}{seeds}. "
            "Settings are chosen within each split."
        )

    def format_heading(self, subject: str, section: Section) -> str:
        if not self.get_smallest_data(section).get_unknown_count(section):
            return f"{self.title}: {subject} without unknowns"
        origin = f" from {', '.join(section.sources)}" if section.sources else ""
        return f"{self.title}: {subject} against {section.role}s{origin}"

    def get_values(self, method: Method, section: Section, metric: Metric) -> np.ndarray:
        """Return one value per seed or, for a split mean, per split, so that splits have equal weights."""
        by_part = [run.get_values(section, metric) for run in self.runs[method]]
        return np.array([values.mean() for values in by_part]) if self.is_split_mean else by_part[0]


def create_split_means(comparisons: Sequence[Comparison]) -> tuple[list[Aggregate], list[str]]:
    """Return the means of comparisons that differ only in `protocol.split`, and notes on invalid groups."""
    means, notes = [], []
    with_split = (each for each in comparisons if SPLIT_KEY in each.data.settings)
    groups = group_by(with_split, lambda c: (c.data.protocol, freeze_settings(c.data.settings, (SPLIT_KEY,))))
    for group in groups.values():
        setups = [setup for each in group for setup in each.setups]
        for parts in group_by(group, lambda each: freeze_settings(each.runs[0].setup)).values():
            splits = [part.data.settings[SPLIT_KEY] for part in parts]
            if len(set(splits)) < 2:
                continue
            if reason := _find_incompatibility(parts, splits):
                notes.append(
                    f"{parts[0].data.name_without_split} has no mean over its class splits: {reason}."
                )
            else:
                means.append(_average_splits(parts, setups))
    return means, notes


def _find_incompatibility(parts: Sequence[Comparison], splits: Sequence[int]) -> str:
    if repeated := sorted({split for split in splits if splits.count(split) > 1}):
        return f"there are several versions of the data for split {format_list(repeated)}"
    # Data fingerprints always differ between splits, so they cannot detect a different image collection.
    for first, second in combinations((part.data for part in parts), 2):
        shared = first.class_sizes.keys() & second.class_sizes.keys()
        hashes = first.result.class_fingerprints, second.result.class_fingerprints
        if any(first.class_sizes[key] != second.class_sizes[key] for key in shared) or (
            all(hashes) and any(hashes[0][class_id] != hashes[1][class_id] for class_id, _ in shared)
        ):
            return "the same class has different test samples in two of them, so their data differs"
        roots = {str(data.result.config.get("protocol", {}).get("root")) for data in (first, second)}
        if not shared and len(roots) > 1:
            return "two of them have different values of data.root, and no class in the same role"
    if not set.intersection(*({run.method for run in part.runs} for part in parts)):
        return f"no method ran on all of the splits {format_list(splits)}"
    return ""


def _average_splits(parts: list[Comparison], setups: Sequence[Settings]) -> Aggregate:
    all_runs = group_by_method(run for part in parts for run in part.runs)
    runs = {method: group for method, group in all_runs.items() if len(group) == len(parts)}
    missing = format_list(method.label for method in all_runs if method not in runs)
    notes = [f"Not in the mean, because they did not run on every split: {missing}."] if missing else []
    first = parts[0]
    slug = create_slug(f"{first.data.name_without_split} {format_qualifier(first.setup, setups, False)}")
    mean = Aggregate(f"{slug}_splits", "", "", parts, runs, notes)
    mean.title = mean.format_data_title(format_qualifier(first.setup, setups), runs=first.runs[:1])
    mean.caption = join_sentences(first.runs[0].setup_note, mean.describe_splits(chain(*runs.values())))
    return mean


def group_by_backbone(comparisons: Sequence[Comparison]) -> list[list[Aggregate]]:
    """Return the setups of each split mean and of each data set that has several backbones."""
    aggregates = [*create_split_means(comparisons)[0], *map(Aggregate.from_comparison, comparisons)]
    groups = group_by(aggregates, lambda each: tuple(part.data for part in each.parts)).values()
    return [
        sort_by_backbone({each: each.setup for each in group})
        for group in groups
        if has_several_backbones([each.setup for each in group])
    ]
