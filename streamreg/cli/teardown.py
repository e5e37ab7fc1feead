"""Ends a process without freeing each of its objects, which would prolong a short command."""

import atexit
import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def skip_teardown() -> Iterator[None]:
    """If the block succeeds, exit with status 0 after the exit handlers that it has registered.

    The block must flush its output.
    """
    atexit.register(os._exit, 0)
    try:
        yield
    except BaseException:
        atexit.unregister(os._exit)
        raise
