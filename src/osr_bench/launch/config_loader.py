"""Compose a sweep's configs once for each structure. Hydra takes about 0.1 s for each composition."""

import pickle
from functools import cache
from typing import Any

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf


class SweepConfigLoader:
    """Wraps the loader of one sweep. Jobs that differ only in numbers are copies of one composed config."""

    def __init__(self, loader: ConfigLoader) -> None:
        self.loader = loader
        self._templates: dict[tuple[str, ...], bytes] = {}  # Unpickling is faster than a deep copy.

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        overrides = list(map(_parse_override, sweep_overrides))
        # Such an override can replace or remove the node that an earlier one has set.
        if any(override.is_delete() or isinstance(override.value(), dict) for override in overrides):
            return self.loader.load_sweep_config(master_config, sweep_overrides)
        structure = tuple(o.key_or_group if _is_numeric(o) else str(o.input_line) for o in overrides)
        if structure not in self._templates:
            composed = self.loader.load_sweep_config(master_config, sweep_overrides)
            self._templates[structure] = pickle.dumps(composed)
        config = pickle.loads(self._templates[structure])
        for override in filter(_is_numeric, overrides):
            OmegaConf.update(config, override.key_or_group, override.value())
        task_overrides = [override for override in overrides if not override.is_hydra_override()]
        config.hydra.overrides.task = [override.input_line for override in task_overrides]
        job = config.hydra.job
        job.override_dirname = get_overrides_dirname(task_overrides, **job.config.override_dirname)
        return config

    def __getattr__(self, name: str) -> Any:
        if name == "loader":  # Not set yet while a launcher's worker unpickles this object.
            raise AttributeError(name)
        return getattr(self.loader, name)


@cache
def _parse_override(line: str) -> Override:
    return OverridesParser.create().parse_override(line)


def _is_numeric(override: Override) -> bool:
    """A number or a boolean never selects a config group, so it cannot change the config's structure."""
    return isinstance(override.value(), int | float) and not override.is_hydra_override()
