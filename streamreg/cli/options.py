"""Command-line options and types that several commands share."""

import argparse
from pathlib import Path

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_config_option(parser: argparse.ArgumentParser) -> None:
    """Add the `-c`/`--config` option."""
    parser.add_argument(
        "-c",
        "--config",
        type=Path,
        default=Path("config.yaml"),
        metavar="FILE",
        help="the configuration (default: config.yaml)",
    )
