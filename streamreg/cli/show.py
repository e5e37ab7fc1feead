"""`streamreg show`: current and past results from a running service."""

import argparse
import json
import logging
import os
import time
from typing import Any

lazy from rich.console import Console, RenderableType
lazy from rich.live import Live
lazy from rich.text import Text

from streamreg.cli.options import Subparsers, add_config_option
from streamreg.core.errors import TransientError, UsageError
lazy from streamreg.cli.api_client import TOKEN_VARIABLE, ApiClient
lazy from streamreg.cli.history_tables import (
    describe_truncation,
    render_alert_history,
    render_series_history,
)
lazy from streamreg.cli.terminal_tables import render_series_detail, render_series_list
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import ServiceConfig

log = logging.getLogger(__name__)

_WATCH_INTERVAL_SECONDS = 1
_DEFAULT_TABLE_LIMIT = 50
_SORT_KEYS = (
    *("series", "nobs", "r_squared", "coefficient"),
    *("magnitude", "deviation", "crossing", "event_time"),
)


def register_command(commands: Subparsers) -> None:
    summary = "print the fits and alerts of a running service"
    parser = commands.add_parser("show", help=summary, description=summary)
    add_argument = parser.add_argument
    add_argument(
        "model", nargs="?", metavar="MODEL", help="the model to show (default: every model)"
    )
    add_argument(
        "series", nargs="?", metavar="SERIES", help="print the full summary of this series"
    )
    add_config_option(parser)
    add_argument("--url", help="the service's URL (default: from the configuration's http section)")
    add_argument("--watch", action="store_true", help="refresh every second, until Ctrl-C")
    add_argument(
        "--json",
        action="store_true",
        help="print each snapshot, history or alert as one line of JSON",
    )
    views = parser.add_mutually_exclusive_group()
    views.add_argument("--history", action="store_true", help="print the past fits of SERIES")
    views.add_argument("--alerts", action="store_true", help="print past alerts, newest first")
    add_argument(
        "--since",
        metavar="TIME",
        help="with --alerts, only those since this time or duration, such as 7d",
    )
    add_argument("--search", metavar="TEXT", help="only series whose names contain this text")
    add_argument(
        "--sort",
        metavar="KEY",
        help="series (default), nobs, r_squared, event_time, crossing (due soonest), coefficient, "
        "magnitude, deviation (furthest from the other series) or a term",
    )
    add_argument("--term", help="the coefficient to sort by (default: the first slope)")
    add_argument("--descending", action="store_true", help="sort the largest first")
    add_argument(
        "--limit",
        type=int,
        metavar="N",
        help="the maximum number of series per model, or of alerts (default: 50, or all with "
        "--json)",
    )
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    _validate_options(options)
    client = _create_client(options)
    try:
        (_print_json if options.json else _print_screen)(client, options)
    except KeyboardInterrupt:
        if not options.watch:
            raise


def _validate_options(options: argparse.Namespace) -> None:
    if options.limit is not None and options.limit < 1:
        raise UsageError(f"--limit: expected a number above zero, got {options.limit}")
    if options.history and options.series is None:
        raise UsageError("--history needs a model and a series: show MODEL SERIES --history")
    if options.since is not None and not options.alerts:
        raise UsageError("--since goes with --alerts")
    if options.term is not None and options.sort not in (None, *_SORT_KEYS):
        raise UsageError(f"--sort {options.sort} names a term, so it cannot go with --term")
    for name in ("search", "sort", "term", "descending"):
        if (options.history or options.alerts) and getattr(options, name):
            raise UsageError(f"--{name} applies to a list of series, not to --history or --alerts")


