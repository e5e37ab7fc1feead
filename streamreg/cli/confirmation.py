"""Asks before a command deletes anything."""

import argparse
import sys

from streamreg.core.errors import StreamregError


def add_yes_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask for confirmation")


def require_confirmation(options: argparse.Namespace, question: str) -> None:
    """Raise StreamregError unless `--yes` is given, or the user answers `question` with yes."""
    if not options.yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise StreamregError("nothing was forgotten; answer y, or pass --yes")


def describe_target(model: str | None, series: list[str] | None) -> str:
    """Return a phrase for `series` of `model`, where None means all."""
    models = "every model" if model is None else f"model {model!r}"
    return models if series is None else f"series {', '.join(map(repr, series))} of {models}"
