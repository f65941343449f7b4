"""A W&B view of the runs that `wandb_run` logs."""

from collections.abc import Sequence
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces import workspaces

from osr_bench.errors import InputError
from osr_bench.tracking.wandb_client import TIMEOUT, is_logged_in, load_global_settings
from osr_bench.tracking.wandb_run import CHART_AXIS, CHART_TITLES, OBJECTIVE

# The settings that the stored sweeps vary.
SWEPT_SETTINGS = {
    "OpenMax": ["openmax.tail_size", "openmax.distance_multiplier", "openmax.alpha"],
    "EVM": ["evm.tail_size", "evm.distance_multiplier"],
    "PROSER": ["proser.num_dummies", "proser.bias"],
    "Optimizer": ["optimizer", "optimizer.lr", "optimizer.beta1", "optimizer.beta2", "optimizer.momentum"],
}
LOG_SCALE_SUFFIXES = ("tail_size", "lr")
CCR = "val/ccr_at_fpr/0.1"
EPOCH_METRICS = ("train/loss", "val/accuracy", "val/ccr_at_fpr/0.01", CCR)


class FlatKeyScatterPlot(panels.ScatterPlot):
    def _to_model(self) -> Any:
        model = super()._to_model()
        model.config.x_axis = _format_config_key(self.x)
        return model


class FlatKeyColumn(panels.ParallelCoordinatesPlotColumn):
    def _to_model(self) -> Any:
        model = super()._to_model()
        model.accessor = _format_config_key(self.metric)
        return model


def _format_config_key(setting: Any) -> str:
    """The library parses a dot as nesting, and would query `evm.value.tail_size`, which no run has."""
    return f"config:{setting.name}.value"


def save_dashboard(entity: str | None, project: str, name: str, extra_settings: Sequence[str]) -> str:
    """Save a view, and return its URL."""
    try:
        settings = load_global_settings()
        if not is_logged_in(settings):
            raise InputError("A dashboard is saved on W&B's server. Run `wandb login` first.")
        api = wandb.Api(timeout=TIMEOUT)
        sections = _create_sections(
            SWEPT_SETTINGS | ({"Other settings": list(extra_settings)} if extra_settings else {})
        )
        entity = entity or settings.entity or api.default_entity
        return (
            workspaces.Workspace(entity=str(entity), project=project, name=name, sections=sections).save().url
        )
    except InputError:
        raise
    except Exception as error:  # The client's errors share no base class.
        raise InputError(f"W&B did not save the dashboard: {' '.join(str(error).split())}") from error


def _create_sections(swept_settings: dict[str, list[str]]) -> list[workspaces.Section]:
    contents: dict[str, list[Any]] = {
        "OSCR curves": [_create_oscr_overlay(section, title) for section, title in CHART_TITLES.items()],
        **{
            title: [_create_parallel_coordinates(keys), *map(_create_scatter_plot, keys)]
            for title, keys in swept_settings.items()
        },
        "Training": [panels.LinePlot(title=name, x="epoch", y=[name]) for name in EPOCH_METRICS],
    }
    return [workspaces.Section(name=name, panels=items, is_open=True) for name, items in contents.items()]


def _create_oscr_overlay(section: str, title: str) -> panels.CustomChart:
    return panels.CustomChart(
        query={"summaryTable": {"tableKey": f"oscr/{section}_table"}},
        chart_name="wandb/line/v0",
        chart_fields={"x": CHART_AXIS, "y": section},
        chart_strings={"title": title},
    )


def _create_parallel_coordinates(keys: Sequence[str]) -> panels.ParallelCoordinatesPlot:
    columns = [FlatKeyColumn(panels.Config(key), log=key.endswith(LOG_SCALE_SUFFIXES)) for key in keys]
    objective = panels.ParallelCoordinatesPlotColumn(panels.SummaryMetric(OBJECTIVE))
    return panels.ParallelCoordinatesPlot(title="Sum of validation CCR", columns=[*columns, objective])


def _create_scatter_plot(key: str) -> FlatKeyScatterPlot:
    return FlatKeyScatterPlot(
        title=f"Validation CCR at FPR 0.1 by {key}",
        x=panels.Config(key),
        y=panels.SummaryMetric(CCR),
        log_x=key.endswith(LOG_SCALE_SUFFIXES),
    )
