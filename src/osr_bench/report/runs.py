"""Jobs grouped into runs (the seeds of one configuration) and data sets (runs that can be ranked)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from osr_bench.config.settings import SYNTHETIC_NEGATIVE_KEYS, SYNTHETIC_UNKNOWN_KEYS
from osr_bench.labels import get_role
from osr_bench.report.backbones import describe_setup, get_architecture
from osr_bench.report.jobs import TEST, TEST_NEGATIVE, Job, Metric
from osr_bench.report.settings import (
    BASELINE,
    Method,
    Settings,
    create_slug,
    find_varying_keys,
    format_count,
    format_overrides,
    freeze_settings,
    get_sort_key,
    group_by,
)
from osr_bench.storage.job_directory import FEATURES_FILE, SCORES_FILE
from osr_bench.storage.schemas import JobResult
from osr_bench.storage.sections import Section, get_section

TRAINING_LENGTH_KEYS = ("trainer.max_epochs", "trainer.limit_train_batches", "trainer.fast_dev_run")
MAX_QUALIFIER_LENGTH = 48  # Characters of settings in a data set's name.
UNRESOLVED = "\N{DAGGER}"


@dataclass(eq=False)
class Run:
    """Jobs that differ only in their seed, in ascending order of seed."""

    jobs: list[Job]
    inherited_length: Settings = field(default_factory=dict)  # For a run that has no training length.

    @cached_property
    def settings(self) -> Settings:
        return {key: value for key, value in self.jobs[0].settings.items() if key != "seed"}

    @cached_property
    def method(self) -> Method:
        base, detector = self.settings.get("base") or BASELINE, self.settings.get("ood.detector", "")
        return Method(self.settings["approach"], base, detector, bool(self.result.synthetic_negatives))

    @property
    def result(self) -> JobResult:
        """The first seed's result."""
        return self.jobs[0].result

    @property
    def is_trained(self) -> bool:
        return bool(self.jobs[0].history)

    @property
    def has_features(self) -> bool:
        return self.jobs[0].directory.has_file(FEATURES_FILE)

    @property
    def network(self) -> Method:
        """The method that trained the network which this run scores."""
        return self.method if self.is_trained else self.method.base_network

    @cached_property
    def setup(self) -> Settings:
        """The settings that compared methods must share. The optimizer and the batch size may differ."""
        return {
            key: value
            for key, value in self.settings.items()
            # Stored features have no model, although a loss may add a layer to them.
            if "model" in self.settings
            and (key.partition(".")[0] in ("model", "data") or key.startswith(SYNTHETIC_UNKNOWN_KEYS))
            and key != "data.batch_size"
        } | {**(self.training_length or self.inherited_length), "model.pretrained": self.result.pretrained}

    @property
    def training_length(self) -> Settings:
        return {k: v for k, v in self.settings.items() if k in TRAINING_LENGTH_KEYS and v is not False}

    @property
    def setup_note(self) -> str:
        return f"Setup: {describe_setup(self.setup)}." if "model" in self.setup else ""

    def get_values(self, section: Section, metric: Metric) -> np.ndarray:
        """Return `metric` for each seed."""
        return np.array([job.get_metrics(section)[metric] for job in self.jobs])

    def read_arrays(self, file_name: str, *names: str) -> list[np.ndarray]:
        """Return arrays of the first seed."""
        return list(self.jobs[0].directory.read_arrays(file_name, names).values())

    def is_built_on(self, other: "Run") -> bool:
        # A setting that only this run has, such as trainer.fast_dev_run, also implies another network.
        trained_groups = ("model", "data", "optimizer", "trainer") if other.training_length else ()
        groups = (*trained_groups, other.method.approach)
        own = {k: v for k, v in self.settings.items() if k in other.settings or k.partition(".")[0] in groups}
        own |= {k: v for k, v in self.settings.items() if k.startswith(SYNTHETIC_NEGATIVE_KEYS)}
        ignored = "approach", "base", "threshold.tpr", "threshold.probability"
        actual, expected = (freeze_settings(each, ignored) for each in (own, other.settings))
        return actual == expected and self.settings.get("base") == other.method.approach


