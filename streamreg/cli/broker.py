"""`streamreg broker`: runs a local Apache Kafka broker for evaluation and development."""

import argparse
import re
import signal
from contextlib import suppress

from streamreg.cli.options import Subparsers
lazy from streamreg.tools.local_broker import LocalBroker

_DEFAULT_TOPIC = "sensors"
_PARTITION_COUNT = 4


def register_command(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "broker",
        help="run a temporary local Kafka broker, for testing",
        description="Runs a single-node Apache Kafka on loopback until interrupted, and then "
        "removes its data. Needs Java 25 or newer.",
    )
    parser.add_argument(
        "--port",
        type=_parse_port,
        default=9092,
        metavar="N",
        help="the port to listen on (default: 9092)",
    )
    parser.add_argument(
        "--topic",
        type=_parse_topic_name,
        action="append",
        metavar="NAME",
        help=f"a topic to create, with {_PARTITION_COUNT} partitions; may be repeated "
        f"(default: {_DEFAULT_TOPIC})",
    )
    parser.set_defaults(execute=_execute_command)


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 1 << 16):
        raise argparse.ArgumentTypeError(f"expected a port from 1 to 65535, got {text!r}")
    return int(text)


def _parse_topic_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text):
        raise argparse.ArgumentTypeError(
            f"expected a topic name of 1 to 249 letters, digits, '.', '_' or '-', got {text!r}"
        )
    return text


def _execute_command(options: argparse.Namespace) -> None:
    topics = options.topic or [_DEFAULT_TOPIC]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(options.port) as broker:
        broker.create_topics(topics, _PARTITION_COUNT)
        print(f"Kafka is ready at {broker.address}, with topics: {', '.join(topics)}", flush=True)
        broker.raise_on_exit()
