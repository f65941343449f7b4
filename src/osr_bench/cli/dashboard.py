"""`osr-bench dashboard`: a preconfigured W&B workspace for a project."""

import argparse
import os
from importlib.util import find_spec

from osr_bench.errors import InputError


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="osr-bench dashboard",
        description="Save a view in a W&B project: OSCR overlays, parallel coordinates, CCR against each "
        "swept setting, and training curves. The project's other views stay as they are.",
    )
    project = os.environ.get("WANDB_PROJECT", "osr_bench")
    parser.add_argument("--project", default=project, help="default: $WANDB_PROJECT, or osr_bench")
    parser.add_argument("--entity", help="the user or team (default: your own default)")
    parser.add_argument("--name", default="Open-set recognition", help="of the view (default: %(default)s)")
    parser.add_argument(
        "--settings",
        nargs="+",
        default=[],
        metavar="KEY",
        help="more settings to plot, such as model or seed",
    )
    arguments = parser.parse_args(argv)
    if not find_spec("wandb_workspaces"):
        raise InputError("`dashboard` needs wandb-workspaces. Install osr-bench with its [dashboard] extra.")

    from osr_bench.tracking.dashboard import save_dashboard

    print(save_dashboard(arguments.entity, arguments.project, arguments.name, arguments.settings))
