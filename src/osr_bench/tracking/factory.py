"""The tracker that a job's `logger` section selects."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from osr_bench.config.sections import Logger
from osr_bench.tracking.tracker import CSV_FILE, CsvTracker, Tracker


@contextmanager
def create_tracker(
    logger: Logger, settings: Mapping[str, Any], directory: Path, group: str, resume_file: Path
) -> Iterator[Tracker]:
    """Yield the job's tracker, and finish its run when the block ends.

    Args:
        logger: The config section.
        settings: The job's flat settings.
        directory: The job's output directory.
        group: The name that a sweep's runs share.
        resume_file: Where an unfinished job records its run, for the same job's next attempt.
    """
    context: AbstractContextManager[Tracker]
    if logger.name == "csv":
        context = nullcontext(CsvTracker(directory / CSV_FILE))
    elif logger.mode == "disabled":
        context = nullcontext(Tracker())
    else:
        from osr_bench.tracking.wandb_run import open_wandb_tracker

        context = open_wandb_tracker(logger.model_dump(), settings, directory, group, resume_file)
    with context as tracker:
        tracker.approach, tracker.job_reference = settings["approach"], str(directory)
        yield tracker
