"""The default command: run a job or a sweep, or show Hydra's help or config."""

import logging

from hydra._internal.utils import _run_hydra, get_args_parser

from osr_bench.config.composition import CONFIG_NAME, isolate_hydra_state, open_hydra, translate_config_errors
from osr_bench.config.directory import CONFIG_DIR
from osr_bench.config.overrides import normalize_overrides
from osr_bench.errors import InputError
from osr_bench.utils.scope import set_default_variables


def main(argv: list[str]) -> None:
    parser = get_args_parser()
    parser.prog = "osr-bench"
    options = parser.parse_intermixed_args(_add_info_default(argv))
    if options.run and options.multirun:
        parser.error("--run and --multirun are mutually exclusive")
    if options.resolve and not (options.cfg or options.help):
        parser.error("--resolve needs --cfg or --help")
    if options.config_path or options.config_name not in (None, CONFIG_NAME) or options.experimental_rerun:
        raise InputError("osr-bench has one primary config. Add your own config groups with --config-dir.")
    if options.help:
        options.overrides = normalize_overrides(options.overrides)
        with open_hydra(options.config_dir) as hydra:
            # Hydra would copy its whole repository for each group, which takes half a second.
            loader = vars(hydra.config_loader)
            loader["get_group_options"] = loader["repository"].get_group_options
            hydra.app_help(CONFIG_NAME, parser, options)
    elif options.hydra_help or options.cfg or options.info or options.shell_completion:
        set_default_variables({"HYDRA_FULL_ERROR": "1"})  # Hydra then raises errors, and prints none.
        handlers, logging.root.handlers = logging.root.handlers, []  # --info logs through its own handler.
        try:
            with isolate_hydra_state(), translate_config_errors():
                options.overrides, options.multirun = normalize_overrides(options.overrides), False
                _run_hydra(options, parser, main, str(CONFIG_DIR), CONFIG_NAME)
        finally:
            logging.root.handlers = handlers
    else:
        from osr_bench.api import run_jobs  # --help needs none of its imports.

        run_jobs(options.overrides, config_directory=options.config_dir, multirun=options.multirun)


def _add_info_default(argv: list[str]) -> list[str]:
    """argparse would take an override that follows --info as that flag's optional value."""
    pairs = zip(argv, [*argv[1:], ""], strict=False)
    return ["--info=all" if item in ("--info", "-i") and "=" in after else item for item, after in pairs]