def _create_client(options: argparse.Namespace) -> ApiClient:
    if options.url:  # The configured token must not be sent to another address.
        return ApiClient(options.url, os.environ.get(TOKEN_VARIABLE, "").strip())

    if not options.config.exists():
        raise UsageError(f"there is no {options.config}; name the service with -c or --url")
    http_config = load_config(options.config, ServiceConfig).http
    if http_config is None or http_config.port == 0:
        cause = (
            "turns HTTP off"
            if http_config is None
            else "sets http.port to 0 (any free port); use --url"
        )
        raise UsageError(f"{options.config} {cause}")
    token = http_config.token.get_secret_value() if http_config.token else None
    return ApiClient(http_config.get_local_url(http_config.port), token)


def _print_json(client: ApiClient, options: argparse.Namespace) -> None:
    """Print one record a line. With --watch, keep printing the records that are new."""
    previous_lines: set[str] = set()
    records = _fetch_records(client, options)
    while True:
        lines = [json.dumps(record) for record in records]  # in ASCII, so safe to print
        print(
            "".join(f"{line}\n" for line in lines if line not in previous_lines), end="", flush=True
        )
        if not options.watch:
            return
        previous_lines = set(lines)
        time.sleep(_WATCH_INTERVAL_SECONDS)
        try:
            records = _fetch_records(client, options)
        except TransientError as error:
            log.warning("%s (trying again)", error)


def _fetch_records(client: ApiClient, options: argparse.Namespace) -> list[Any]:
    if options.alerts:
        page = _fetch_alerts(client, options, options.limit)
        if page["truncated"] and not options.watch:
            log.warning("%s", describe_truncation(page))
        return list(page["alerts"])
    if options.history:
        history = _fetch_history(client, options)
        del history["as_of"], history["committed_at"]  # They change when the series does not.
        return [history]
    if options.series is not None:
        return [client.get_json("models", options.model, "series", options.series)]
    pages = _fetch_series_lists(client, options, options.limit).values()
    return [snapshot for page in pages for snapshot in page["series"]]


def _print_screen(client: ApiClient, options: argparse.Namespace) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # Avoids line wrapping in piped output.
    screen = _fetch_screen(client, options)
    if not options.watch:
        console.print(screen)
        return
    with Live(
        screen, console=console, auto_refresh=False, transient=not console.is_terminal
    ) as live:
        while True:
            if not console.is_terminal:
                console.print(screen, "")
            time.sleep(_WATCH_INTERVAL_SECONDS)
            try:
                screen = _fetch_screen(client, options)
            except TransientError as error:
                screen = Text(f"{error} (trying again)")
            live.update(screen, refresh=True)


def _fetch_screen(client: ApiClient, options: argparse.Namespace) -> RenderableType:
    limit = options.limit or _DEFAULT_TABLE_LIMIT
    if options.alerts:
        return render_alert_history(_fetch_alerts(client, options, limit))
    if options.history:
        return render_series_history(_fetch_history(client, options))
    if options.series is not None:
        return render_series_detail(
            client.get_json("models", options.model, "series", options.series, "recent")
        )
    return render_series_list(
        client.get_json("service"),
        _fetch_series_lists(client, options, limit),
        options.term,
        has_crossings=options.sort == "crossing",
    )


def _fetch_history(client: ApiClient, options: argparse.Namespace) -> Any:
    return client.get_json("models", options.model, "series", options.series, "history")


def _fetch_alerts(
    client: ApiClient, options: argparse.Namespace, max_alert_count: int | None
) -> dict[str, Any]:
    filters = {"model": options.model, "series": options.series, "since": options.since}
    return client.fetch_pages(("alerts", "history"), "alerts", max_alert_count, **filters)


def _fetch_series_lists(
    client: ApiClient, options: argparse.Namespace, max_series_count: int | None
) -> dict[str, Any]:
    is_key = options.sort in (None, *_SORT_KEYS)
    return client.fetch_series_lists(
        options.model,
        max_series_count,
        sort=options.sort if is_key else None,
        term=options.term if is_key else options.sort,
        search=options.search,
        order="desc" if options.descending else None,
        natural=not options.json,
        uncertain_last=not options.json,
    )
