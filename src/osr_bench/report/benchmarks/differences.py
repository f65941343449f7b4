"""Notes on how a row's model and recipe differ from the published configuration."""

from collections.abc import Iterator
from functools import cache

from osr_bench.config.composition import compose_config, create_job
from osr_bench.errors import InputError, format_list
from osr_bench.report.benchmarks.definitions import Benchmark
from osr_bench.report.benchmarks.rows import Row, get_configuration, is_tunable
from osr_bench.report.runs import Run
from osr_bench.report.settings import Settings, find_varying_keys, format_overrides, format_value, group_by

RECIPE_GROUPS = ("protocol", "model", "data", "optimizer", "trainer", "threshold")
MODEL_KEYS = ("model.architecture", "model")
IGNORED_SUFFIXES = (".code", "checksum")


@cache
def compose_settings(overrides: str) -> Settings | None:
    """Return the settings of a job, or None if `overrides` are invalid. No data is read."""
    try:
        return create_job(compose_config([*overrides.split(), "data.root=."])).settings
    except InputError:
        return None


def describe_differences(benchmark: Benchmark, row: Row) -> Iterator[str]:
    """Yield one sentence for each distinct set of differences among the row's data sets."""
    runs = [runs[0] for runs in row.runs.values()]
    groups = group_by(runs, lambda run: _describe_run(benchmark, run))
    for text, group in groups.items():
        labels = dict.fromkeys(benchmark.datasets[run.settings["protocol.dataset"]] for run in group)
        if text:
            yield f"{row.label}{f' on {format_list(labels)}' * (len(groups) > 1)}: {text}."
    for text in filter(
        None, dict.fromkeys(format_overrides(r.settings, benchmark.pretraining_keys) for r in runs)
    ):
        yield f"{row.label} uses {text}."
    # A recipe does not vary these by data set, so the user did.
    prefixes = (f"{row.method.approach}.", "threshold.")
    varying = find_varying_keys(get_configuration(run) for run in runs if not is_tunable(run))
    if keys := [key for key in varying if key.startswith(prefixes)]:
        yield f"{row.label}: the columns differ in {format_list(keys)}."


def _describe_run(benchmark: Benchmark, run: Run) -> str:
    approach = run.method.approach
    recipe = benchmark.overrides_by_approach.get(approach, benchmark.overrides)
    is_published = approach in benchmark.methods
    overrides = f"protocol={benchmark.protocol} protocol.dataset={run.settings['protocol.dataset']} {recipe}"
    expected = compose_settings(overrides + f" approach={approach}" * is_published)
    if expected is None:
        return f"its settings were not compared, because {recipe} cannot be composed"
    actual = get_configuration(run)
    groups = (*RECIPE_GROUPS, *[approach] * (is_published and not is_tunable(run)))
    ignored_keys = {"protocol.dataset", "protocol.known_ratio", "protocol.split", *benchmark.pretraining_keys}
    keys = [
        key
        for key in find_varying_keys([actual, expected])
        if key.partition(".")[0] in groups and not key.endswith(IGNORED_SUFFIXES) and key not in ignored_keys
    ]
    if not keys:
        return ""
    if model_key := next(
        (key for key in MODEL_KEYS if key in keys and key in actual and key in expected), ""
    ):
        # Another model changes too many settings to list, so only their groups are named.
        others = format_list(sorted({key.partition(".")[0] for key in keys} - {"model"}))
        text = f"{model_key}={actual[model_key]} instead of {expected[model_key]}"
        return f"differs from {recipe} in {text}" + f", and in settings of {others}" * bool(others)
    keys.sort(key=lambda key: key not in actual)
    texts = (f"{key}={_format(actual, key)} instead of {_format(expected, key)}" for key in keys)
    return f"differs from {recipe} in {format_list(texts, limit=5)}"


def _format(settings: Settings, key: str) -> str:
    return format_value(settings.get(key)) or "none"
