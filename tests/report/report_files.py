"""Build a report's items without drawing them, and read its files."""

import csv

from osr_bench.report.contents import create_chapters, list_items
from osr_bench.report.jobs import load_jobs
from osr_bench.report.runs import create_data_sets


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def build_chapters(directory, nearest=False, full=False):
    jobs, excluded = load_jobs([directory], nearest)
    return create_chapters(create_data_sets(jobs), excluded, full)


def build_items(directory, nearest=False, full=False):
    """Return the tables and the undrawn figures by name."""
    return {item.name: item for item in list_items(build_chapters(directory, nearest, full))}


def build_notes(directory):
    return " ".join(note for chapter in build_chapters(directory) for note in chapter.notes)


def get_cells(table, column_name):
    index = [column.full_name for column in table.columns].index(column_name)
    return [row[index] for row in table.rows]


def get_values(table, column_name):
    return [cell.value for cell in get_cells(table, column_name)]
