"""Confidence intervals, paired tests, and the unknown classes with the highest acceptance rates."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from osr_bench.errors import InputError
from osr_bench.report import bootstrap
from osr_bench.report.jobs import Job, find_thresholds
from osr_bench.report.runs import Run, has_multiple_seeds
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import join_sentences
from osr_bench.report.tables.table import Cell, Column, Table, create_cells, format_mean_std, get_decimals
from osr_bench.storage.sections import Section

CONFUSION_FPR = 0.1
MAX_CONFUSIONS = 5

Replicates = Mapping[Job, np.ndarray]


def create_statistics_tables(comparison: Comparison) -> list[Table]:
    """Return the tables for the main section. Raises `InputError` if the jobs' test samples differ."""
    section = comparison.data.main_section
    baselines = {run: comparison.find_baseline(run) for run in comparison.runs}
    pairs = {run: other for run, other in baselines.items() if other and other.method != run.method}
    rows = {job: job.read_rows(section) for run in (*comparison.runs, *pairs.values()) for job in run.jobs}
    first, *others = rows
    for job in others:
        if not np.array_equal(rows[job]["target"], rows[first]["target"]):
            raise InputError(
                f"Jobs {first.name} and {job.name} have the same data fingerprint, but their scores are "
                "of different test samples. Run one of them again, or exclude its directory."
            )
    replicates = dict(zip(rows, bootstrap.compute_replicates(list(rows.values())), strict=True))
    tables = [
        _create_interval_table(comparison, section, replicates),
        _create_paired_table(comparison, section, pairs, replicates),
        _create_confusion_table(comparison, section),
    ]
    return [table for table in tables if table.rows]


def _average_seeds(jobs: Sequence[Job], section: Section, replicates: Replicates) -> tuple[np.ndarray, ...]:
    """Return the mean of each metric and of its replicates, with the default rule for CCR@FPR."""
    observed = [[job.with_default_rule.get_metrics(section)[m] for m in bootstrap.METRICS] for job in jobs]
    return np.mean(observed, axis=0), np.mean([replicates[job] for job in jobs], axis=0)


def _format_interval(value: float, replicates: np.ndarray, has_sign: bool = False) -> Cell:
    low, high = bootstrap.compute_interval(replicates)
    return Cell.from_metric(float(value), has_sign, low=low, high=high)


def _format_caption(description: str, comparison: Comparison, section: Section) -> str:
    return join_sentences(
        description,
        "Values are means over seeds." * has_multiple_seeds(comparison.runs),
        "The variation between trainings is not included.",
        "CCR@FPR is the highest CCR within the FPR here." if comparison.data.ccr_rule_note else "",
        comparison.data.describe_resolution(section, bootstrap.FPRS[0]),
    )


def _create_interval_table(comparison: Comparison, section: Section, replicates: Replicates) -> Table:
    estimates = {run.method: _average_seeds(run.jobs, section, replicates) for run in comparison.runs}
    description = f"95% intervals from {bootstrap.REPLICATE_COUNT:,} bootstrap resamples of the test samples."
    return Table(
        f"{comparison.slug}_intervals",
        f"{comparison.title}: confidence intervals against {section.role}s",
        _format_caption(description, comparison, section),
        [Column("Method"), *(Column.from_metric(comparison.data, section, m) for m in bootstrap.METRICS)],
        [[Cell.from_value(m.label), *map(_format_interval, *values)] for m, values in estimates.items()],
        decimals=get_decimals(comparison.data, section),
    ).mark_best(len(bootstrap.METRICS))


def _select_common_seeds(*runs: Run) -> list[list[Job]]:
    """Return each run's jobs with the seeds that all runs share, or all its jobs if they share none."""
    seeds = set.intersection(*({job.settings.get("seed") for job in run.jobs} for run in runs))
    return [[job for job in run.jobs if not seeds or job.settings.get("seed") in seeds] for run in runs]


