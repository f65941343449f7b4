"""Tables of a report's inputs: the data, the included jobs and the excluded jobs."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from osr_bench.labels import ROLES, get_role
from osr_bench.report import published
from osr_bench.report.jobs import ExcludedJob
from osr_bench.report.runs import DataSet
from osr_bench.report.settings import find_varying_keys, format_overrides
from osr_bench.report.tables.formats import format_csv_value
from osr_bench.report.tables.table import Cell, Column, Table, create_cells
from osr_bench.storage.sections import MAIN_SECTIONS
from osr_bench.utils.text import escape_csv_formula

SPLIT_LABELS = {"train": "Training", "val": "Validation", "test": "Test"}


def create_data_table(data_sets: Sequence[DataSet]) -> Table:
    """Return the equivalent of the thesis's Table 3.1."""
    rows = []
    for data in data_sets:
        class_counts = Counter(get_role(entry.label) for entry in data.result.classes)
        for role in filter(class_counts.get, ROLES):
            counts = [class_counts[role], *(data.result.counts[split][role] for split in SPLIT_LABELS)]
            rows.append([*create_cells(data.format_title(), role), *map(Cell.from_count, counts)])
    columns = [
        *map(Column, ("Data", "Role", "Classes")),
        *(Column(s, "Samples") for s in SPLIT_LABELS.values()),
    ]
    caption = "Negatives may be used in training and validation; unknowns appear only in the test."
    reference = "Table 3.1" * any(data.protocol in published.CURVES_BY_PROTOCOL for data in data_sets)
    return Table("data", "Classes and samples", caption, columns, rows, 2, thesis_reference=reference)


def create_excluded_table(jobs: Sequence[ExcludedJob]) -> Table:
    swept_keys = find_varying_keys(job.settings for job in jobs if job.settings)
    rows = []
    for job in jobs:
        approach_keys = [key for key in job.settings if key.startswith(f"{job.settings['approach']}.")]
        settings = format_overrides(job.settings, ["protocol", "approach", *approach_keys, *swept_keys])
        rows.append(create_cells(job.name, job.state, settings, job.detail))
    columns = [Column(name) for name in ("Job", "State", "Settings", "Cause")]
    caption = "None of these is in a table or figure of results."
    return Table("left_out", "Excluded jobs", caption, columns, rows)


def format_jobs_csv(data_sets: Sequence[DataSet]) -> str:
    """Return `jobs.csv`: one row for each included job, with its settings and its default-rule metrics."""
    titles = {job: data.format_title([run]) for data in data_sets for run in data.runs for job in run.jobs}
    labels = [{"job": job.name, "data": title, **job.settings} for job, title in titles.items()]
    # As objects, integers are not converted to floats in a column that has missing values.
    frames = [
        pd.DataFrame([{k: format_csv_value(v) for k, v in row.items()} for row in labels], dtype=object)
    ]
    for section in dict.fromkeys(
        [*MAIN_SECTIONS.values(), *(s for d in data_sets for s in d.source_sections)]
    ):
        frame = pd.DataFrame([job.with_default_rule.get_metrics(section) for job in titles])
        frame = frame.rename(
            columns=lambda metric: metric if isinstance(metric, str) else f"ccr_at_fpr/{metric}"
        )
        frames.append(frame.add_prefix(f"{section.name}/"))
    return (
        pd.concat(frames, axis=1).rename(columns=escape_csv_formula).to_csv(index=False, lineterminator="\n")
    )
