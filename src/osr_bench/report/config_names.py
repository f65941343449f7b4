"""Checking a report's configuration against its jobs."""

from collections.abc import Sequence

from osr_bench.errors import InputError, format_list
from osr_bench.report.backbones import get_architecture
from osr_bench.report.config import get_config
from osr_bench.report.runs import DataSet
from osr_bench.report.settings import group_by


def check_names(data_sets: Sequence[DataSet]) -> None:
    """Raise `InputError` if the configuration names what no job has, or gives two things one label."""
    config, runs = get_config(), [run for data in data_sets for run in data.runs]
    methods = sorted({run.method for run in runs}, key=lambda method: method.sort_key)
    names = [method.name for method in methods]
    if unknown := [name for name in config.methods or () if name not in names]:
        raise InputError(
            f"The report's methods include {format_list(map(repr, unknown))}, which no finished job has. "
            f"The jobs' methods are {format_list(names, 50)}."
        )
    parts = {part for m in methods for part in (m, m.scorer, m.base_network)}
    architectures = sorted({get_architecture(run.setup) for run in runs} - {""})
    valid_keys = [*dict.fromkeys([*names, *sorted(part.name for part in parts)]), *architectures]
    if unknown := [key for key in config.labels if key not in valid_keys]:
        raise InputError(
            f"The report's labels include {format_list(map(repr, unknown))}, which is not a method or an "
            f"architecture of a finished job. These are {format_list(valid_keys, 50)}."
        )
    method_labels = {method.name: method.label for method in methods if method.is_selected}
    for labels in (method_labels, {name: config.labels.get(name, name) for name in architectures}):
        for label, group in group_by(labels, labels.__getitem__).items():
            if len(group) > 1 and config.labels:
                raise InputError(f"The report's labels give {format_list(group)} the same label {label!r}.")
