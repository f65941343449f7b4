"""Compose configs and jobs with Hydra, without its command line and without leaving global state."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from osr_bench.config import resolvers  # noqa: F401
from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.job import Job
from osr_bench.config.overrides import normalize_overrides
from osr_bench.config.schema import describe_unknown_key
from osr_bench.errors import InputError, format_list
from osr_bench.utils.mappings import flatten_mapping
from osr_bench.utils.paths import expand_path

CONFIG_NAME = "config"
LAUNCHER_EXTRAS = {"joblib": "joblib", "submitit_slurm": "slurm", "submitit_local": "slurm"}


@contextmanager
def open_hydra(config_directory: str | Path | None = None) -> Iterator[Hydra]:
    """Yield a Hydra instance on the shipped configs and `config_directory`. A caller's own is restored after.

    Raises:
        InputError: In the place of any error of Hydra or OmegaConf.
    """
    search_path = create_config_search_path(str(CONFIG_DIR))
    if config_directory is not None:
        if not (path := expand_path(str(config_directory)).absolute()).is_dir():
            raise InputError(f"The config directory {config_directory} does not exist.")
        url = f"file://{path}"
        search_path.prepend("command-line", url, SearchPathQuery(provider="schema"))
    previous, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with isolate_hydra_state(), translate_config_errors():
            yield Hydra.create_main_hydra2("osr_bench", search_path)
    finally:
        GlobalHydra.instance().hydra = previous


@contextmanager
def isolate_hydra_state() -> Iterator[None]:
    """Select Hydra 1.3's behavior, and restore the singletons of the caller's own application afterwards."""
    classes = (HydraConfig, JobRuntime, version.VersionBase)
    previous: dict[type, Any] = {cls: cls.instance() for cls in classes}
    for cls in classes:
        del Singleton._instances[cls]
    try:
        version.setbase("1.3")
        yield
    finally:
        Singleton._instances.update(previous)


def compose_config(overrides: Sequence[str], config_directory: str | Path | None = None) -> DictConfig:
    """Return the config of one job, with its `hydra` section. The overrides are in Hydra's grammar."""
    with open_hydra(config_directory) as hydra:
        return hydra.compose_config(CONFIG_NAME, list(overrides), RunMode.RUN)


def list_job_overrides(
    overrides: Sequence[str], config_directory: str | Path | None = None
) -> list[list[str]]:
    """Return the overrides of each job of a sweep, with those of a stored sweep."""
    with translate_config_errors():
        given = normalize_overrides(overrides)
        stored = compose_config(expand_sweep(given)[0], config_directory).hydra.sweeper.params or {}
        return expand_sweep([*(f"{key}={values}" for key, values in stored.items()), *given])


def expand_sweep(overrides: Sequence[str], config_loader: Any = None) -> list[list[str]]:
    """Return every combination of the overrides' values. `glob(...)` needs Hydra's `config_loader`."""
    parsed = OverridesParser.create(config_loader).parse_overrides(list(overrides))
    [grid] = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    return grid


def create_job(config: DictConfig) -> Job:
    """Resolve and validate a composed config."""
    with translate_config_errors():
        # Section by section, because copying the config without `hydra` takes longer than resolving it.
        sections = {str(key): config[key] for key in config if key != "hydra"}
        return Job(
            {
                key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
                for key, value in sections.items()
            }
        )


@contextmanager
def translate_config_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_describe_config_error(error)) from None


def _describe_config_error(error: Exception) -> str:
    text = str(error)
    if match := re.match(r"InputError raised while resolving interpolation: (.*)", text):
        return match[1]
    if match := re.search("Could not override '(.+?)'", text):
        return _describe_invalid_key(match[1])
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        if extra := LAUNCHER_EXTRAS.get(error.missing_cfg_file.removeprefix("hydra/launcher/")):
            return f"This launcher is not installed. Install osr-bench with its [{extra}] extra."
        if error.options:
            group, _, choice = error.missing_cfg_file.rpartition("/")
            return f"There is no {group} named {choice}. The choices are {', '.join(error.options)}."
    if match := re.search("Ambiguous value for argument '(.+)'", text):
        return f"{match[1]} has several values. Add -m to run a job for each, or write one list as [a,b]."
    if isinstance(error, OverrideParseException):
        text = f"Cannot parse {error.override!r}: {text}"
    return " ".join(f"{text} {error.__cause__ or ''}".split())


def _describe_invalid_key(key: str) -> str:
    """Hydra's advice to add a + to a misspelled key would only hide the mistake."""
    known = {group.name for group in CONFIG_DIR.iterdir() if group.is_dir()} | {"base"}
    for file in CONFIG_DIR.rglob("*.yaml"):
        content: Any = OmegaConf.to_container(OmegaConf.load(file))
        is_global = file.parent == CONFIG_DIR or "@package _global_" in file.read_text(encoding="utf-8")
        known |= flatten_mapping(content if is_global else {file.parent.name: content}).keys()
    if key not in known:
        return describe_unknown_key(key, sorted(known))
    group, _, name = key.partition(".")
    files = sorted((CONFIG_DIR / group).glob("*.yaml"))
    owners = [f"{group}={file.stem}" for file in files if name in OmegaConf.load(file)]
    return f"{key} is not a setting of the chosen {group}." + f" It belongs to {format_list(owners)}." * bool(
        owners
    )
