"""The entry point: dispatches to a command, and maps errors to a message and an exit status."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from streamreg.cli import broker, check, copy, delete, demo, fit, init, replay, reset, run, show
from streamreg.cli.logs import LOG_FORMATS, capture_interpreter_output, log, log_to_stderr
from streamreg.cli.scipy_imports import defer_scipy_packages
from streamreg.cli.standard_output import check_standard_output
from streamreg.cli.teardown import skip_teardown
from streamreg.core.allocator import retain_freed_memory
from streamreg.core.errors import StreamregError, UsageError

# Each module has `register_command(commands)`, and imports its slow dependencies lazily.
_COMMANDS = (run, show, check, init, reset, delete, copy, replay, fit, demo, broker)
_INTERRUPTED_EXIT_STATUS = 130


class _RaisingParser(argparse.ArgumentParser):
    """Raises UsageError instead of printing usage, so that errors follow the log format."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return its exit status."""
    log_to_stderr("plain")
    # No code benefits from BLAS threads, which spin for 0.3 s while numpy and scipy load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    command = sys.argv[1] if arguments is None and len(sys.argv) > 1 else None  # of this process
    teardown = skip_teardown() if command in ("fit", "replay") else contextlib.nullcontext()
    try:
        with teardown, check_standard_output():
            options = _parse_arguments(sys.argv[1:] if arguments is None else list(arguments))
            retain_freed_memory()
            if command in ("fit", "replay", "run"):
                defer_scipy_packages()
            options.execute(options)
    except StreamregError as error:
        log.critical("%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED_EXIT_STATUS
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        return 1
    return 0


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser_class = argparse.ArgumentParser
    if arguments[:1] == ["run"]:
        # The log format is parsed first, because it applies to errors in the other arguments.
        log_options = _add_log_format_option(_RaisingParser(add_help=False)).parse_known_args(
            arguments
        )[0]
        log_to_stderr(log_options.log_format)
        capture_interpreter_output()
        parser_class = _RaisingParser if log_options.log_format == "json" else parser_class
    parser = parser_class(
        prog="streamreg", description="Exact linear regression on Kafka sensor streams."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register_command(commands)
    _add_log_format_option(commands.choices["run"])
    return parser.parse_args(arguments)


def _add_log_format_option(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument(
        "--log-format",
        type=_parse_log_format,
        default=os.environ.get("STREAMREG_LOG_FORMAT") or "plain",
        metavar="|".join(LOG_FORMATS),
        help="the format of logs (default: $STREAMREG_LOG_FORMAT, or else plain)",
    )
    return parser


def _parse_log_format(text: str) -> str:
    # Unlike `choices`, this checks a default too.
    if text not in LOG_FORMATS:
        raise argparse.ArgumentTypeError(f"the log format is plain or json, not {text!r}")
    return text
