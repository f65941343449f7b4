"""Hydra loads sweepers only from this namespace, which every application imports, so this only delegates."""

from typing import Any

from hydra._internal.core_plugins import basic_sweeper


class PlanningSweeper(basic_sweeper.BasicSweeper):
    """Hydra's grid sweeper, which also checks all jobs at the start and lists failures at the end."""

    def sweep(self, arguments: list[str]) -> Any:
        from osr_bench.launch.sweep import run_sweep

        return run_sweep(self, arguments)
