"""Warnings about the data, the selection and the jobs of a report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from osr_bench.errors import format_list
from osr_bench.report.jobs import TEST, VAL, ExcludedJob
from osr_bench.report.runs import DataSet, group_by_method
from osr_bench.report.selection import Comparison
from osr_bench.report.settings import (
    BASELINE,
    find_varying_keys,
    format_count,
    format_overrides,
    freeze_settings,
    group_by,
)


def describe_data(data: DataSet, comparisons: Sequence[Comparison]) -> Iterator[str]:
    selected = [run for comparison in comparisons for run in comparison.runs]
    if data.result.partial:
        count = len(data.result.missing_classes)
        missing = f"{count:,} of the protocol's classes" if count else "some of the protocol's samples"
        yield f"Partial data: it lacks {missing}, so the metrics are not comparable with published ones."
    yield from dict.fromkeys(
        run.result.describe_overlap() or "Pretrained: the network may have seen the unknown classes before."
        for run in selected
        if run.result.pretrained
    )
    duplicates = next(filter(None, (job.result.duplicates for run in data.runs for job in run.jobs)), None)
    if duplicates and any(duplicates.values()):
        yield (
            f"Duplicates: {duplicates['val']:,} val and {duplicates['test']:,} test samples also occur in an "
            "earlier split, which inflates the metrics."
        )
    for metric, name in (("accuracy", "accuracy"), ("auroc", "AUROC")):
        at_chance = (
            run.method.label + f" ({each.qualifier})" * bool(each.qualifier)
            for each in comparisons
            for run in each.runs
            if any(metric in job.result.list_chance_metrics() for job in run.jobs)
        )
        if labels := format_list(at_chance):
            yield f"At or below chance in test {name}, with at least one seed: {labels}."
    if not data.test_sections:
        yield "The test split has neither unknowns nor negatives, so only the accuracy is computed."
    elif TEST not in data.test_sections:
        yield "The test split has no unknowns. Negatives are used instead, but their classes are not new."
    if data.ccr_rule_note:
        yield data.ccr_rule_note
    methods = group_by_method(data.runs)
    unvalidated = (c.run.method.label for each in comparisons for c in each.choices if not c.is_validated)
    if labels := format_list(dict.fromkeys(unvalidated)):
        cause = "is part of the training data" if data.result.validates_on_train else "has no negatives"
        yield f"Not validated: the settings of {labels} are the first of several, as the val split {cause}."
    has_sweep = len(data.runs) > len(methods) and not data.result.validates_on_train
    if has_sweep and not data.get_unknown_count(VAL):
        yield "There are no validation negatives, so settings are chosen by accuracy alone."
    if len(comparisons) > 1:
        yield "Methods that differ in model, input or length of training are compared separately."
    for baseline, run in ((each.baseline, run) for each in comparisons for run in each.runs):
        if baseline and run.settings.get("base") == BASELINE and not run.is_built_on(baseline):
            keys = find_varying_keys(
                [{key: run.settings.get(key) for key in baseline.settings}, baseline.settings]
            )
            settings = format_overrides(run.settings, (key for key in keys if key != "approach"))
            yield f"{run.method.label} uses another Softmax network than the one shown ({settings})."
    candidates = {run for each in comparisons for choice in each.choices for run in choice.candidates}
    for method, runs in methods.items():
        chosen = [run for run in selected if run.method == method]
        setups = {freeze_settings(run.setup) for run in chosen}
        if not method.is_selected:
            continue
        if others := [r for r in runs if r not in candidates and freeze_settings(r.setup) not in setups]:
            varying = format_list(find_varying_keys(run.setup for run in (*chosen, *others)))
            run_count = format_count(len(others), f"{method.label} run")
            yield f"Only in the validation tables, for a different {varying}: {run_count}."
        if len({len(run.jobs) for run in runs if run in candidates}) > 1:
            yield f"The settings of {method.label} were chosen among runs with different numbers of seeds."


def describe_jobs(finished_count: int, excluded: Sequence[ExcludedJob]) -> Iterator[str]:
    """Yield the job counts, and the three most frequent causes of failure."""
    states = Counter(job.state for job in excluded)
    counts = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
    yield f"{format_count(finished_count, 'job')} counted." + (f" Excluded: {counts}." if counts else "")
    failed = [job for job in excluded if job.state in ("failed", "unreadable", "unfinished")]
    causes = group_by(failed, lambda job: (job.state, job.detail))
    for (state, detail), jobs in sorted(causes.items(), key=lambda item: -len(item[1]))[:3]:
        yield f"{state.capitalize()}: {format_list((job.name for job in jobs), limit=3)}. {detail}".strip()