def _create_paired_table(
    comparison: Comparison, section: Section, pairs: Mapping[Run, Run], replicates: Replicates
) -> Table:
    rows, p_values = [], []
    for run, baseline in pairs.items():
        means = (_average_seeds(jobs, section, replicates) for jobs in _select_common_seeds(run, baseline))
        suffix = "" if baseline is comparison.reference else f" of job {baseline.jobs[0].name}"
        for metric, difference, resampled in zip(bootstrap.METRICS, *map(np.subtract, *means), strict=True):
            metric_name = Column.from_metric(comparison.data, section, metric).metric_name
            labels = create_cells(run.method.label, baseline.method.label + suffix, metric_name)
            rows.append([*labels, _format_interval(difference, resampled, has_sign=True)])
            p_values.append(bootstrap.compute_p_value(difference, resampled))
    step = len(bootstrap.METRICS)
    for start, metric in enumerate(bootstrap.METRICS):
        is_resolved = isinstance(metric, str) or comparison.data.can_resolve(section, metric)
        family = p_values[start::step]
        for row, raw, adjusted in zip(rows[start::step], family, bootstrap.adjust_holm(family), strict=True):
            verdict = "" if adjusted >= 0.05 else "better" if row[3].value > 0 else "worse"
            row += [Cell(f"{p:.3f}" if p >= 0.001 else "<0.001", p) for p in (raw, adjusted)]
            row.append(Cell.from_value(verdict if is_resolved else "too few samples"))
    description = (
        "Method minus baseline on the same bootstrap resamples of the test samples, with a 95% interval. "
        "The verdict is at the 5% level, after Holm's correction for the number of methods."
    )
    columns = list(map(Column, ("Method", "Baseline", "Metric", "Difference", "p", "p (Holm)", "Verdict")))
    name, title = f"{comparison.slug}_paired", f"{comparison.title}: paired tests against the baseline"
    return Table(
        name,
        title,
        _format_caption(description, comparison, section),
        columns,
        rows,
        label_count=3,
        decimals=get_decimals(comparison.data, section),
    )


def _create_confusion_table(comparison: Comparison, section: Section) -> Table:
    data, classes = comparison.data, comparison.data.result.classes
    name_counts = Counter(entry.name for entry in classes)
    names = [f"{entry.name} ({entry.id})" if name_counts[entry.name] > 1 else entry.name for entry in classes]
    rows = []
    for run in comparison.runs:
        sizes = np.zeros(len(classes))
        confusions = np.zeros((len(classes), sum(entry.label >= 0 for entry in classes)))
        for job in run.jobs:
            samples = job.read_rows(section, "class")
            is_unknown = samples["target"] < 0
            threshold = find_thresholds(job.compute_curve(section), [CONFUSION_FPR])
            is_accepted = is_unknown & (samples["score"] >= threshold)
            np.add.at(sizes, samples["class"][is_unknown], 1)
            np.add.at(confusions, (samples["class"][is_accepted], samples["label"][is_accepted]), 1)
        rates = confusions.sum(axis=1) / sizes.clip(min=1)
        for index in np.argsort(-rates, kind="stable")[: min(MAX_CONFUSIONS, np.count_nonzero(rates))]:
            counts = confusions[index]
            *labels, predicted = create_cells(run.method.label, names[index], names[counts.argmax()])
            rate, fraction = format_mean_std([rates[index]]), format_mean_std([counts.max() / counts.sum()])
            rows.append([*labels, rate, predicted, fraction])
    description = (
        f"At each method's threshold for an FPR of {data.format_fpr(section, CONFUSION_FPR)}: the fraction "
        "of the class that is accepted, the known class that it is most often classified as, and that "
        "class's fraction of the accepted samples."
    )
    title = f"{comparison.title}: the {section.role} classes most often accepted"
    caption = join_sentences(description, data.describe_resolution(section, CONFUSION_FPR))
    columns = list(
        map(Column, ("Method", f"{section.role.capitalize()} class", "Accepted", "Taken for", "Share"))
    )
    return Table(
        f"{comparison.slug}_confusions",
        title,
        caption,
        columns,
        rows,
        label_count=2,
        decimals=get_decimals(data, section),
    )
