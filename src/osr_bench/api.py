"""Run jobs and load their results in the calling process."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from osr_bench.config.composition import translate_config_errors
from osr_bench.config.overrides import normalize_overrides, quote_value
from osr_bench.errors import InputError
from osr_bench.launch.hydra_app import run_hydra_app
from osr_bench.launch.signals import handle_signals
from osr_bench.utils.console import log_to_console
from osr_bench.utils.paths import expand_path
from osr_bench.utils.scope import open_command_scope

if TYPE_CHECKING:
    from pandas import DataFrame


def run_jobs(
    overrides: str | Sequence[str] = (),
    *,
    output_directory: str | Path | None = None,
    config_directory: str | Path | None = None,
    multirun: bool | None = None,
) -> "DataFrame":
    """Run a job or a sweep, and return its results. Whatever the store holds is not computed again.

    Args:
        overrides: `KEY=VALUE` settings as on the command line, as a list or as one string.
        output_directory: Where the job, or each numbered job of a sweep, is written. The default is a new
            directory in `multirun/`.
        config_directory: A directory of your own configs, like `--config-dir`.
        multirun: Whether this is a sweep, like `-m`. By default it is one if a setting has several values.

    Returns:
        The rows of [`load_results`][osr_bench.load_results] for these jobs.

    Raises:
        InputError: If a setting or the data is invalid, or if any job of a sweep failed. A sweep runs its
            other jobs first.
        JobError: If a job failed in another process.

    Examples:
        >>> results = run_jobs(
        ...     "approach=softmax,openmax model=wideresnet model.depth=10 model.widen=1 data.image_size=8 "
        ...     "trainer.max_epochs=1 logger=csv"
        ... )
        >>> results.query("section == 'test'")["approach"].tolist()
        ['softmax', 'openmax']
    """
    with translate_config_errors():
        arguments = normalize_overrides(shlex.split(overrides) if isinstance(overrides, str) else overrides)
    if output_directory is not None:
        if "${" in str(output_directory):
            raise InputError(f"Hydra would interpolate the ${{ in output_directory={output_directory}.")
        path = quote_value(str(expand_path(str(output_directory))))
        arguments += [f"hydra.run.dir={path}", f"hydra.sweep.dir={path}"]
    with open_command_scope(), log_to_console(), handle_signals():
        directories = run_hydra_app(arguments, config_directory, multirun)

    from osr_bench.report.frames import create_results_frame

    return create_results_frame(directories)


def load_results(*directories: str | Path) -> "DataFrame":
    """Return the metrics of every finished job in and below `directories`.

    Args:
        directories: Directories of jobs or sweeps, or any that contain some.

    Returns:
        One row for each job and section: `val`, `test`, `test_negative`, `test_by_source/<source>` or
        `test_by_group/<group>`. The columns are `directory`, `section`, the settings under their command-line
        names such as `approach` and `evm.tail_size`, the metrics such as `auroc` and `ccr_at_fpr/0.1`, and
        `data_fingerprint`, `partial` and `pretrained`. A setting that does not apply, or an undefined
        metric, is NaN.

    Raises:
        InputError: If a directory does not exist, a result is corrupt, or there is no finished job.

    Examples:
        >>> results = load_results("multirun")  # doctest: +SKIP
        >>> results.query("section == 'test'").groupby("approach")["auroc"].mean()  # doctest: +SKIP
    """
    from osr_bench.report.frames import create_results_frame, find_finished_jobs

    return create_results_frame(
        find_finished_jobs([expand_path(str(directory)) for directory in directories])
    )
