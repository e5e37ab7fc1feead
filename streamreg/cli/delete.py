"""`streamreg delete`: removes series."""

import argparse

from streamreg.cli.confirmation import add_yes_option, describe_target, require_confirmation
from streamreg.cli.options import Subparsers, add_config_option
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import ServiceConfig
lazy from streamreg.runtime.commands.messages import Action
lazy from streamreg.runtime.commands.submission import CommandOptions, submit_command


def register_command(commands: Subparsers) -> None:
    description = "delete series from a running or stopped service"
    parser = commands.add_parser("delete", help=description, description=description)
    add_config_option(parser)
    parser.add_argument(
        "--series",
        metavar="NAME",
        action="append",
        required=True,
        help="the series to delete; may be repeated",
    )
    parser.add_argument("--model", metavar="NAME", help="only this model (default: every model)")
    add_yes_option(parser)
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    config = load_config(options.config, ServiceConfig)
    target = describe_target(options.model, options.series)
    submit_command(
        config,
        CommandOptions(Action.DELETE, options.model, options.series),
        print,
        lambda: require_confirmation(options, f"Delete {target} for good?"),
    )
    print(f"Deleted {target}. A series that sends another row starts again.")
