"""`streamreg check`: validates the configuration against recent input and stored state."""

import argparse
import contextlib
import sys

from streamreg.cli.options import Subparsers, add_config_option
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import ServiceConfig
lazy from streamreg.tools.check import check_config

_MAX_OPTION_VALUE = 10**12


def register_command(commands: Subparsers) -> None:
    description = "check the configuration against recent messages and stored state"
    parser = commands.add_parser("check", help=description, description=description)
    add_config_option(parser)
    parser.add_argument(
        "--series",
        type=_parse_series_count,
        metavar="N",
        help="the number of series to estimate memory and bytes written for (default: 10000)",
    )
    parser.add_argument(
        "--rate",
        type=_parse_rate,
        metavar="N",
        help="the input rate for the estimate, in rows per second across all series (default: one "
        "row per series every 10 s)",
    )
    parser.set_defaults(execute=_execute_command)


def _parse_series_count(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 < (series_count := int(text)) <= _MAX_OPTION_VALUE:
            return series_count
    raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1e12, got {text!r}")


def _parse_rate(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (rows_per_second := float(text)) <= _MAX_OPTION_VALUE:
            return rows_per_second
    raise argparse.ArgumentTypeError(f"expected a positive number up to 1e12, got {text!r}")


def _execute_command(options: argparse.Namespace) -> None:
    config = load_config(options.config, ServiceConfig)
    check_config(config, sys.stdout, options.series, options.rate)
