"""`streamreg replay`: runs the configured models over a file."""

import argparse
import sys
from pathlib import Path

from streamreg.cli.file_options import add_file_arguments, build_parse_options
from streamreg.cli.options import Subparsers, add_config_option
lazy from streamreg.batch.replay import replay_file
lazy from streamreg.batch.score_file import check_scores_path
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import Config


def register_command(commands: Subparsers) -> None:
    description = "run the configured models over a file, with no broker"
    parser = commands.add_parser("replay", help=description, description=description)
    add_file_arguments(parser)
    add_config_option(parser)
    parser.add_argument(
        "--scores",
        type=Path,
        metavar="OUT.csv",
        help="also write each row's score as CSV, for the models with `scores: true`, or for "
        "every model if none has it",
    )
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    config = load_config(options.config, Config)
    if options.scores:
        check_scores_path(options.scores, options.file, options.config)
    parse_options = build_parse_options(options)
    replay_file(options.file, config, parse_options, sys.stdout.buffer, sys.stderr, options.scores)
