"""The entry point: dispatch to a subcommand or run jobs, and turn errors into messages and exit codes."""

import importlib
import os
import signal
import sys

from osr_bench import __version__
from osr_bench.errors import describe_error
from osr_bench.launch.signals import Interrupted, handle_termination
from osr_bench.utils.console import log_to_console
from osr_bench.utils.scope import end_command

SIGPIPE = 13  # Windows has no signal.SIGPIPE.
SUBCOMMANDS = ("cache", "dashboard", "export", "predict", "protocol", "report", "thesis")


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv == ["--version"]:
        print(f"osr-bench {__version__}")
        return
    command, argv = (argv[0], argv[1:]) if argv and argv[0] in SUBCOMMANDS else ("jobs", argv)
    try:
        with log_to_console(force=True), handle_termination():
            importlib.import_module(f"osr_bench.cli.{command}").main(argv)
    except KeyboardInterrupt as interrupt:
        print("Interrupted. The same command resumes from here.", file=sys.stderr)
        sys.exit(128 + (interrupt.signal if isinstance(interrupt, Interrupted) else signal.SIGINT))
    except BrokenPipeError:
        # Otherwise, the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + SIGPIPE)
    except Exception as error:
        sys.exit(f"Error: {describe_error(error)}")
    finally:
        end_command()
