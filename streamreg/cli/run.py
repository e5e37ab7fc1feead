"""`streamreg run`: runs the service."""

import argparse
import contextlib
import gc
import logging
import os
import signal
import threading

from streamreg.cli.options import Subparsers, add_config_option
lazy from streamreg.config.loading import load_config
lazy from streamreg.config.root import ServiceConfig
lazy from streamreg.http.server import serve_http
lazy from streamreg.notify.links import get_dashboard_url
lazy from streamreg.runtime.daemon import Daemon

log = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 8
# The default is 10, but each full garbage collection blocks queries for about 10 ms.
_FULL_COLLECTION_THRESHOLD = 200


def register_command(commands: Subparsers) -> None:
    description = "run the service: consume Kafka, update the fits, and publish the results"
    parser = commands.add_parser("run", help=description, description=description)
    add_config_option(parser)
    parser.add_argument(
        "--until-caught-up",
        action="store_true",
        help="exit once all input present at the start is processed and published",
    )
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    stop_event = _install_signal_handlers()
    gc.disable()  # Imports create no garbage, and collections during them take 0.1 s.
    config = load_config(options.config, ServiceConfig)
    daemon = Daemon(config, stop_event, options.until_caught_up)
    with contextlib.ExitStack() as exit_stack:
        daemon.prepare_kernels(exit_stack)
        daemon.connect_to_kafka(exit_stack)
        if config.http:
            local_url = exit_stack.enter_context(serve_http(config.http, daemon.context))
            log.info("serving %s", local_url)
            daemon.context.dashboard_url = get_dashboard_url(config.http, local_url)
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)
        gc.enable()
        daemon.run()
    counters = daemon.context.metrics.counters
    log.info(
        "stopped after %d messages: %d rejected, %d tombstones",
        counters.messages,
        counters.rejected.total(),
        counters.tombstones,
    )


def _install_signal_handlers() -> threading.Event:
    """Return an event that SIGTERM and SIGINT set. The process exits if shutdown times out."""
    stop_event = threading.Event()
    # Python runs a handler only between statements, and the main thread may be inside a long
    # call. The wakeup descriptor is written immediately.
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: None)

    def enforce_shutdown_timeout() -> None:
        os.read(read_fd, 1)
        stop_event.set()
        threading.Event().wait(_SHUTDOWN_TIMEOUT_SECONDS)
        log.warning(
            "shutdown timed out after %d s; exiting without a final commit, so the next start "
            "reprocesses the uncommitted input",
            _SHUTDOWN_TIMEOUT_SECONDS,
        )
        os._exit(0)

    threading.Thread(target=enforce_shutdown_timeout, name="shutdown", daemon=True).start()
    return stop_event