@dataclass(eq=False)
class DataSet:
    """The runs on one protocol with one fingerprint, ordered by method and settings."""

    protocol: str
    name: str
    slug: str
    runs: list[Run]
    name_without_split: str
    tuning_data: "DataSet | None" = None  # Protocol 2, whose OpenMax settings the thesis reuses on 1 and 3.

    @property
    def settings(self) -> Settings:
        return self.runs[0].jobs[0].protocol_settings

    @property
    def result(self) -> JobResult:
        """One job's result, for the fields that depend only on the data, such as `classes` and `counts`."""
        return self.runs[0].result

    @property
    def ccr_rule_note(self) -> str:
        """Empty for the default rule."""
        return "CCR@FPR is read at the nearest point, as in the thesis." * self.runs[0].jobs[0].nearest

    @property
    def test_sections(self) -> list[Section]:
        return [section for section in (TEST, TEST_NEGATIVE) if self.get_unknown_count(section)]

    @property
    def main_section(self) -> Section:
        return next(iter(self.test_sections), TEST)

    @cached_property
    def source_sections(self) -> dict[Section, int]:
        """The section of each source of unknowns, with its number of unknowns."""
        jobs = {
            get_section(name): job for run in self.runs for job in run.jobs for name in job.result.sections
        }
        return {s: int((job.read_rows(s)["target"] < 0).sum()) for s, job in jobs.items() if s.sources}

    @cached_property
    def class_sizes(self) -> dict[tuple[str, str], int]:
        """The number of test samples, by class id and role."""
        keys = [(entry.id, get_role(entry.label)) for entry in self.result.classes]
        (classes,) = self.runs[0].read_arrays(SCORES_FILE, "test_class")
        return dict(zip(keys, np.bincount(classes, minlength=len(keys)).tolist(), strict=True))

    def get_unknown_count(self, section: Section) -> int:
        """Return the number of unknowns or negatives in `section`."""
        if section.sources:
            return self.source_sections[section]
        return self.result.counts[section.split][section.role]

    def can_resolve(self, section: Section, fpr: float) -> bool:
        """Return whether one false positive gives an FPR of at most `fpr`."""
        count = self.get_unknown_count(section)
        return count > 0 and 1 / count <= fpr

    def format_fpr(self, section: Section, fpr: float) -> str:
        return f"{fpr:g}" + ("" if self.can_resolve(section, fpr) else UNRESOLVED)

    def describe_resolution(self, section: Section, min_fpr: float) -> str:
        count = self.get_unknown_count(section)
        note = f"{UNRESOLVED} {format_count(count, section.role)} cannot resolve this FPR."
        return "" if count == 0 or self.can_resolve(section, min_fpr) else note

    def format_title(self, runs: Sequence[Run] = (), *details: str) -> str:
        tags = [*details, "partial data" * self.result.partial]
        if any(pretrained := [run.result.pretrained for run in runs]):
            tags.append("pretrained" if all(pretrained) else "some networks pretrained")
        return f"{self.name} ({', '.join(filter(None, tags))})" if any(tags) else self.name


def describe_seeds(runs: Sequence[Run]) -> str:
    min_count, max_count = min(len(run.jobs) for run in runs), max(len(run.jobs) for run in runs)
    seeds = str(max_count) if min_count == max_count else f"{min_count} to {max_count}"
    return f"Mean ± standard deviation over {seeds} seeds." if max_count > 1 else ""


def has_multiple_seeds(runs: Iterable[Run]) -> bool:
    return any(len(run.jobs) > 1 for run in runs)


def find_swept_keys(runs: Iterable[Run]) -> list[str]:
    return find_varying_keys(run.settings for run in runs)


def group_by_method(runs: Iterable[Run]) -> dict[Method, list[Run]]:
    return group_by(runs, lambda run: run.method)


def group_by_setup(runs: Iterable[Run]) -> list[list[Run]]:
    return list(group_by(runs, lambda run: freeze_settings(run.setup)).values())


def create_data_sets(jobs: Sequence[Job]) -> list[DataSet]:
    protocols = sorted(group_by(jobs, lambda job: str(job.settings["protocol"])).items())
    data_sets = [data for protocol, group in protocols for data in _split_by_fingerprint(protocol, group)]
    if len(candidates := [data for data in data_sets if data.protocol == "2"]) == 1:
        for data in data_sets:
            data.tuning_data = candidates[0] if data.protocol in ("1", "3") else None
    return data_sets


def _split_by_fingerprint(protocol: str, jobs: Sequence[Job]) -> Iterator[DataSet]:
    """Name each data set by its distinguishing protocol settings, or else by its fingerprint."""
    versions = group_by(jobs, lambda job: job.data_key)
    settings = {
        fingerprint: {key.removeprefix("protocol."): v for key, v in group[0].protocol_settings.items()}
        for fingerprint, group in versions.items()
    }
    keys = sorted(find_varying_keys(settings.values()), key=lambda key: key == "split")
    qualifiers = {fingerprint: format_overrides(values, keys) for fingerprint, values in settings.items()}
    prefix, stem = (f"Protocol {protocol}", f"p{protocol}") if protocol.isdigit() else (protocol, protocol)
    for fingerprint in sorted(versions, key=lambda f: ([get_sort_key(settings[f].get(k)) for k in keys], f)):
        label = tag = qualifiers[fingerprint]
        if len(label) > MAX_QUALIFIER_LENGTH or list(qualifiers.values()).count(label) > 1:
            label, tag = f"data {fingerprint[:8]}", fingerprint[:8]
        common = format_overrides(settings[fingerprint], [key for key in keys if key != "split"])
        name, common = (f"{prefix}, {detail}" if detail else prefix for detail in (label, common))
        yield DataSet(
            protocol, name, create_slug(f"{stem}-{tag}"), _create_runs(versions[fingerprint]), common
        )


def _get_model_key(settings: Settings) -> tuple[str, str | None]:
    """Stored features have no model, although a loss may add a layer to them."""
    return get_architecture(settings), settings.get("model.weights") if "model" in settings else None


def _create_runs(jobs: Sequence[Job]) -> list[Run]:
    jobs = sorted(jobs, key=lambda job: get_sort_key(job.settings.get("seed")))
    runs = list(map(Run, group_by(jobs, lambda job: freeze_settings(job.settings, ("seed",))).values()))
    # A logistic regression has no epochs, so it is the baseline of losses that all have the same number.
    for group in group_by(runs, lambda run: _get_model_key(run.settings)).values():
        lengths = {freeze_settings(r.training_length): r.training_length for r in group if r.training_length}
        for run in group:
            if len(lengths) == 1 and run.settings.get("model.weights") != "pretrained":
                [run.inherited_length] = lengths.values()
    keys = {method: find_swept_keys(group) for method, group in group_by_method(runs).items()}
    runs.sort(
        key=lambda run: (run.method.sort_key, [get_sort_key(run.settings.get(k)) for k in keys[run.method]])
    )
    return runs
