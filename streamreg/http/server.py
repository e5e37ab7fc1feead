"""Serves the API on a background thread."""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator

import uvicorn

from streamreg.config.http import HttpConfig
from streamreg.core.errors import StreamregError
from streamreg.http.app import create_app
from streamreg.query import rate
from streamreg.query.service import QueryService
from streamreg.query.warm_up import warm_up_queries
from streamreg.runtime.context import ServiceContext

_GIL_SWITCH_INTERVAL_SECONDS = 0.0002


@contextlib.contextmanager
def serve_http(config: HttpConfig, context: ServiceContext) -> Iterator[str]:
    """Run the server until the context exits, and yield its URL."""
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise StreamregError(
            f"cannot serve HTTP on {config.host}:{config.port}: {cause}. "
            "Change http.host or http.port, or set `http: null`"
        ) from None
    # Connections inherit this. Without it, a keep-alive response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Each call that releases the GIL waits up to this interval to reacquire it. A query of one
    # series makes a dozen, and a sorted page over a hundred.
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    queries = QueryService(context.config, context.replica)
    stop_event = threading.Event()
    server_config = uvicorn.Config(
        create_app(context, queries),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(server_config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()

    def run_background_tasks() -> None:
        warm_up_queries(context.config)
        while not stop_event.wait(rate.SAMPLE_INTERVAL_SECONDS):
            queries.rate_meter.record_sample()

    # Not a daemon thread: the interpreter must not exit while numba is compiling.
    threading.Thread(target=run_background_tasks, name="http-background").start()
    try:
        yield config.get_local_url(listener.getsockname()[1])
    finally:
        stop_event.set()
        server.should_exit = True
        thread.join(1)
