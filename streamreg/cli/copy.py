"""`streamreg copy`: copies stored state to another cluster or name."""

import argparse
from pathlib import Path

from streamreg.cli.options import Subparsers, add_config_option
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import ServiceConfig
lazy from streamreg.runtime.state_copy import copy_state


def register_command(commands: Subparsers) -> None:
    description = "copy the stored state of a stopped service to another cluster or name"
    parser = commands.add_parser("copy", help=description, description=description)
    add_config_option(parser)
    parser.add_argument(
        "--to", type=Path, required=True, metavar="FILE", help="the destination's configuration"
    )
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    source, destination = (
        load_config(path, ServiceConfig) for path in (options.config, options.to)
    )
    byte_count = copy_state(source, destination)
    print(f"Copied {byte_count:,} bytes from {source.state_topic} to {destination.state_topic}.")
