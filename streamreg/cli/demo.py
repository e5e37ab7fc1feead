"""`streamreg demo`: simulates sensors and displays their live fits."""

import argparse
import contextlib
import logging
import math
import signal
import time

lazy from rich.console import Group, RenderableType
lazy from rich.live import Live
lazy from rich.text import Text

from streamreg.cli.options import Subparsers
from streamreg.core.errors import StreamregError
lazy from streamreg.cli.api_client import ApiClient
lazy from streamreg.cli.history_tables import render_alert_history
lazy from streamreg.cli.terminal_tables import render_series_list
lazy from streamreg.config.http import HttpConfig
lazy from streamreg.config.loading import build_kafka_config
lazy from streamreg.http.server import serve_http
lazy from streamreg.tools.demo import runners
lazy from streamreg.tools.demo.feed import send_demo_messages
lazy from streamreg.tools.demo.plant import PlantSimulator
lazy from streamreg.tools.demo.runners import DemoRunner

_REFRESH_INTERVAL_SECONDS = 0.25
_PRINT_INTERVAL_SECONDS = 5  # when stdout is not a terminal
_MAX_EVENT_COUNT = 4
_PREVIEW = (
    "No alert yet. Within a minute, one boiler drifts, one breaks and one falls silent. "
    "A pump has a spike, and a worn one is forecast to reach its limit and is then repaired."
)


def register_command(commands: Subparsers) -> None:
    description = "show live fits of simulated sensors, in the terminal and on the dashboard"
    parser = commands.add_parser("demo", help=description, description=description)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--kafka", action="store_true", help="send the messages through a local Kafka broker"
    )
    mode.add_argument(
        "--feed",
        metavar="HOST:PORT",
        help="only send the sensors' messages, to the topic `sensors` of this broker",
    )
    parser.add_argument(
        "--seconds",
        type=_parse_seconds,
        default=math.inf,
        metavar="N",
        help="stop after this many seconds (default: run until Ctrl-C)",
    )
    parser.add_argument(
        "--port",
        type=_parse_port,
        default=8080,
        metavar="N",
        help="the dashboard's port, if it is free",
    )
    parser.set_defaults(execute=_execute_command)


def _parse_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, got {text!r}")
    return int(text)


def _execute_command(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.feed is not None:
        with contextlib.suppress(KeyboardInterrupt):
            send_demo_messages(build_kafka_config(options.feed), options.seconds)
        return

    # The caption shows the rejection count, and log lines would corrupt the live table.
    logging.getLogger("streamreg.runtime.rejection_logger").setLevel(logging.ERROR)
    start_runner = runners.run_with_local_broker if options.kafka else runners.run_without_broker
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as exit_stack:
        runner = exit_stack.enter_context(start_runner())
        try:
            url = exit_stack.enter_context(
                serve_http(HttpConfig(port=options.port), runner.context)
            )
        except StreamregError:  # The port is in use.
            url = exit_stack.enter_context(serve_http(HttpConfig(port=0), runner.context))
        _run_simulation(runner, ApiClient(url), options.seconds)


def _run_simulation(runner: DemoRunner, client: ApiClient, duration_seconds: float) -> None:
    plant, start_seconds = PlantSimulator(time.time_ns()), time.monotonic()
    next_print_seconds = 1.0
    with Live(auto_refresh=False) as live:
        while (elapsed_seconds := time.monotonic() - start_seconds) < duration_seconds:
            runner.send(plant.generate_messages_until(time.time_ns()))
            time.sleep(_REFRESH_INTERVAL_SECONDS)
            live.update(_render_screen(client, runner.description), refresh=True)
            if not live.console.is_terminal and elapsed_seconds >= next_print_seconds:
                live.console.print(live.renderable, "")
                next_print_seconds += _PRINT_INTERVAL_SECONDS
    if not live.console.is_terminal:
        print()


def _render_screen(client: ApiClient, transport_description: str) -> RenderableType:
    pages = client.fetch_series_lists(None, None)
    heading = Text(
        f"Dashboard: {client.url}/  Simulated sensors, {transport_description}. Ctrl-C stops."
    )
    parts: list[RenderableType] = [heading, render_series_list(client.get_json("service"), pages)]
    pump_history = client.get_json("alerts", "history", model="wear", limit=_MAX_EVENT_COUNT)
    if pump_history["alerts"]:
        pump_history["total"] = len(pump_history["alerts"])  # The demo has no --limit to suggest.
        parts += [Text("\nThe pumps' latest events:"), render_alert_history(pump_history)]
    elif not any(page["alerts"] for page in pages.values()):
        parts.append(Text(_PREVIEW))
    return Group(*parts)
